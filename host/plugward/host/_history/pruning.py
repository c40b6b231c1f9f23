"""Removing old records, a few at a time so that checks keep their pace."""

import time
from collections.abc import Awaitable
from datetime import datetime
from functools import partial

from plugward.host._approvals import ledger
from plugward.host._approvals.api import close_expired
from plugward.host._base.clock import SKEW, id_floor
from plugward.host._history import audit
from plugward.host._model import layout
from plugward.host._model.records import Outline, outline_of
from plugward.host._sessions import activity
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.host._storage.purge import reclaim
from plugward.host._storage.reader import PAGE
from plugward.stores import LogEntry, Store


async def prune(engine: Engine, before: datetime, now: datetime) -> int:
    floor = id_floor(before)
    await close_expired(engine, now)
    count = await _trim_log(engine, floor, id_floor(max(now, before) + SKEW), now)
    for prefix in (layout.REPORTS, layout.MEMOS):
        async for page in engine.reader.pages(prefix):
            if not (old := [key for key in page if key < prefix + floor]):
                break
            await engine.write(partial(_note_last_pruned, old[-1].removeprefix(prefix)), ())
            await purge.delete(engine, old)
    async for page in engine.reader.pages(layout.APPROVALS):
        if not (old := [key for key in page if key < layout.APPROVALS + floor]):
            break
        await engine.write(partial(ledger.forget, keys=old, now=now), old)
    await audit.prune(engine, before)
    if count:
        await reclaim(engine.reader)
    return count


async def _trim_log(engine: Engine, floor: str, future: str, now: datetime) -> int:
    """Remove the log's entries up to the first whose id is from `floor` or later.

    An id from the `future` was made by a wrong clock, and says nothing of its entry's age. The log
    is in the order of commits, so such an entry is old if an old decision follows it.
    """
    count, passed_over, after = 0, 0, None
    seen: list[Outline] = []
    while page := await engine.reader.ask(partial(_read_log, after)):
        through, calls, began = None, [], time.monotonic()
        for entry in page:
            if floor <= entry.id < future:
                break
            if is_decision := (outline := outline_of(entry)).is_decision:
                seen.append(outline)
            if entry.id >= future:
                passed_over += is_decision
            elif is_decision:
                through, count, passed_over = entry.position, count + passed_over + 1, 0
                calls.append(outline)
            elif not passed_over:
                through = entry.position
        else:
            after = page[-1].position
        if through is not None:
            leaving = [call for call in seen if call.position <= through]
            seen = seen[len(leaving) :]
            await engine.write(partial(_trim, through, calls, leaving, now), (layout.TRIMMED,))
        if after != page[-1].position:
            break
        await engine.reader.pace.rest(began)
    return count


def _read_log(after: int | None, store: Store) -> Awaitable[list[LogEntry]]:
    return store.read_log(after=after, limit=PAGE)


async def _trim(
    position: int, old: list[Outline], leaving: list[Outline], now: datetime, draft: Draft
) -> None:
    """Leave a note of how far the pruning went, from which a replay knows what it is missing."""
    draft.trim_log = position
    await activity.remember_calls(draft, leaving, now)
    if times := [call.at for call in old]:
        earlier = await draft.get(layout.TRIMMED, datetime) or times[0]
        draft.put(layout.TRIMMED, max(earlier, *times))


async def _note_last_pruned(decision_id: str, draft: Draft) -> None:
    """A decision's mark keeps its after-hooks' effects from committing twice.

    Before marks or memos go, note the last id. A report of any decision up to it is then refused.
    """
    draft.put(layout.PRUNED, max(decision_id, await draft.get(layout.PRUNED, str) or ""))
