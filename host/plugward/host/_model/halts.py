"""An operator's order to deny calls, on every worker. No I/O."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from plugward.host._model import layout
from plugward.host._model.attrs import by_path
from plugward.sdk import CallKind, ToolPatterns

MAX_HALTS = 64


class Halt(Struct, frozen=True, kw_only=True):
    """It covers the calls that match all that it names, and every call if it names nothing."""

    id: str
    at: datetime
    by: str
    reason: str
    tools: tuple[str, ...] = ()
    principal: str | None = None
    attrs: dict[str, str] = {}
    marks: tuple[str, ...] = ()
    """Digests of `principal` and `attrs`. Calls are matched by these, so that the halt still holds
    after an erasure has taken the names out."""

    @property
    def scope(self) -> str:
        whom = [self.principal, *(f"{name}={value}" for name, value in self.attrs.items())]
        callers = ", ".join(filter(None, whom)) or ("an erased subject" if self.marks else "")
        return (", ".join(self.tools) or "every call") + (f" by {callers}" if callers else "")


def marks_of(principal: str | None, attrs: Mapping[str, str]) -> tuple[str, ...]:
    own = [layout.digest("principal", principal)] if principal else []
    return (*own, *(layout.digest("attr", name, value) for name, value in attrs.items()))


def covering(
    halts: list[Halt], tool: str, kind: CallKind, principal: str | None, attrs: Mapping[str, Any]
) -> Halt | None:
    marks = {*marks_of(principal, {}), *_marks_within(attrs)}
    for halt in halts:
        is_named = not halt.tools or (kind == "tool" and ToolPatterns(halt.tools).matches(tool))
        if is_named and marks.issuperset(halt.marks):
            return halt
    return None


def _marks_within(attrs: Mapping[str, Any]) -> Iterator[str]:
    """A list counts whole and by each item: a halt on `roles=admin` is for all with that role."""
    yield from marks_of(None, by_path(attrs))
    for name, value in attrs.items():
        if isinstance(value, dict):
            yield from _marks_within({f"{name}.{key}": item for key, item in value.items()})
        for item in value if isinstance(value, list) else ():
            yield from _marks_within({name: item})
