"""What the gate answers."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from plugward.host._model.records import DecisionOutcome
from plugward.sdk import CallKind, InvalidValueError, Outcome, PlugwardError, ToolCall


class Decision(Struct, frozen=True, kw_only=True):
    """The gate's answer to one call. Its truth value is `allowed`."""

    id: str
    outcome: DecisionOutcome
    session_key: str
    tool: str
    _params: Raw = field(name="params")
    call_id: str | None = None
    principal: str | None = None
    _attrs: Raw = field(name="attrs", default_factory=partial(Raw, b"{}"))
    kind: CallKind = "tool"
    session_id: str | None = None
    root_session_id: str | None = None
    reason: str | None = None
    """Why the call is denied or pending. It is meant for the model, and holds no traceback."""
    code: str | None = None
    plugin_id: str | None = None
    policy_id: str | None = None
    approval_id: str | None = None
    shadow_objections: tuple[str, ...] = ()
    """The shadow plugins that would not have allowed the call."""
    grant_id: str | None = None
    """The standing grant that allowed it."""
    edited_by: str | None = None
    notice: str | None = None
    """If an approver edited the call: what changed, for the model to read with the result."""

    def __bool__(self) -> bool:
        return self.outcome == "allow"

    def __repr__(self) -> str:
        why = f" {self.code}: {self.reason}" if self.code else ""
        return f"<Decision {self.id} {self.outcome} {self.tool!r}{why}>"

    @property
    def allowed(self) -> bool:
        return self.outcome == "allow"

    @property
    def params(self) -> dict[str, Any]:
        """The params that were checked, and that the tool must get. Each read is a fresh copy."""
        return msgspec.json.decode(self._params, type=dict[str, Any])

    @property
    def attrs(self) -> dict[str, Any]:
        return msgspec.json.decode(self._attrs, type=dict[str, Any])

    @property
    def call(self) -> ToolCall:
        ids = self.session_key, self.call_id, self.principal
        return ToolCall(self.tool, self.params, *ids, attrs=self.attrs, kind=self.kind)

    def to_json(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])

    @classmethod
    def from_json(cls, data: Mapping[str, Any] | str | bytes) -> "Decision":
        """Undo `to_json`, or decode its JSON text, to report from another process."""
        try:
            text = data if isinstance(data, str | bytes) else msgspec.json.encode(data)
            decision = msgspec.json.decode(text, type=cls)
            params, attrs = (Raw(msgspec.json.encode(v)) for v in (decision.params, decision.attrs))
        except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
            raise InvalidValueError(f"not a decision: {error}") from None
        return msgspec.structs.replace(decision, _params=params, _attrs=attrs)


class Withheld(Struct, frozen=True):
    """Stands in for a result that the after-hooks could not vet. The tool did run."""

    reason: str
    code: str
    plugin_id: str | None = None
    hook_id: str | None = None

    def __bool__(self) -> bool:
        return False

    def __str__(self) -> str:
        return self.reason


class _NotAllowed(PlugwardError):
    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.reason or "", code=decision.code)
        self.decision = decision

    def __reduce__(self) -> tuple[type, tuple[Decision]]:
        return type(self), (self.decision,)


class ToolDenied(_NotAllowed):
    """`call_tool` did not run the tool. `decision` says why."""


class ApprovalPending(_NotAllowed):
    """The call waits for `decision.approval_id`. Make the same call again once it is granted."""


class ToolFailed(PlugwardError):
    """The tool raised `error`, and an after-hook put `result` in its place, or withheld it.

    Its text is fit for the model. Where Python allows, it is of the error's own class as well, so
    that the same `except` clause catches it.
    """

    code = "tool_failed"

    def __init__(self, error: Exception, decision: Decision, result: Any) -> None:
        Exception.__init__(self, as_text(result))
        self.error, self.decision, self.result = error, decision, result

    def __str__(self) -> str:
        return as_text(self.result)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[type, tuple[Exception, Decision, Any]]:
        return ToolFailed, (self.error, self.decision, self.result)


def in_place_of(error: Exception, decision: Decision, result: Any) -> ToolFailed:
    own = type(error)
    with suppress(Exception):  # not every class can be derived from
        both: Any = own if isinstance(error, ToolFailed) else None
        both = both or type(own.__name__, (ToolFailed, own), {})
        failure: ToolFailed = own.__new__(both)
        vars(failure).update({k: v for k, v in vars(error).items() if k != "__notes__"})
        about = error.decision if isinstance(error, ToolDenied) else decision
        ToolFailed.__init__(failure, error, about, result)
        if isinstance(error, OSError) and isinstance(failure, OSError):
            failure.errno, failure.filename = error.errno, error.filename
        return failure
    return ToolFailed(error, decision, result)


def as_text(result: object) -> str:
    if isinstance(result, str | Withheld):
        return str(result)
    return json.dumps(Outcome(result).data, ensure_ascii=False, separators=(",", ":"))


def raise_unless_allowed(decision: Decision) -> None:
    if not decision.allowed:
        raise (ApprovalPending if decision.outcome == "pending" else ToolDenied)(decision)


class Ruling(Struct, frozen=True):
    """The part of a decision that a policy, an approval or a failure supplies."""

    outcome: DecisionOutcome
    code: str | None = None
    reason: str | None = None
    plugin_id: str | None = None
    policy_id: str | None = None
    approval_id: str | None = None
    approver: str | None = None
    fault: bool = False
    grant_id: str | None = None


ALLOW = Ruling("allow")
