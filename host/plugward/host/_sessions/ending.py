"""Resetting and deleting a session: a part in one commit, and then `finish` for the rest."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from plugward.host._approvals import ledger
from plugward.host._model import layout
from plugward.host._model.layout import Session, Trace
from plugward.host._registry import Generation
from plugward.host._sessions import cleanup
from plugward.host._sessions.cleanup import CleanupResult, Reason
from plugward.host._state import keyed, sessions
from plugward.host._state.keeper import Keeper
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader
from plugward.sdk import CleanupContext, StoreError
from plugward.sdk.events import SessionDeleted, SessionReset


def reads(key: str) -> tuple[str, str]:
    return sessions.store_key(key), layout.INJECTIONS + key


async def reset(draft: Draft, key: str, session: Session, now: datetime) -> None:
    await _clear(draft, key, session)
    previous = session.session_id
    sessions.renew(session)
    sessions.save(draft, key, session, now)
    draft.delete(layout.source_root(session))  # an importer's notes on the old state
    draft.events.append(SessionReset(key, session.session_id, previous))


async def needs_trace(reader: Reader, generation: Generation) -> bool:
    """Whether a deleted session must stay known as its callers'.

    A job, or something that a plugin keeps, may outlive the session. Without a trace, an erasure
    could not tell whose it was, once the log is pruned. That holds too for a plugin with jobs or
    state in the store that this host has not loaded.
    """
    plugins = generation.plugins.values()
    if generation.jobs or await reader.scan(layout.JOBS, "", 1):
        return True
    if any(p.erasers or any(s.keyed_by == "session" for s in p.keyed.values()) for p in plugins):
        return True
    return any(layout.plugin_of(o) not in generation.plugins for o in await keyed.owners(reader))


async def delete(draft: Draft, key: str, session: Session, *, leave_trace: bool) -> None:
    await _clear(draft, key, session)
    sessions.remove(draft, key, session)
    if leave_trace:
        draft.put(layout.callers_root(session.uid), Trace(key, session.parent))
    else:
        purge.schedule(draft, layout.callers_root(session.uid))
    purge.schedule(draft, layout.transcript_root(session))
    purge.schedule(draft, layout.source_root(session))
    draft.events.append(SessionDeleted(key, session.session_id))


async def finish(
    keeper: Keeper, generation: Generation, reason: Reason, keys: Iterable[str]
) -> CleanupResult:
    """Delete what was too much for the commit, and run the plugins' cleanup callbacks."""
    with suppress(StoreError):  # what is left is unreachable, and housekeeping will get it
        await purge.finish(keeper.engine)
    result, plugins = CleanupResult(), generation.plugins.values()
    for key in keys:
        result.sessions += 1
        await cleanup.run_callbacks(
            keeper.diagnostics, plugins, CleanupContext(reason, key), result
        )
    return result


async def _clear(draft: Draft, key: str, session: Session) -> None:
    if session.asked:
        purge.schedule(draft, layout.ticket_root(session))
    await ledger.void_pending(draft, session)
    await cleanup.remove_state(None, draft, key, session)
