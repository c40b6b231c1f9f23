"""Keeping this host's record fresh, and taking orders to reload."""

import logging
import os
import platform
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from plugward._concurrency import Bell, Task
from plugward.host._fleet.workers import BEAT, Order, OrderAnswer, Worker
from plugward.host._model import layout
from plugward.host._plugins.changes import Reloaded
from plugward.host._plugins.services import ServiceHealth
from plugward.host._registry import Generation
from plugward.host._runtime import Runtime
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.sdk import PlugwardError, StoreError

logger = logging.getLogger("plugward")

_LOOK_EVERY = 1.0  # seconds
_PATIENCE = 1.0  # a store that takes no writes must hold up neither a start nor a stop
_MAX_DIAGNOSTICS = 20
_MAX_ERROR = 2000


class State(NamedTuple):
    generation: Generation
    config: Path | None
    services: list[ServiceHealth]


class Heartbeat:
    def __init__(
        self,
        runtime: Runtime,
        state: Callable[[], State],
        reload: Callable[[], Awaitable[Reloaded]],
    ) -> None:
        self._runtime, self._state, self._reload = runtime, state, reload
        self.id = runtime.clock.new_id(runtime.clock.now())
        self.changed = Bell()
        self._answer: OrderAnswer | None = None
        self._published: Worker | None = None
        self._due = 0.0
        self._heard = 0
        self._task: Task[None] | None = None

    async def start(self, *, is_stale: Callable[[], bool]) -> None:
        """A host may start long after it read its config, as when a server forks its workers."""
        with suppress(StoreError), anyio.move_on_after(_PATIENCE):  # else it reloads once too often
            self._heard = await self._latest_order()
        if self._heard and is_stale():
            await self._carry_out(self._heard)
        await self.publish()
        self._task = Task(self._run, name="plugward heartbeat")

    async def stop_listening(self) -> None:
        if self._task is not None:
            await self._task.stop()

    async def withdraw(self) -> None:
        with suppress(StoreError), anyio.move_on_after(_PATIENCE):  # else it goes stale by itself
            await purge.delete(self._runtime.engine, [layout.WORKERS + self.id])

    async def publish(self) -> None:
        async def work(draft: Draft) -> Worker:
            draft.put(layout.WORKERS + self.id, worker := self._describe())
            return worker

        with suppress(StoreError), anyio.move_on_after(_PATIENCE):
            self._published = await self._runtime.engine.write(work, ())
            self._due = time.monotonic() + BEAT

    async def _run(self) -> None:
        while True:
            with anyio.move_on_after(_LOOK_EVERY):
                await self.changed.wait()
            with suppress(Exception):  # an outage, or the embedder's clock; checks report both
                await self._obey()
                if time.monotonic() > self._due or self._has_changed():
                    await self.publish()

    def _has_changed(self) -> bool:
        if (known := self._published) is None:
            return True
        return layout.encode(replace(self._describe(), seen_at=known.seen_at)) != layout.encode(
            known
        )

    async def _latest_order(self) -> int:
        order = await self._runtime.engine.view().get(layout.RELOAD_ORDER, Order)
        return order.number if order else 0

    async def _obey(self) -> None:
        if (number := await self._latest_order()) != self._heard:
            self._heard = number
            await self._carry_out(number)

    async def _carry_out(self, number: int) -> None:
        try:
            done = await self._reload()
        except Exception as error:
            why = str(error) if isinstance(error, PlugwardError) else type(error).__name__
            why = self._runtime.redactor.scrubber(()).text(why, _MAX_ERROR)
            logger.error("the reload that an operator ordered has failed: %s", why)
            self._answer = OrderAnswer(number, why)
        else:
            self._answer = OrderAnswer(number, None, done.removed_guards, done.needs_restart)

    def _describe(self) -> Worker:
        generation, config, services = self._state()
        diagnostics = [*generation.diagnostics, *self._runtime.diagnostics.recent]
        return Worker(
            platform.node(),
            os.getpid(),
            generation.fingerprint,
            self._runtime.clock.now(),
            services,
            id=self.id,
            config=str(config) if config else None,
            plugins=[p.id + " (shadow)" * p.shadow for p in generation.plugins.values()],
            jobs=list(generation.jobs),
            slots=generation.slots,
            diagnostics=diagnostics[-_MAX_DIAGNOSTICS:],
            answer=self._answer,
        )
