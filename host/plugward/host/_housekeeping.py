"""The chores that every long-running host shares. Any host may do any of them, at any time."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta

import anyio
from msgspec import Struct

from plugward.host._approvals.api import close_expired
from plugward.host._base.config import RecordOptions, SessionOptions
from plugward.host._fleet.workers import workers
from plugward.host._history.pruning import prune
from plugward.host._registry import Registry
from plugward.host._sessions.idle import delete_idle
from plugward.host._state.expiry import remove_lapsed
from plugward.host._state.keeper import Keeper
from plugward.host._storage import log, purge
from plugward.sdk import PlugwardError, StoreError

logger = logging.getLogger("plugward")

_FIRST_PAUSE = 1.0  # a host that lives for one call has better things to do
_INTERVAL = 30.0
_INDEX_INTERVAL = 5.0
_SWEEP_REST = 20  # a sweep reads all sessions or keys, so it rests for this many times its length


class Tidied(Struct, frozen=True):
    """How much one round of housekeeping removed."""

    decisions: int
    sessions: int
    keys: int


class Housekeeping:
    def __init__(
        self, keeper: Keeper, registry: Registry, records: RecordOptions, sessions: SessionOptions
    ) -> None:
        self._keeper, self._registry, self._engine = keeper, registry, keeper.engine
        self._retention_days, self._idle_days = records.retention_days, sessions.idle_days

    async def run_forever(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._repeat, self._clear_up, 0)
            group.start_soon(self._repeat, self._sweep, _SWEEP_REST)
            while True:
                await anyio.sleep(_INDEX_INTERVAL)
                with suppress(StoreError):  # the other chores report an outage
                    await log.update_index(self._engine.reader)

    async def run_once(self) -> Tidied:
        await self._engine.flush()
        now = await self._confirmed_time(0)
        decisions, (sessions, keys) = await self._clear_up(now), await self._sweep(now)
        await log.update_index(self._engine.reader)
        return Tidied(decisions, sessions, keys)

    async def _repeat(self, chore: Callable[[datetime], Awaitable[object]], rest: float) -> None:
        await anyio.sleep(_FIRST_PAUSE)
        while True:
            took = 0.0
            try:
                now = await self._confirmed_time(_FIRST_PAUSE)
                began = time.monotonic()
                await chore(now)
                took = time.monotonic() - began
            except Exception as error:
                cause = error if isinstance(error, PlugwardError) else type(error).__name__
                logger.warning("housekeeping failed, and will be tried again: %s", cause)
            await anyio.sleep(max(_INTERVAL, rest * took))

    async def _clear_up(self, now: datetime) -> int:
        engine, days = self._engine, self._retention_days
        await close_expired(engine, now)
        await purge.finish(engine)
        _, gone = await workers(engine.reader, self._keeper.clock.now())
        await purge.delete(engine, gone)
        return await prune(engine, now - timedelta(days=days), now) if days else 0

    async def _sweep(self, now: datetime) -> tuple[int, int]:
        keeper, generation, days = self._keeper, self._registry.generation, self._idle_days
        declared = [state for p in generation.plugins.values() for state in p.keyed.values()]
        keys = await remove_lapsed(keeper, declared, now)
        sessions = await delete_idle(keeper, generation, now - timedelta(days=days)) if days else 0
        if sessions or keys:
            await purge.reclaim(self._engine.reader)
        return sessions, keys

    async def _confirmed_time(self, pause: float) -> datetime:
        """One wrong reading would otherwise prune the whole log, and delete every session."""
        first = self._keeper.clock.steady_now()
        await anyio.sleep(pause)
        return min(first, self._keeper.clock.steady_now())
