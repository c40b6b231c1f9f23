"""An event and its replies, in Claude Code's protocol. The other agents' vary on it."""

import json
from typing import Any, ClassVar, Literal, Self

import msgspec
from msgspec import Struct

from plugward.adapters._checker import Caller
from plugward.adapters._hooks._shapes import fitted
from plugward.adapters._running import as_text
from plugward.sdk import InvalidValueError
from plugward.sdk.text import decode

Json = dict[str, Any]

MAX_EVENT_BYTES = 64 * 2**20


def load(data: bytes) -> Json:
    if len(data) > MAX_EVENT_BYTES:
        raise InvalidValueError(f"the event is over the limit of {MAX_EVENT_BYTES:,} bytes")
    try:
        # msgspec's parser refuses half a surrogate pair, which JavaScript makes when it cuts
        # text. Such an output must still reach the after-hooks.
        return msgspec.convert(json.loads(decode(data, "the event")), dict)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise InvalidValueError(f"standard input is not a tool event: {error}") from None


class Event(Struct, frozen=True):
    hook_event_name: Literal[
        "PreToolUse", "PostToolUse", "PostToolUseFailure", "PreSkillShellCommand"
    ]
    session_id: str
    tool_name: str
    tool_input: dict[str, Any]
    tool_use_id: str = ""
    agent_id: str | None = None
    tool_response: Any = None
    error: str | None = None
    is_interrupt: bool = False
    cwd: str | None = None
    transcript_path: str | None = None

    agent: ClassVar[str] = "claude-code"
    patience: ClassVar[float | None] = None
    """Seconds after which the agent may let the call through, whatever its settings say."""

    @classmethod
    def of(cls, fields: Json) -> Self:
        try:
            return msgspec.convert(cls._translated(fields), cls)
        except (msgspec.MsgspecError, RecursionError) as error:
            raise InvalidValueError(f"standard input is not a tool event: {error}") from None

    @classmethod
    def _translated(cls, fields: Json) -> Json:
        return fields

    def caller(
        self, session_key: str | None, principal: str | None, attrs: Json | None = None
    ) -> Caller | None:
        key = self.session_id if session_key is None else session_key
        if not key.strip():
            return None
        if self.agent_id:
            return Caller(f"{key}:{self.agent_id}", principal, parent=key, attrs=attrs)
        return Caller(key, principal, attrs=attrs)

    @property
    def is_before(self) -> bool:
        return self.hook_event_name.startswith("Pre")

    @property
    def is_skill(self) -> bool:
        """A skill's inline command. It cannot be asked about or changed, and no event follows."""
        return self.hook_event_name == "PreSkillShellCommand"

    def can_ask(self) -> bool:
        """Whether the agent can put a question to its user."""
        return not self.is_skill

    def can_rewrite(self, params: Json) -> bool:
        return not self.is_skill

    def allowed(self, rewritten: Json | None, notice: str | None, question: str | None) -> Json:
        # Never "allow", which would skip the user's own prompts.
        fields = {
            "updatedInput": rewritten,
            "additionalContext": notice,
            "permissionDecision": question and "ask",
            "permissionDecisionReason": question,
        }
        given = {name: value for name, value in fields.items() if value is not None}
        return self._specific(**given) if given else {}

    def blocked(self, reason: str) -> Json:
        """Stop the tool or, if it has run, keep its output from the model."""
        if self.is_before:
            return self._denied(reason)
        if self.hook_event_name == "PostToolUseFailure":
            return self._specific(additionalContext=reason)
        return self._withheld(reason)

    def replaced(self, result: Any) -> Json:
        is_free = self.tool_name.startswith("mcp__")
        return self._specific(updatedToolOutput=fitted(result, self.tool_response, is_free=is_free))

    def _denied(self, reason: str) -> Json:
        return self._specific(permissionDecision="deny", permissionDecisionReason=reason)

    def _withheld(self, reason: str) -> Json:
        return {"decision": "block", "reason": reason} | self.replaced(reason)

    def _specific(self, **fields: object) -> Json:
        return {"hookSpecificOutput": {"hookEventName": self.hook_event_name, **fields}}


def as_reason(result: Any) -> str:
    """A result, for an agent that takes one only as a reason, which cannot be empty."""
    text = as_text(result)
    return text if text.strip() else "(no output)"
