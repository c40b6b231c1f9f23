"""What hooks and policies return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from msgspec import Struct

from plugward.sdk._state import Effect


@dataclass(slots=True, init=False)
class Allow:
    """No objection. The effects commit if the whole gate allows the call.

    So does `memo`, a small JSON value that the plugin's after-hooks get as `outcome.memo`.
    """

    effects: tuple[Effect, ...]
    memo: Any

    def __init__(self, *effects: Effect, memo: Any = None) -> None:
        self.effects = effects
        self.memo = memo


class Deny(Struct, frozen=True):
    """Block the call. The model sees `reason`."""

    reason: str


@dataclass(slots=True, init=False)
class Ask:
    """Hold the call until a person approves it. The effects commit when the approval is used."""

    title: str
    effects: tuple[Effect, ...]
    description: str
    expires_in: float
    memo: Any

    def __init__(
        self,
        title: str,
        *effects: Effect,
        description: str = "",
        expires_in: float = 900.0,
        memo: Any = None,
    ) -> None:
        self.title = title
        self.effects = effects
        self.description = description
        self.expires_in = expires_in
        self.memo = memo


class Rewrite(Struct, frozen=True):
    """Replace the call's params, whole, before any policy sees them."""

    params: Mapping[str, Any]


class Replace(Struct, frozen=True):
    """Hand on this result instead of the tool's, or of its error. A failed call stays failed."""

    result: Any


Verdict: TypeAlias = Allow | Deny | Ask | None
HookVerdict: TypeAlias = Rewrite | Deny | None
AfterVerdict: TypeAlias = Effect | Replace | Sequence[Effect | Replace] | None
