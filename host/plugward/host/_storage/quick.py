"""Quick work awaits nothing but its draft, so the writer can afford to run it again.

It first runs in its caller. If it changes nothing, it is done without waiting for a commit. If it
writes and its reads have gone stale, the writer runs it again on the batch's own snapshot, where no
other task of this process can get in between.
"""

from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, TypeVar

from plugward.host._storage import attempt
from plugward.host._storage.attempt import Work
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader
from plugward.host._storage.writer import Writer
from plugward.sdk import StoreError
from plugward.stores import Conflict

T = TypeVar("T")
Write = Callable[[Work[Any], Collection[str], float], Awaitable[Any]]


async def run(
    reader: Reader,
    writer: Writer,
    write: Write,
    work: Work[T],
    keys: Collection[str],
    draft: Draft,
) -> T:
    """`draft` is for the first attempt."""
    conflicts, deadline = 0, draft.deadline
    while True:
        try:
            result = await attempt.evaluate(reader, work, draft, keys)
            if conflicts:
                attempt.require_time(deadline)
            if draft.writes or draft.durable:
                commit = partial(_adopt_or_repeat, work, draft, result)
                result = await write(commit, list(draft.reads), draft.deadline)
            else:
                await attempt.end_without_commit(reader, writer, draft)
            return result
        except StoreError as error:
            if conflicts:
                attempt.blame_contention(error, deadline)
            raise
        except Conflict:
            conflicts += 1
        keys, draft = attempt.keys_for_retry(draft, keys), Draft(reader, deadline)
        await attempt.back_off(conflicts)
        attempt.require_time(deadline)


async def _adopt_or_repeat(work: Work[T], first: Draft, result: T, current: Draft) -> T:
    if current.changed_since(first):
        return await work(current)
    current.adopt(first)
    return result
