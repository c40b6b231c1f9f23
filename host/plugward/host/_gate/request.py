"""A call as it arrived: validated, and frozen as JSON."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, structs

from plugward.host._base.values import Json, check_name, clip, freeze
from plugward.host._model.attrs import NO_ATTRS, freeze_attrs
from plugward.host._model.decision import Decision
from plugward.sdk import CallKind, ToolCall, UsageError

Normalize = Callable[[dict[str, Any]], Mapping[str, Any]]
"""From params to the values that the tool would really get for them."""


class FarNormalize(Struct):
    """The same for a tool in another process, which has to be asked."""

    read: Callable[[dict[str, Any]], Awaitable[Mapping[str, Any]]]


class Given(Struct):
    """The arguments of a check, which may be anything."""

    session_key: str
    tool: str
    params: Mapping[str, Any]
    call_id: str | None
    principal: str | None
    parent: str | None
    attrs: Mapping[str, Any] | None
    kind: CallKind
    normalize: Normalize | FarNormalize | None
    session_id: str | None = None


class Request(Struct, frozen=True):
    session_key: str
    tool: str
    params: Json
    call_id: str | None = None
    principal: str | None = None
    attrs: Json = NO_ATTRS
    kind: CallKind = "tool"
    parent: str | None = None
    normalize: Normalize | FarNormalize | None = None
    session_id: str | None = None
    """If set, the call is only for the session as long as it has this id."""
    defaulted: tuple[str, ...] = ()
    foreseen: Mapping[tuple[str, str], object] | None = None
    """By a guard's kind and name: the keys that its process expects it to read, or its `Fault`."""

    @classmethod
    def of(cls, given: Given) -> "Request":
        if given.kind not in ("tool", "model"):
            raise UsageError("kind must be 'tool' or 'model'")
        tool = check_name(given.tool, f"the {given.kind} name")
        if tool != tool.strip():  # it would slip past a pattern, and a lenient runner would run it
            raise UsageError(f"the {given.kind} name starts or ends with white space")
        return cls(
            check_name(given.session_key, "the session key"),
            tool,
            freeze(given.params),
            None if given.call_id in (None, "") else check_name(given.call_id, "the call id"),
            None if given.principal in (None, "") else check_name(given.principal, "the principal"),
            freeze_attrs(given.attrs),
            given.kind,
            None if given.parent is None else check_name(given.parent, "the parent's key"),
            given.normalize,
            None if given.session_id is None else check_name(given.session_id, "the session id"),
        )

    @classmethod
    def salvage(cls, given: Given) -> "Request":
        """As much of an invalid call as can be recorded, so that an erasure can still find it."""
        names = given.session_key, given.tool, given.call_id, given.principal, given.parent
        key, tool, call_id, principal, parent = (
            clip(n, 200) if isinstance(n, str) else None for n in names
        )
        attrs = NO_ATTRS
        with suppress(Exception):
            attrs = freeze_attrs(given.attrs)
        kind: CallKind = (
            "model" if isinstance(given.kind, str) and given.kind == "model" else "tool"
        )
        return cls(key or "", tool or "", Json(b"{}"), call_id, principal, attrs, kind, parent)

    @classmethod
    def behind(cls, decision: Decision) -> "Request":
        """The call with the params that were allowed."""
        call = decision.session_key, decision.tool, Json(decision._params)
        attrs = NO_ATTRS if bytes(decision._attrs) == NO_ATTRS.text else Json(decision._attrs)
        return cls(*call, decision.call_id, decision.principal, attrs, decision.kind)

    def call(self, params: dict[str, Any]) -> ToolCall:
        ids = self.session_key, self.call_id, self.principal
        attrs = {} if self.attrs is NO_ATTRS else self.attrs.copy()
        return ToolCall(self.tool, params, *ids, self.defaulted, attrs, self.kind)

    def json_values(self) -> list[Json]:
        """Where secrets may be, which a record must then leave out wherever they recur."""
        return [self.params] if self.attrs is NO_ATTRS else [self.params, self.attrs]

    def digest(self, params: Json) -> str:
        """What tells the call from any other in its session, whatever the order of its keys."""
        call = [self.principal, self.tool, self.call_id, params.shared()]
        if self.attrs is not NO_ATTRS or self.kind != "tool":  # format 1 has digests without them
            call += self.attrs.shared(), self.kind
        return hashlib.sha256(msgspec.json.encode(call, order="sorted")).hexdigest()

    def as_the_tool_reads_it(self, normalize: Normalize) -> "Request":
        given = self.params.copy()
        named, read = set(given), normalize(given)
        defaulted = tuple(name for name in read if name not in named)
        return structs.replace(self, params=freeze(read), defaulted=defaulted)


def normalized(params: Json, normalize: Normalize) -> Json:
    return freeze(normalize(params.copy()))
