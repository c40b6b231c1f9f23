"""What hooks and policies return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from msgspec import Struct

from plugward.sdk._errors import UsageError
from plugward.sdk._state import Effect

_MOST_APPROVERS = 64


@dataclass(slots=True, init=False)
class Allow:
    """No objection. The effects commit if the whole gate allows the call.

    So does `memo`, a small JSON value that the plugin's after-hooks get as `outcome.memo`.
    Objects from a plugin's several policies are merged by key. Any other memo replaces the last.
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
    """Hold the call until a person approves it. The effects commit when the approval is used.

    `approvers` are names, or roles as `role:NAME`; by default anyone may answer. `quorum` different
    people must agree. With `not_requester`, the call's principal is none of them.
    """

    title: str
    effects: tuple[Effect, ...]
    description: str
    expires_in: float
    memo: Any
    approvers: tuple[str, ...]
    quorum: int
    not_requester: bool
    allow_edit: bool
    allow_remember: bool

    def __init__(
        self,
        title: str,
        *effects: Effect,
        description: str = "",
        expires_in: float = 900.0,
        memo: Any = None,
        approvers: Sequence[str] = (),
        quorum: int = 1,
        not_requester: bool = False,
        allow_edit: bool = True,
        allow_remember: bool = True,
    ) -> None:
        self.title = title
        self.effects = effects
        self.description = description
        self.expires_in = expires_in
        self.memo = memo
        self.approvers, self.quorum = _checked(approvers, quorum), quorum
        self.not_requester = bool(not_requester)
        self.allow_edit, self.allow_remember = bool(allow_edit), bool(allow_remember)


def _checked(approvers: Sequence[str], quorum: int) -> tuple[str, ...]:
    if type(quorum) is not int or not 1 <= quorum <= _MOST_APPROVERS:
        raise UsageError(f"quorum must be a whole number from 1 to {_MOST_APPROVERS}")
    names = () if isinstance(approvers, str) else tuple(approvers)
    sound = all(
        isinstance(n, str) and n.removeprefix("role:").strip() and len(n) <= 256 for n in names
    )
    if isinstance(approvers, str) or not sound or len(names) > _MOST_APPROVERS:
        raise UsageError(
            f"approvers must be a list of up to {_MOST_APPROVERS} names or `role:NAME`s"
        )
    if names and not any(n.startswith("role:") for n in names) and len(set(names)) < quorum:
        raise UsageError(f"a quorum of {quorum} can never be met by the approvers that are named")
    return names


class Rewrite(Struct, frozen=True):
    """Replace the call's params, whole, before any policy sees them."""

    params: Mapping[str, Any]


class Replace(Struct, frozen=True):
    """Hand on this result instead of the tool's, or of its error. A failed call stays failed."""

    result: Any


Verdict: TypeAlias = Allow | Deny | Ask | None
HookVerdict: TypeAlias = Rewrite | Deny | None
AfterVerdict: TypeAlias = Effect | Replace | Sequence[Effect | Replace] | None
