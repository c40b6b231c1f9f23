"""The events of another system's transcript: added once each, and kept in order for an export."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from plugward.host._base.paging import Pager
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._model.layout import Session, TranscriptHead
from plugward.host._sessions import transcripts
from plugward.host._sessions.entry import check_session_id
from plugward.host._state import sessions
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import Reader
from plugward.sdk import Message, UsageError

T = TypeVar("T")

MAX_EVENTS = 1000
"""For each call, and so for each commit."""

MAX_TEXT = 32 * 2**20

_PAGE = 64  # messages can be large


class SourceEvent(Struct, frozen=True, kw_only=True):
    """One event of a transcript. Making one checks it, so a bad one never spoils a batch."""

    session_id: str
    """It may be an earlier one than the session has now."""
    message: Message | None = None
    """What the event says, if it is a message. It gets the next `seq`, unless it is already there
    under the `seq` that it has."""
    text: str = ""
    """The importer's own record of the event. Empty for a message that was not imported."""
    marks: tuple[str, ...] = ()
    """The event is added only if none of these has been seen in this session."""

    def __post_init__(self) -> None:
        check_session_id(self.session_id)
        for mark in self.marks:
            check_name(mark, "a mark")
        if len(self.text) > MAX_TEXT:
            problem = f"an event is over the limit of {MAX_TEXT:,} characters"
            raise UsageError(problem, code="over_limit")
        if (m := self.message) is not None:
            copy = transcripts.prepare(
                m.role, m.content, m.timestamp, m.sender, m.owner, m.provenance
            )
            copy = msgspec.structs.replace(copy, seq=m.seq, session_id=self.session_id)
            msgspec.structs.force_setattr(self, "message", copy)


class _Stored(Struct, array_like=True):
    session_id: str
    text: str
    count: int
    """How many messages the transcript had, with this event in it."""
    is_message: bool


async def append(
    engine: Engine, now: datetime, key: str, events: Sequence[SourceEvent], dry_run: bool
) -> list[bool]:
    if len(events) > MAX_EVENTS:
        raise UsageError(f"add at most {MAX_EVENTS:,} events at a time", code="over_limit")

    async def work(draft: Draft) -> list[bool]:
        session = await sessions.find(draft, key)
        if session is None and not dry_run:
            raise sessions.unknown(key)
        session = session or Session(uid="", session_id="", updated_at=now)
        new = await _which_are_new(draft, session, events)
        if any(new) and not dry_run:
            await _add(
                draft, key, session, [e for e, add in zip(events, new, strict=True) if add], now
            )
        return new

    records = (sessions.store_key(key),)
    if dry_run:
        return await work(engine.view())
    return await engine.write(work, records)


async def _which_are_new(
    draft: Draft, session: Session, events: Sequence[SourceEvent]
) -> list[bool]:
    root = layout.source_root(session) + "mark/"
    await draft.load([root + mark for event in events for mark in event.marks])
    new, seen = [], set[str]()
    for event in events:
        known = not seen.isdisjoint(event.marks)
        for mark in event.marks:
            known = known or bool(await draft.get(root + mark, bool))
        if not known and event.message is not None and event.message.seq > 0:
            there = await draft.get(layout.message_key(session, event.message.seq), Message)
            known = there is not None and _gist(there) == _gist(event.message)
        new.append(not known)
        seen.update(event.marks)
    return new


def _gist(message: Message) -> tuple[object, ...]:
    return message.session_id, message.timestamp, message.role, message.content


async def _add(
    draft: Draft, key: str, session: Session, events: list[SourceEvent], now: datetime
) -> None:
    root, head_key = layout.source_root(session), layout.transcript_root(session)
    await draft.load((head_key, root + "count"))
    head = await draft.get(head_key, TranscriptHead) or TranscriptHead()
    number = await draft.get(root + "count", int) or 0
    for event in events:
        number += 1
        if event.message is not None:
            transcripts.place(draft, key, session, head, event.message, event.session_id)
        stored = _Stored(event.session_id, event.text, head.count, event.message is not None)
        draft.put(f"{root}event/{number:012d}", stored)
        for mark in event.marks:
            draft.put(f"{root}mark/{mark}", True)
    head.appended_at = now
    draft.put(head_key, head)
    draft.put(root + "count", number)


def read(engine: Engine, key: str) -> AsyncIterator[SourceEvent]:
    """Imported events and the session's own messages, merged in the order of their arrival."""
    events: AsyncIterator[SourceEvent] | None = None

    async def fetch() -> SourceEvent | None:
        nonlocal events
        events = events or await _merged(engine, key)
        return await anext(events, None)

    return Pager(fetch)


async def _merged(engine: Engine, key: str) -> AsyncIterator[SourceEvent]:
    draft, reader = engine.view(), engine.reader
    session = await sessions.require(draft, key)
    root, head_key = layout.source_root(session), layout.transcript_root(session)
    await draft.load((head_key, root + "count"))  # both ends, as of one moment
    head = await draft.get(head_key, TranscriptHead) or TranscriptHead()
    messages = _Cursor(reader, head_key, Message, head.count)
    sources = _Cursor(reader, root + "event/", _Stored, await draft.get(root + "count", int) or 0)

    async def fetch() -> SourceEvent | None:
        message, source = await messages.peek(), await sources.peek()
        if message is not None and (
            source is None or message.seq <= source.count - source.is_message
        ):
            return SourceEvent(session_id=message.session_id, message=messages.take())
        if source is None:
            return None
        if source.is_message and message is None:
            raise sessions.unknown(key)  # it was deleted meanwhile
        said = messages.take() if source.is_message else None
        return SourceEvent(session_id=source.session_id, message=said, text=sources.take().text)

    return Pager(fetch)


class _Cursor(Generic[T]):
    """Walks over records that are numbered from 1 to `count`."""

    def __init__(self, reader: Reader, prefix: str, type: type[T], count: int) -> None:
        self._reader, self._prefix, self._type, self._count = reader, prefix, type, count
        self._page: list[T] = []
        self._read = 0

    async def peek(self) -> T | None:
        if not self._page and self._read < self._count:
            after, limit = f"{self._prefix}{self._read:012d}", min(_PAGE, self._count - self._read)
            page = await self._reader.scan(self._prefix, after, limit)
            self._page = [layout.decode(k, r.value, self._type) for k, r in reversed(page.items())]
            self._read += limit
        return self._page[-1] if self._page else None

    def take(self) -> T:
        return self._page.pop()
