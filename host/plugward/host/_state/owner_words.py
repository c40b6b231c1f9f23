"""What a session's owner has said since the last reset, kept in one record beside the transcript.

A guard can then read it in one trip, however long the conversation is.
"""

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


async def read(draft: Draft, session: Session) -> list[str]:
    root = layout.transcript_root(session)
    await draft.load((root, layout.owner_words_key(session)))
    head = await draft.get(root, TranscriptHead)
    return await _texts(draft, session, head) if head else []


async def note(draft: Draft, session: Session, head: TranscriptHead, latest: Message) -> None:
    """After `latest` was placed. The caller stores `head`."""
    if latest.owner or head.sifted < head.count - 1:
        words = OwnerWords(session.session_id, await _texts(draft, session, head))
        draft.put(layout.owner_words_key(session), words)
    head.sifted = head.count


async def _texts(draft: Draft, session: Session, head: TranscriptHead) -> list[str]:
    if head.session_id != session.session_id:
        return []
    kept = await draft.get(layout.owner_words_key(session), OwnerWords)
    texts = kept.texts if kept and kept.session_id == session.session_id else []
    after = max(head.sifted, head.earlier, head.count - MAX_UNSIFTED)
    if not (keys := [layout.message_key(session, n + 1) for n in range(after, head.count)]):
        return texts
    await draft.load(keys)
    for key in keys:
        message = await draft.get(key, Message)
        if message and message.owner and message.session_id == session.session_id:
            texts.append(message.text)
    return _latest(filter(None, reversed(texts)))


def _latest(newest_first: Iterable[str]) -> list[str]:
    """As many as fit, oldest first. None is cut: half an address is another address."""
    kept: list[str] = []
    room = MAX_CHARACTERS
    for text in newest_first:
        if len(text) <= room and len(kept) < MAX_TEXTS:
            kept.append(text)
            room -= len(text)
    return kept[::-1]
