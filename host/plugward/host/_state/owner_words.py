"""What a session's owner has said since the last reset, kept in one record beside the transcript.

A guard then reads one record, however long the conversation is, and none if nothing is new.
"""

import hashlib
from collections.abc import Iterable

from plugward.host._model import layout
from plugward.host._model.layout import OwnerWords, Session, TranscriptHead
from plugward.host._storage.draft import Draft
from plugward.sdk import Message

MAX_CHARACTERS = 2**17
"""Beyond it, the oldest texts are forgotten."""
MAX_TEXTS = 4096
MAX_UNSIFTED = 1000
"""Of the messages that came from an import or from format 1, only the latest are looked at."""

_CACHED = 64
_by_digest: dict[str, OwnerWords] = {}


async def read(draft: Draft, session: Session) -> tuple[list[str], int]:
    """With the number of messages that the transcript has."""
    head = await draft.get(layout.transcript_root(session), TranscriptHead)
    return (await _texts(draft, session, head), head.count) if head else ([], 0)


async def note(draft: Draft, session: Session, head: TranscriptHead, last: Message) -> None:
    """After `last` was placed. The caller stores `head`."""
    if last.owner or head.sifted < head.count - 1:
        await draft.get(layout.owner_words_key(session), OwnerWords)  # to keep unknown fields
        words = OwnerWords(session.session_id, await _texts(draft, session, head))
        draft.put(layout.owner_words_key(session), words)
        head.words = _digest(words)
    head.sifted = head.count


async def _texts(draft: Draft, session: Session, head: TranscriptHead) -> list[str]:
    if head.session_id != session.session_id:
        return []
    kept = await _words(draft, session, head)
    texts = list(kept.texts) if kept and kept.session_id == session.session_id else []
    after = max(head.sifted, head.earlier, head.count - MAX_UNSIFTED)
    if not (keys := [layout.message_key(session, n + 1) for n in range(after, head.count)]):
        return texts
    await draft.load(keys)
    for key in keys:
        message = await draft.get(key, Message)
        if message and message.owner and message.session_id == session.session_id:
            texts.append(message.text)
    return latest(filter(None, reversed(texts)))


async def _words(draft: Draft, session: Session, head: TranscriptHead) -> OwnerWords | None:
    words = _by_digest.pop(head.words, None)
    digest = head.words
    if words is None:
        words = await draft.get(layout.owner_words_key(session), OwnerWords)
        digest = _digest(words)  # not the head's, which may have been read a commit earlier
    if words is not None:
        _by_digest[digest] = words
        for oldest in list(_by_digest)[:-_CACHED]:
            _by_digest.pop(oldest, None)  # a host on another thread may have done so
    return words


def _digest(words: OwnerWords | None) -> str:
    return hashlib.sha256(layout.encode(words)).hexdigest()[:32]


def latest(newest_first: Iterable[str]) -> list[str]:
    """As many as fit, oldest first. None is cut: half an address is another address."""
    kept: list[str] = []
    room = MAX_CHARACTERS
    for text in newest_first:
        if len(text) <= room and len(kept) < MAX_TEXTS:
            kept.append(text)
            room -= len(text)
    return kept[::-1]
