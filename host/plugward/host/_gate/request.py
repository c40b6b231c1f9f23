"""A call as it arrived: validated, and frozen as JSON."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, structs

from plugward.host._base import values
from plugward.host._base.values import Json, check_name, clip
from plugward.sdk import InvalidValueError, ToolCall, UsageError

Normalize = Callable[[dict[str, Any]], Mapping[str, Any]]
"""From params to the values that the tool would really get for them."""


class Request(Struct, frozen=True):
    session_key: str
    tool: str
    params: Json
    call_id: str | None = None
    principal: str | None = None
    parent: str | None = None
    normalize: Normalize | None = None
    defaulted: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        session_key: str,
        tool: str,
        params: Mapping[str, object],
        call_id: str | None,
        principal: str | None,
        parent: str | None,
        normalize: Normalize | None,
    ) -> "Request":
        tool = check_name(tool, "the tool name")
        if tool != tool.strip():  # it would slip past a pattern, and a lenient runner would run it
            raise UsageError("the tool name starts or ends with white space")
        return cls(
            check_name(session_key, "the session key"),
            tool,
            freeze(params),
            None if call_id is None or call_id == "" else check_name(call_id, "the call id"),
            None
            if principal is None or principal == ""
            else check_name(principal, "the principal"),
            None if parent is None else check_name(parent, "the parent's key"),
            normalize,
        )

    @classmethod
    def salvage(cls, session_key: object, tool: object, *ids: object) -> "Request":
        """As much of an invalid call as can be recorded. `ids` are its call id and principal."""
        key, name, call_id, principal = (
            clip(part, 200) if isinstance(part, str) else None for part in (session_key, tool, *ids)
        )
        return cls(key or "", name or "", Json(b"{}"), call_id, principal)

    def call(self, params: dict[str, Any]) -> ToolCall:
        ids = self.session_key, self.call_id, self.principal
        return ToolCall(self.tool, params, *ids, self.defaulted)

    def as_the_tool_reads_it(self, normalize: Normalize) -> "Request":
        given = self.params.copy()
        named, read = set(given), normalize(given)
        defaulted = tuple(name for name in read if name not in named)
        return structs.replace(self, params=freeze(read), defaulted=defaulted)


def freeze(params: object) -> Json:
    if not isinstance(params, dict):
        if not isinstance(params, Mapping):
            raise InvalidValueError(f"params must be a JSON object, not {type(params).__name__}")
        params = dict(params)
    return Json(values.encode(params, values.PARAMS, "the params object"))


def normalized(params: Json, normalize: Normalize) -> Json:
    return freeze(normalize(params.copy()))
