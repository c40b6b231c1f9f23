"""When a session was last used, and by whom.

A check that changes nothing writes nothing to its session, so the log is asked. Before the log is
pruned, `remember_calls` moves what it says into the session.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from plugward.host._base.clock import time_of
from plugward.host._model import layout
from plugward.host._model.attrs import by_path
from plugward.host._model.layout import SeenAttrs, Session, Trace, TranscriptHead
from plugward.host._model.records import Outline, outline_of
from plugward.host._state import sessions
from plugward.host._storage import log
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader
from plugward.sdk import Message, StoreError
from plugward.stores import LogQuery

KEYS_A_SEARCH = 32
MAX_SEEN = 256
"""Attributes that are remembered for a session, and values of each."""

_OPTIONAL_TIME: Any = datetime | None


def last_change(session: Session) -> datetime:
    """As far as its own record shows. An imported session has only just arrived, however old."""
    return max(time_of(session.uid), session.updated_at, session.active_at or session.updated_at)


async def last_write(draft: Draft, session: Session) -> datetime:
    """Counting messages too."""
    head = await draft.get(layout.transcript_root(session), TranscriptHead)
    appended_at = head.appended_at if head else None
    if head and not appended_at:  # from format 1
        last = await draft.get(layout.message_key(session, head.count), Message)
        appended_at = last.timestamp if last else None
    return max(last_change(session), appended_at or session.updated_at)


async def last_checks(reader: Reader, keys: Iterable[str], since: datetime) -> dict[str, datetime]:
    """For those of the sessions that have had a check since then, the time of the latest."""
    found: dict[str, datetime] = {}
    keys = list(keys)
    for start in range(0, len(keys), KEYS_A_SEARCH):
        missing, before = keys[start : start + KEYS_A_SEARCH], None
        while missing and (page := await _next_checks(reader, missing, since, before)):
            for call in page:
                found.setdefault(call.session_key, call.at)
            missing, before = [key for key in missing if key not in found], page[-1].position
    return found


async def _next_checks(
    reader: Reader, keys: list[str], since: datetime, before: int | None
) -> list[Outline]:
    query = LogQuery(session_keys=tuple(keys), since=since)
    async for page in log.Search(reader, query, after=before, newest_first=True, first_page=32):
        calls = [call for call in map(outline_of, page) if call.session_key in keys]
        if calls := [call for call in calls if call.at >= since]:
            return calls
    return []


async def calls_lost_until(draft: Draft) -> datetime | None:
    """Up to when the first release has pruned the log, so that any session may have been in use."""
    await draft.load((layout.CALLS_LOST, layout.TRIMMED))
    key = layout.TRIMMED if draft.peek(layout.CALLS_LOST) is None else layout.CALLS_LOST
    return await draft.get(key, _OPTIONAL_TIME)


async def remember_calls(draft: Draft, calls: Collection[Outline], now: datetime) -> None:
    """Note the time and the caller of decisions that are about to be pruned."""
    await draft.load((layout.CALLS_LOST, layout.TRIMMED))
    if draft.peek(layout.CALLS_LOST) is None:
        draft.put(layout.CALLS_LOST, await draft.get(layout.TRIMMED, datetime))
    lives: dict[tuple[str, str], list[Outline]] = {}
    for call in calls:
        if call.session_uid is not None:
            lives.setdefault((call.session_key, call.session_uid), []).append(call)
    await draft.load(
        name
        for key, uid in lives
        for name in (sessions.store_key(key), layout.callers_root(uid), layout.seen_attrs(uid))
    )
    for (key, uid), own in lives.items():
        try:
            session = await sessions.find(draft, key)
            if session is not None and session.uid == uid:
                sessions.note_activity(draft, key, session, min(now, max(call.at for call in own)))
            elif await draft.get(layout.callers_root(uid), Trace) is None:
                continue
        except StoreError as error:
            if error.code != "store_damaged":  # one damaged session must not stop all pruning
                raise
        for principal in {call.principal for call in own if call.principal}:
            draft.put(layout.callers_root(uid) + layout.digest(principal), key)
        if attrs := [call.attrs for call in own if call.attrs]:
            seen = await draft.get(layout.seen_attrs(uid), SeenAttrs) or SeenAttrs(key)
            draft.put(layout.seen_attrs(uid), _with_attrs(seen, attrs))


def _with_attrs(seen: SeenAttrs, calls: Iterable[dict[str, Any]]) -> SeenAttrs:
    """Within limits, or an attribute such as a request's id would outgrow the log that it left."""
    for name, text in (item for attrs in calls for item in by_path(attrs).items()):
        if name in seen.values or len(seen.values) < MAX_SEEN:
            digests, digest = seen.values.setdefault(name, []), layout.digest(text)
            if digest not in digests and len(digests) < MAX_SEEN:
                digests.append(digest)
    return seen
