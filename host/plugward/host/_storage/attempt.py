"""The steps that every way of running work in its caller's task has in common."""

import random
import time
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

import anyio

from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader
from plugward.host._storage.writer import Writer, busy
from plugward.sdk import StoreError
from plugward.stores import Conflict

T = TypeVar("T")
Work = Callable[[Draft], Awaitable[T]]

_MAX_PRELOAD = 64


async def evaluate(reader: Reader, work: Work[T], draft: Draft, keys: Collection[str]) -> T:
    """Run the work. If it fails on reads that were never true together, raise `Conflict`."""
    try:
        await draft.load(keys)
        return await work(draft)
    except Conflict:
        raise
    except Exception as error:
        store_failed = isinstance(error, StoreError) and error.code != "store_damaged"
        if draft.needs_confirming and not store_failed:
            await confirm(reader, draft)
        raise


async def confirm(reader: Reader, draft: Draft) -> None:
    """Make sure that reads from several trips to the store were all true at one moment."""
    current = Draft(reader, draft.deadline)
    await current.load(draft.reads)
    if changed := current.changed_since(draft):
        current.require_unchanged(draft, changed)


async def end_without_commit(reader: Reader, writer: Writer, draft: Draft) -> None:
    """For work that changed nothing. Its log entries go along with some later commit."""
    if draft.needs_confirming:
        await confirm(reader, draft)
    if draft.log and not writer.record_nowait(draft.log):
        await writer.record(draft.log, draft.deadline)


def keys_for_retry(lost: Draft, keys: Collection[str]) -> Collection[str]:
    """What the lost attempt read. To load that in one trip gives the next a consistent view."""
    return list(lost.reads) if len(lost.reads) <= _MAX_PRELOAD else keys


async def back_off(conflicts: int) -> None:
    """Keep processes from colliding again and again. A long wait would starve the loser."""
    await anyio.sleep(random.uniform(0, min(conflicts - 1, 10) * 0.0005))


def require_time(deadline: float) -> None:
    """For work that has met contention: if time is up, that is the cause, and no policy."""
    if time.monotonic() >= deadline:
        raise busy() from None


def blame_contention(error: StoreError, deadline: float) -> None:
    """A read that the deadline cut short is not the store's fault, if the work had to wait."""
    if error.code == "store_unavailable":
        require_time(deadline)
