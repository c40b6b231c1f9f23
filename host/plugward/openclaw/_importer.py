"""One run of an import: it hands sessions and batches of events to a host, and keeps the count."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial

from plugward._files import Line
from plugward.host import Host, SessionCopy, SourceEvent
from plugward.openclaw import _events, _json
from plugward.openclaw._events import Unreadable
from plugward.openclaw._json import Object
from plugward.openclaw._reports import (
    Advance,
    ImportedSession,
    ImportReport,
    Notice,
    Progress,
    unshown,
)
from plugward.openclaw._sources import Lines, Transcript
from plugward.sdk import MissingExtraError, UsageError

Dialect = Callable[[Object], list[Object]]
"""From a record to OpenClaw's events. It raises `Unreadable`."""

MAX_NOTICES = 1000

_BATCH_EVENTS = 250
_BATCH_CHARACTERS = 2**20
_MISDATED = (
    "the message's time is neither ISO 8601 nor a count since 1970, so it takes the time before it"
)
_LEFT_ALONE = {
    "deleted": "it was deleted here after an earlier import; --restore-deleted brings it back",
    "reset": "it was reset here after an earlier import",
    "taken": "another session has this key here; delete that one to import this one",
}


def record_of(line: Line) -> Object:
    if line.problem:
        raise Unreadable(line.problem)
    try:
        record = _json.loads(line.text)
    except ValueError:
        raise Unreadable("the line is not valid JSON") from None
    if not isinstance(record, dict):
        raise Unreadable(_events.UNTYPED)
    return record


def as_openclaw(record: Object) -> list[Object]:
    return [_events.typed(record)]


class Translator:
    """Turns the lines of one transcript into events, in order."""

    def __init__(
        self,
        session_id: str,
        undated: datetime,
        owner: bool | None,
        dialect: Dialect = as_openclaw,
    ) -> None:
        self._session_id, self._dialect = session_id, dialect
        self._owner = owner
        """The word on every human turn, or `None` to believe the flag on each."""
        self._position = 0
        self._gap = False
        """Whether a line was lost since the last user message. It may have been a stranger's."""
        self.time = undated
        """That of the last dated event, which an undated one takes."""
        self.misdated = False
        """Whether the last line states a time that cannot be read."""

    def translate(self, line: Line) -> tuple[list[SourceEvent], str | None]:
        """The line's events. If it has a problem, they are only to be kept for an export."""
        self._position += 1
        kept = []
        try:
            if (record := _events.before_export(record_of(line))) is None:
                self._position -= 1
                return [], None
            events = []
            for number, event in enumerate(self._dialect(record)):
                marks = _events.marks(event, self._session_id, self._position)
                marks = tuple(f"{mark}-{number}" for mark in marks) if number else marks
                event = self._judged(event)
                stated = _events.time_of(event)
                self.misdated = stated is None and _events.states_time(event)
                self.time = stated or self.time
                try:
                    events.append(_events.incoming(event, self._session_id, marks, self.time))
                except Unreadable:
                    with suppress(UsageError):
                        text = _json.dumps(event)
                        kept = [SourceEvent(session_id=self._session_id, text=text, marks=marks)]
                    raise
        except (Unreadable, RecursionError) as problem:
            self._gap = True
            deep = isinstance(problem, RecursionError)
            return kept, "the line is nested too deeply" if deep else str(problem)
        return events, None

    def _judged(self, event: Object) -> Object:
        role = _events.role_of(event)
        if self._owner is not None:
            event = _events.flagged(event, "senderIsOwner", self._owner and _events.is_human(event))
        if role == "user":
            self._gap = False
        elif role == "assistant" and self._gap:
            event = _events.flagged(event, "turnTainted", True)
        return event


class Importer:
    def __init__(self, host: Host, dry_run: bool, restore_deleted: bool) -> None:
        self.report = ImportReport(dry_run=dry_run)
        self._sessions, self._restore_deleted = host.sessions, restore_deleted
        self.advance: Advance = lambda steps: None
        self._notices: dict[tuple[str, str], Notice] = {}

    @contextmanager
    def showing(self, progress: Progress | None, total: int) -> Iterator[None]:
        with (progress or unshown)("Importing", total or None) as self.advance:
            yield

    def note(self, notice: Notice) -> None:
        notice.source, notice.message = _json.mended([notice.source, notice.message])
        if (first := self._notices.get((notice.source, notice.message))) is not None:
            first.count += notice.count
        elif len(self._notices) < MAX_NOTICES:
            self._notices[notice.source, notice.message] = notice
            self.report.notices.append(notice)
        else:
            self.report.more_notices += 1

    @contextmanager
    def reading(self, name: object) -> Iterator[None]:
        """One file's fault must not keep the others out."""
        try:
            yield
        except UsageError as error:
            if isinstance(error, MissingExtraError) or error.code == "not_running":
                raise
            source, message = _json.mended([str(name), str(error)])
            notice = Notice(code=error.code, source=source, message=message)
            if error.code == "no_messages":
                self.note(notice)
            else:
                self.report.refused.append(notice)

    def skip(self, key: str, code: str, reason: str) -> None:
        self.report.sessions.append(ImportedSession(key=_json.mended(key), outcome="skipped"))
        self.note(Notice(code=code, source=key, message=f"skipped: {reason}"))

    async def restore(self, copy: SessionCopy) -> ImportedSession | None:
        """`None` if the key no longer names this conversation, so that its events stay out too."""
        result = await self._sessions.restore(
            copy, restore_deleted=self._restore_deleted, dry_run=self.report.dry_run
        )
        match result.outcome:
            case "created" | "updated" | "unchanged" as outcome:
                session = ImportedSession(key=copy.key, outcome=outcome)
            case outcome:
                self.skip(copy.key, f"session_{outcome}", _LEFT_ALONE[outcome])
                return None
        if result.kept:
            message = f"differs from the source, and was left as it is: {', '.join(result.kept)}"
            self.note(Notice(code="changed_here", source=copy.key, message=message))
        self.report.sessions.append(session)
        return session

    async def feed(
        self, session: ImportedSession, source: Transcript, lines: Lines, translator: Translator
    ) -> None:
        """Add the events that are new, a commit for each batch."""
        batch: list[tuple[SourceEvent, bool]] = []
        read = shown = pending = 0
        try:
            async for line in lines:
                events, problem = translator.translate(line)
                note = partial(Notice, source=source.name, line=line.number)
                if problem:
                    self.report.skipped_lines += 1
                    self.note(note(code="skipped_line", message=problem))
                elif translator.misdated and any(event.message for event in events):
                    self.note(note(code="unreadable_time", message=_MISDATED))
                batch += ((event, not problem) for event in events)
                read += source.line_size or len(line.text) + 1
                pending += len(line.text)
                if len(batch) >= _BATCH_EVENTS or pending >= _BATCH_CHARACTERS:
                    await self._commit(session, batch)
                    batch, pending = [], 0
                    self.advance(steps := min(read, source.size) - shown)
                    shown += steps
            await self._commit(session, batch)
        finally:
            self.advance(source.size - shown)

    async def _commit(
        self, session: ImportedSession, batch: list[tuple[SourceEvent, bool]]
    ) -> None:
        report = self.report
        for start in range(0, len(batch), 2 * _BATCH_EVENTS):  # one line can hold many events
            part = batch[start : start + 2 * _BATCH_EVENTS]
            events = [event for event, _ in part]
            added = await self._sessions.append_events(session.key, events, dry_run=report.dry_run)
            if any(added) and session.outcome == "unchanged":
                session.outcome = "updated"
            for (event, counts), new in zip(part, added, strict=True):
                if not counts:
                    continue
                if not new:
                    report.known += 1
                elif event.message is None:
                    report.other_events += 1
                else:
                    report.messages += 1
                    session.messages += 1
