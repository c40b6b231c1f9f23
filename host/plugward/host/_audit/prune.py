"""Removing old records, a few at a time so that checks keep their pace."""

from datetime import datetime
from functools import partial
from itertools import takewhile

from plugward.host._approvals import ledger
from plugward.host._audit.records import DecisionRecord
from plugward.host._runtime import Runtime, id_floor
from plugward.host._storage import layout, purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import PAGE

_DECISION = b'{"entry":"%b"' % str(DecisionRecord.__struct_config__.tag).encode()


async def prune(runtime: Runtime, before: datetime) -> int:
    engine, now = runtime.engine, runtime.now()
    floor = id_floor(before)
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
        await engine.write(partial(_trim, old[-1].position), ())
        count += sum(entry.body.startswith(_DECISION) for entry in old)


async def _trim(position: int, draft: Draft) -> None:
    draft.trim_log = position


async def _raise_horizon(decision_id: str, draft: Draft) -> None:
    """Without its mark, a decision could be reported again. The horizon stands in for the marks."""
    draft.put(layout.PRUNED, max(decision_id, await draft.get(layout.PRUNED, str) or ""))
