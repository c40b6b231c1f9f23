"""The chores that every long-running host shares. Any host may do any of them, at any time."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta

import anyio

from plugward.host._approvals.api import close_expired
from plugward.host._history.pruning import prune
from plugward.host._plugins.services import workers
from plugward.host._runtime import Runtime
from plugward.host._storage import log, purge
from plugward.host._storage.reader import Reader
from plugward.sdk import PlugwardError, StoreError

logger = logging.getLogger("plugward")

_FIRST_PAUSE = 1.0  # a host that lives for one call has better things to do
_INTERVAL = 30.0
_INDEX_INTERVAL = 5.0


async def keep_house(runtime: Runtime) -> None:
    async with anyio.create_task_group() as group:
        group.start_soon(_keep_indexing, runtime.engine.reader)
        await _keep_tidying(runtime)


async def _keep_indexing(reader: Reader) -> None:
    while True:
        await anyio.sleep(_INDEX_INTERVAL)
        with suppress(StoreError):  # the other chores report an outage
            await log.update_index(reader)


async def _keep_tidying(runtime: Runtime) -> None:
    await anyio.sleep(_FIRST_PAUSE)
    while True:
        try:
            await tidy(runtime, await _confirmed_time(runtime))
        except Exception as error:
            cause = error if isinstance(error, PlugwardError) else type(error).__name__
            logger.warning("housekeeping failed, and will be tried again: %s", cause)
        await anyio.sleep(_INTERVAL)


async def tidy(runtime: Runtime, now: datetime) -> None:
    await close_expired(runtime.engine, now)
    await purge.finish(runtime.engine)
    _, gone = await workers(runtime.engine.reader, runtime.clock.now())
    await purge.delete(runtime.engine, gone)
    if days := runtime.records.retention_days:
        await prune(runtime.engine, now - timedelta(days=days), now)


async def _confirmed_time(runtime: Runtime) -> datetime:
    """One wrong reading would otherwise prune the whole log, and expire every approval."""
    first = runtime.clock.now()
    await anyio.sleep(_FIRST_PAUSE)
    return min(first, runtime.clock.now())
