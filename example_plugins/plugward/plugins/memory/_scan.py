"""Reading what is new in an agent's transcripts, and sifting it for candidates."""

from collections import Counter
from collections.abc import Callable, Container
from datetime import date

from msgspec import structs

from plugward.plugins.memory import _text, _trust
from plugward.plugins.memory._agents import exclusion
from plugward.plugins.memory._options import Scope
from plugward.plugins.memory._records import Cursor, Ledger, Passage, Tombstone
from plugward.plugins.memory._spool import Candidate, Spool, just_before
from plugward.plugins.memory._workspace import Workspace
from plugward.sdk import Message, NotFoundError, SessionInfo
from plugward.sdk.text import Secrets

_PAGE = 256


class Scan:
    """Fills a spool, and counts all that it leaves out. It writes nothing to the store."""

    def __init__(
        self,
        ledger: Ledger,
        workspace: Workspace,
        scope: Scope,
        spool: Spool,
        done: Container[date],
    ) -> None:
        """`done` holds days to pass over."""
        self._ledger, self._scope, self._spool, self._done = ledger, scope, spool, done
        self._call, self._secrets = workspace.call, Secrets()
        self.sessions = self.messages = 0
        self.skipped: Counter[str] = Counter()
        self.skipped_sessions: Counter[str] = Counter()

    async def run(self, advance: Callable[[int], None]) -> None:
        transcripts, after = self._ledger.api.transcripts, None
        prefix = f"agent:{self._ledger.agent}:"
        while page := await transcripts.sessions(prefix, after=after, limit=_PAGE):
            for session in page:
                self.sessions += 1
                if reason := await exclusion(transcripts, session):
                    self.skipped_sessions[reason] += 1
                else:
                    await self._read(session, advance)
            after = page[-1].key

    async def _read(self, session: SessionInfo, advance: Callable[[int], None]) -> None:
        ledger, source = self._ledger, self.sessions
        stored = await ledger.records.cursors.get(ledger.key(session.transcript_id))
        start = cursor = stored or Cursor(session_key=session.key)
        self.skipped["already_read"] += start.seq
        tombstone = await ledger.records.tombstones.get(ledger.key(_text.digest(session.key)))
        held = None  # before the first candidate that this run may not take
        while messages := await read_page(ledger, session, cursor.seq):
            found, cursor = await self._call(self._sift, session, messages, cursor, tombstone)
            wanted = []
            for candidate in found:
                passage = candidate.passage
                if await self._is_staged(passage, start):
                    self.skipped["already_staged"] += 1
                elif reason := self._postponement(passage.day):
                    self.skipped[reason] += 1
                    held = held or just_before(start, passage.seq, candidate.session_id)
                else:
                    wanted.append(candidate)
            added = await self._call(self._spool.add, source, wanted)
            self.skipped["duplicate"] += len(wanted) - added
            self.messages += len(messages)
            advance(len(messages))
        if cursor.seq > start.seq:
            end = held or cursor
            await self._call(self._spool.end_source, source, session.transcript_id, end)

    def _sift(
        self,
        session: SessionInfo,
        messages: list[Message],
        cursor: Cursor,
        tombstone: Tombstone | None,
    ) -> tuple[list[Candidate], Cursor]:
        found, turn = [], cursor.owner_turn
        for message in messages:
            refusal, turn = _trust.rule(message, turn)
            if tombstone and _trust.is_forgotten(message, session.transcript_id, tombstone):
                refusal = "forgotten"
            passages = refusal or self._passages(session, message)
            if isinstance(passages, str):
                self.skipped[passages] += 1
                if message.role == "user" and passages in ("automated", "own_output"):
                    turn = None  # the reply answers a machine, whoever's flag the prompt had
            else:
                found += [Candidate(passage, message.session_id) for passage in passages]
        return found, structs.replace(cursor, seq=messages[-1].seq, owner_turn=turn)

    def _passages(self, session: SessionInfo, message: Message) -> list[Passage] | str:
        """The passages of a trusted message, or why it has none."""
        role: _text.Role = "user" if message.role == "user" else "assistant"
        text = _text.clean(message.text, role)
        if objection := _text.objection(text, role):
            return objection
        try:
            day = message.timestamp.astimezone(self._scope.zone).date()
        except (OverflowError, ValueError, OSError):
            return "bad_timestamp"
        return [
            Passage(
                session_key=session.key,
                transcript=session.transcript_id,
                seq=message.seq,
                part=part,
                role=role,
                at=message.timestamp,
                day=day,
                text=piece,
                sender=message.sender,
            )
            for part, piece in enumerate(_text.wrap(_text.redact(text, self._secrets)))
        ]

    async def _is_staged(self, passage: Passage, cursor: Cursor) -> bool:
        if cursor.newest is None or passage.at > cursor.newest:
            return False
        key = self._ledger.key(passage.transcript, passage.hash)
        return bool(await self._ledger.records.seen.get(key))

    def _postponement(self, day: date) -> str | None:
        if not self._scope.first <= day <= self._scope.last:
            return "out_of_range"
        return "already_in_diary" if day in self._done else None


async def read_page(ledger: Ledger, session: SessionInfo, after: int) -> list[Message]:
    """Nothing, if the session was deleted meanwhile. Its key may even name a new one by now."""
    transcripts = ledger.api.transcripts
    try:
        messages = await transcripts.messages(session.key, after=after, limit=_PAGE)
    except NotFoundError:
        return []
    current = await transcripts.session(session.key) if messages else None
    return messages if current and current.transcript_id == session.transcript_id else []
