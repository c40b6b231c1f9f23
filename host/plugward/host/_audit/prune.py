"""Removing old records, a few at a time so that checks keep their pace."""

from datetime import datetime
from functools import partial
from itertools import takewhile

from msgspec import Struct

from plugward.host._approvals import ledger
from plugward.host._approvals.api import close_expired
from plugward.host._runtime import Runtime, id_floor
from plugward.host._storage import layout, purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import PAGE


class _Stamp(Struct):
    entry: str
    at: datetime


async def prune(runtime: Runtime, before: datetime) -> int:
    engine, now = runtime.engine, runtime.now()
    floor = id_floor(before)
    await close_expired(runtime)
    count = await _trim_log(engine, floor)
    async for page in engine.reader.pages(layout.REPORTS):
        if not (old := [key for key in page if key < layout.REPORTS + floor]):
            break
        await engine.write(partial(_raise_horizon, old[-1].removeprefix(layout.REPORTS)), ())
        await purge.delete(engine, old)
    async for page in engine.reader.pages(layout.APPROVALS):
        if not (old := [key for key in page if key < layout.APPROVALS + floor]):
            break
        await engine.write(partial(ledger.forget, keys=old, now=now), old)
    return count


async def _trim_log(engine: Engine, floor: str) -> int:
    count = 0
    while True:
        page = await engine.reader.ask(lambda store: store.read_log(limit=PAGE))
        if not (old := list(takewhile(lambda entry: entry.id < floor, page))):
            return count
        stamps = (layout.decode(f"decision {entry.id}", entry.body, _Stamp) for entry in old)
        times = [stamp.at for stamp in stamps if stamp.entry == "decision"]
        await engine.write(partial(_trim, old[-1].position, times), (layout.TRIMMED,))
        count += len(times)


async def _trim(position: int, times: list[datetime], draft: Draft) -> None:
    """Leave a note of how far the pruning went, from which a replay knows what it is missing."""
    draft.trim_log = position
    if times:
        earlier = await draft.get(layout.TRIMMED, datetime) or times[0]
        draft.put(layout.TRIMMED, max(earlier, *times))


async def _raise_horizon(decision_id: str, draft: Draft) -> None:
    """Without its mark, a decision could be reported again. The horizon stands in for the marks."""
    draft.put(layout.PRUNED, max(decision_id, await draft.get(layout.PRUNED, str) or ""))
