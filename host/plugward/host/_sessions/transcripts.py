"""Transcripts. Each message is a record with a gapless number, so cursors survive a store copy."""

from datetime import datetime
from typing import Any

import msgspec

from plugward.host._base import values
from plugward.host._base.clock import as_utc
from plugward.host._base.values import check_name, check_page
from plugward.host._model import layout
from plugward.host._model.layout import Session, TranscriptHead
from plugward.host._registry import LoadedPlugin
from plugward.host._state import owner_words, sessions
from plugward.host._state.context import require_grant
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.sdk import InvalidValueError, Message, SessionInfo, UsageError
from plugward.sdk.events import MessageAppended


def prepare(
    role: str,
    content: object,
    timestamp: datetime | float,
    sender: str | None,
    owner: bool,
    provenance: object,
) -> Message:
    """Validate and copy a message. `append` gives it its number and session."""
    body = {"content": content, "provenance": provenance, "owner": owner}
    fields: dict[str, Any] = {
        **values.ANY.decode(values.encode(body, values.PARAMS, "the message")),
        "role": check_name(role, "the role"),
        "sender": None if sender is None else check_name(sender, "the sender"),
        "timestamp": as_utc(timestamp, "the timestamp"),
    }
    try:
        return msgspec.convert({"seq": 0, "session_id": "", **fields}, Message)
    except msgspec.ValidationError as error:
        raise InvalidValueError(f"the message: {error}") from None


async def append(
    draft: Draft, key: str, session: Session, message: Message, now: datetime, once: str | None
) -> Message:
    mark = layout.appended_key(session, once) if once else None
    seq = await draft.get(mark, int) if mark else None
    if seq and (first := await draft.get(layout.message_key(session, seq), Message)):
        return first
    root = layout.transcript_root(session)
    head = await draft.get(root, TranscriptHead) or TranscriptHead()
    message = place(draft, key, session, head, message, session.session_id)
    head.appended_at = now
    await owner_words.note(draft, session, head, message)
    draft.put(root, head)
    if mark:
        draft.put(mark, message.seq)
    return message


def place(
    draft: Draft, key: str, session: Session, head: TranscriptHead, message: Message, id: str
) -> Message:
    """Store a message under the session id `id`, and advance `head`, which the caller stores."""
    if id == session.session_id != head.session_id:
        head.session_id, head.earlier = id, head.count
    head.count += 1
    message = msgspec.structs.replace(message, seq=head.count, session_id=id)
    draft.put(layout.message_key(session, head.count), message)
    draft.events.append(MessageAppended(key, message))
    return message


async def read(
    engine: Engine, key: str, *, after: int, limit: int | None, earlier: bool
) -> list[Message]:
    if not isinstance(after, int) or not 0 <= after < 10**12:
        raise UsageError(f"after must be the `seq` of a message, or 0, not {after!r}")
    draft, reader = engine.view(), engine.reader
    session = await sessions.require(draft, key)
    root = layout.transcript_root(session)
    if not earlier:
        head = await draft.get(root, TranscriptHead)
        if head is None or head.session_id != session.session_id:
            return []
        after = max(after, head.earlier)
    found: list[Message] = []
    while True:  # an import may have put messages of an earlier session id among the current ones
        records = await reader.collect(root, layout.message_key(session, after), limit)
        page = [layout.decode(name, record.value, Message) for name, record in records.items()]
        found += (m for m in page if earlier or m.session_id == session.session_id)
        if limit is None or len(page) < limit or len(found) >= limit:
            return found[:limit]
        after = page[-1].seq


class GrantedTranscripts:
    """`api.transcripts`."""

    def __init__(self, keeper: Keeper, plugin: LoadedPlugin) -> None:
        self._keeper, self._plugin = keeper, plugin

    async def session(self, key: str) -> SessionInfo | None:
        session = await sessions.find(self._allowed().view(), check_name(key, "the session key"))
        return None if session is None else _info(key, session)

    async def sessions(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[SessionInfo]:
        page = await sessions.scan(self._allowed().reader, prefix, after, check_page(limit))
        return [_info(key, session) for key, session in page]

    async def messages(self, key: str, *, after: int = 0, limit: int = 100) -> list[Message]:
        limit, past = check_page(limit), self._keeper.past
        page = await read(self._allowed(), key, after=after, limit=limit, earlier=True)
        return page if past is None else past.earlier(page)

    def _allowed(self) -> Engine:
        require_grant(self._plugin)
        return self._keeper.past.note_read() if self._keeper.past else self._keeper.engine


def _info(key: str, session: Session) -> SessionInfo:
    return SessionInfo(
        key=key,
        session_id=session.session_id,
        transcript_id=session.uid,
        kind=session.kind,
        parent=session.parent,
        updated_at=session.updated_at,
    )
