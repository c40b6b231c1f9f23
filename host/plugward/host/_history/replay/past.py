"""What had been said when a recorded call was made, read from the live store's transcripts."""

from datetime import datetime
from typing import NamedTuple

from plugward.host._model.records import DecisionRecord
from plugward.host._sessions import transcripts
from plugward.host._state import owner_words, sessions
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import PAGE
from plugward.sdk import Message

_CACHED = 64  # sessions, so that a long transcript is not read again for each of its calls


class _Said(NamedTuple):
    seq: int
    at: datetime
    session_id: str
    text: str


class PastTranscripts:
    _record: DecisionRecord

    def __init__(self, live: Engine) -> None:
        self.live, self._cache = live, dict[str, list[_Said]]()
        self._was_read = False

    def turn_to(self, record: DecisionRecord) -> None:
        self._record, self._was_read = record, False

    async def doubt(self) -> str | None:
        """If a guard has read a transcript since `turn_to`."""
        key, uid = self._record.session_key, self._record.session_uid
        if self._was_read and not await self._exists(key, uid):
            return "it read a transcript that was deleted since"
        return None

    def note_read(self) -> Engine:
        self._was_read = True
        return self.live

    async def owner_said(self) -> list[str]:
        record, self._was_read = self._record, True
        own, roots = record.heard or (None, None)
        texts = await self._said(record.session_key, record.session_uid, record.session_id, own)
        if (root_key := record.root_session_key) is None:
            return texts
        return await self._said(root_key, record.root_uid, record.root_session_id, roots) + texts

    def earlier(self, messages: list[Message]) -> list[Message]:
        return [message for message in messages if message.timestamp <= self._record.at]

    async def _said(
        self, key: str, uid: str | None, session_id: str | None, count: int | None
    ) -> list[str]:
        """The record has a `count` only if a guard read the words then too."""
        if uid is None or not await self._exists(key, uid):
            return []
        said = self._cache.pop(uid) if uid in self._cache else await self._load(key)
        self._cache[uid] = said
        if len(self._cache) > _CACHED:
            del self._cache[next(iter(self._cache))]
        return owner_words.latest(
            each.text
            for each in reversed(said)
            if each.session_id == session_id
            and (each.at <= self._record.at if count is None else each.seq <= count)
        )

    async def _load(self, key: str) -> list[_Said]:
        said, after = list[_Said](), 0
        while page := await transcripts.read(self.live, key, after=after, limit=PAGE, earlier=True):
            owners = (m for m in page if m.owner and m.text)
            said += (_Said(m.seq, m.timestamp, m.session_id, m.text) for m in owners)
            after = page[-1].seq
        return said

    async def _exists(self, key: str, uid: str | None) -> bool:
        session = await sessions.find(self.live.view(), key)
        return session is not None and session.uid == uid
