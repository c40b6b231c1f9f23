"""Deleting the families of sessions that nobody has used for long."""

from datetime import datetime
from functools import partial

from plugward.host._model.layout import Session
from plugward.host._registry import Generation
from plugward.host._sessions import activity, children, ending
from plugward.host._state import sessions
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine


class _Candidate:
    """A root with all its descendants, and the draft through which they were found idle."""

    def __init__(self, seen: Draft, keys: list[str]) -> None:
        self.seen, self.keys = seen, keys


async def delete_idle(keeper: Keeper, generation: Generation, since: datetime) -> int:
    """Delete each family with no check, message or write `since` then. Count the sessions.

    A check that comes meanwhile writes to its session, see `Gate.renew_after`, and so keeps it.
    """
    engine, count = keeper.engine, 0
    if (lost_until := await activity.calls_lost_until(engine.view())) and lost_until >= since:
        return 0
    await children.complete_lists(engine)
    leave_trace = await ending.needs_trace(engine.reader, generation)
    async for page in sessions.pages(engine.reader):
        old = [(key, session) for key, session in page if activity.last_change(session) < since]
        families = [
            family
            for key, session in old
            if await _is_root(engine, session)
            and (family := await _family_if_unwritten(engine, key, since))
        ]
        if not families:
            continue
        await engine.flush()  # this host's latest checks
        keys = [key for family in families for key in family.keys]
        checked = await activity.last_checks(engine.reader, keys, since)
        if idle := [family for family in families if checked.keys().isdisjoint(family.keys)]:
            reads = [key for family in idle for key in family.seen.reads]
            deleted = await engine.write(partial(_delete, idle, leave_trace), reads)
            count += (await ending.finish(keeper, generation, "delete", deleted)).sessions
    return count


async def _is_root(engine: Engine, session: Session) -> bool:
    """A session whose parent was deleted is the top of what is left."""
    return session.parent is None or await sessions.find(engine.view(), session.parent) is None


async def _family_if_unwritten(engine: Engine, root: str, since: datetime) -> _Candidate | None:
    draft, keys = engine.view(), [root]
    for key in keys:  # which grows as we go
        draft.deadline = engine.deadline()
        await draft.load((*ending.reads(key), sessions.children_root(key)))
        session = await sessions.find(draft, key)
        if session is None or await activity.last_write(draft, session) >= since:
            return None
        keys += await children.keys_of(engine.reader, key)
    return _Candidate(draft, keys)


async def _delete(families: list[_Candidate], leave_trace: bool, draft: Draft) -> list[str]:
    """A family stays if any write, message or new child has come since it was found idle."""
    untouched = [family for family in families if not draft.changed_since(family.seen)]
    keys = [key for family in untouched for key in family.keys]
    for key in keys:
        await ending.delete(draft, key, await sessions.require(draft, key), leave_trace=leave_trace)
    return keys
