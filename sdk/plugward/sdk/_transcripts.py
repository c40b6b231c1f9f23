"""Sessions and their messages, as plugins see them."""

from datetime import datetime
from typing import Any, Protocol

from msgspec import Struct


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One message. `seq` counts from 1 without gaps, and is the cursor for the next read."""

    seq: int
    session_id: str
    role: str
    content: str | list[dict[str, Any]]
    timestamp: datetime
    sender: str | None = None
    owner: bool = False
    """Whether the embedder vouched that the agent's owner sent it."""
    provenance: dict[str, Any] | None = None

    @property
    def blocks(self) -> list[dict[str, Any]]:
        """The content as blocks, also when it was given as a string."""
        if isinstance(self.content, str):
            return [{"type": "text", "text": self.content}]
        return self.content

    @property
    def text(self) -> str:
        """The text blocks, joined by newlines."""
        texts = (block.get("text") for block in self.blocks if block.get("type") == "text")
        return "\n".join(text for text in texts if isinstance(text, str))


class SessionInfo(Struct, frozen=True, kw_only=True):
    """A session, without any plugin's state."""

    key: str
    session_id: str
    transcript_id: str
    """Survives a reset but not a delete. Keep cursors under it."""
    kind: str
    parent: str | None
    updated_at: datetime


class Transcripts(Protocol):
    """Read access to every session. It needs the operator's `transcripts` grant."""

    async def session(self, key: str) -> SessionInfo | None: ...

    async def sessions(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[SessionInfo]:
        """One page, in key order. Pass its last key as `after` for the next."""

    async def messages(self, key: str, *, after: int = 0, limit: int = 100) -> list[Message]:
        """One page, oldest first, with the messages from before any reset."""
