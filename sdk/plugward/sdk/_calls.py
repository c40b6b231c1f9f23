"""A tool call, and what came of it."""

from typing import Any

from msgspec import Struct


class ToolCall(Struct, frozen=True):
    """One request to run a tool. Each hook and policy gets its own copy of `params`."""

    tool: str
    params: dict[str, Any]
    session_key: str
    call_id: str | None = None
    principal: str | None = None


class Outcome(Struct, frozen=True):
    """What the embedder reported about an allowed call."""

    result: Any = None
    error: str | None = None
    ran: bool = True

    @property
    def ok(self) -> bool:
        """Whether the tool ran and did not fail."""
        return self.ran and self.error is None
