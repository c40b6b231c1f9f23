"""A tool call, and what came of it."""

from typing import Any, Literal, TypeAlias

from msgspec import UNSET, Struct

from plugward.sdk._data import data_of

CallKind: TypeAlias = Literal["tool", "model"]


class ToolCall(Struct, frozen=True):
    """One request to run a tool. Each hook and policy gets its own `params` and `attrs`."""

    tool: str
    params: dict[str, Any]
    session_key: str
    call_id: str | None = None
    principal: str | None = None
    defaulted: tuple[str, ...] = ()
    """Before the tool runs: the params that the caller left out, and its defaults filled in."""
    attrs: dict[str, Any] = {}
    """What the embedder's own authentication says of the caller, such as its tenant."""
    kind: CallKind = "tool"
    """For `"model"`, `tool` is the model's name."""


class Outcome(Struct, frozen=True):
    """What the embedder reported about an allowed call."""

    result: Any = None
    """The tool's own object. Prefer `Replace` to an edit in place, which takes effect, is not on
    record, and is made twice if the hook runs again."""
    error: str | None = None
    ran: bool = True
    cancelled: bool = False
    returned: Any = UNSET
    """The tool's own value, if a framework has already made text of it for `result`."""
    memo: Any = None
    """What this plugin's policies noted when they allowed the call."""

    @property
    def status(self) -> Literal["ok", "error", "not_run", "cancelled"]:
        """A cancelled tool may have had its effect."""
        if not self.ran:
            return "not_run"
        return "cancelled" if self.cancelled else "ok" if self.error is None else "error"

    @property
    def ok(self) -> bool:
        """Whether the tool ran to its end and did not fail."""
        return self.status == "ok"

    @property
    def data(self) -> Any:
        """The result as plain JSON values, the same under every adapter. Each read is a copy.

        Models, dataclasses, JSON text and content blocks are unwrapped. What JSON cannot hold
        becomes its text.
        """
        return data_of(self.result if self.returned is UNSET else self.returned)
