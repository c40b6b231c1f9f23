"""What a standing grant covers. No I/O."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from plugward.host._base.values import check_seconds
from plugward.host._model import terms
from plugward.host._model.approvals import Approval, Grant
from plugward.sdk import Question, UsageError
from plugward.sdk.text import did_you_mean

MAX_GRANTS = 32
"""For each session."""

_LONGEST = 30 * 86_400


class Remember(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Let further calls like the approved one through, without asking again."""

    calls: int | None = None
    """How many. By default, any number."""
    seconds: float = 3600
    same: Sequence[str] | None = None
    """The params that must be unchanged. By default all must be; with `[]`, none."""


def check(remember: Remember, asks: Sequence[Question], params: Mapping[str, Any]) -> None:
    if not isinstance(remember, Remember):
        raise UsageError("remember must be a Remember, such as Remember(calls=4)")
    if why := why_not_offered(asks):
        raise UsageError(f"there can be no standing grant: {why}", code="grant_not_allowed")
    if remember.calls is not None and (type(remember.calls) is not int or remember.calls < 1):
        raise UsageError("a standing grant's calls must be a whole number from 1")
    check_seconds(remember.seconds, "a standing grant's time", most=_LONGEST)
    if not isinstance(remember.same, list | tuple | None):
        raise UsageError("`same` must be a list of the names of params")
    for name in remember.same or ():
        if not isinstance(name, str) or name not in params:  # a slip would leave the real one free
            raise UsageError(f"the call has no param {name!r}{did_you_mean(str(name), params)}")


def describe(remember: Remember, approval: Approval, params: Mapping[str, Any]) -> str:
    """It names params and not their values, which the approver sees beside it."""
    count = "any number of" if remember.calls is None else f"up to {remember.calls:,}"
    caller = f" by {approval.principal}" if approval.principal else ""
    if remember.same is None:
        which = "with exactly the same params"
    else:
        free = ", ".join(name for name in params if name not in remember.same)
        fixed = f"the same {', '.join(remember.same)}, and " if remember.same else ""
        which = f"with {fixed}any {f'{free} and any ' if free else ''}other params"
    asked = ", ".join(f"{ask.plugin_id}/{ask.policy_id}" for ask in approval.asks)
    return (
        f"{count} further calls of {approval.tool}{caller} in the session {approval.session_key},"
        f" for {_in_words(remember.seconds)}, {which}, if no policy asks but {asked}"
    )


def _in_words(seconds: float) -> str:
    units = ((86_400, "d"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds % size == 0), (1, "s"))
    return f"{seconds / size:,.10g} {unit}"


def digest(same: Sequence[str] | None, params: Mapping[str, Any]) -> str:
    kept = params if same is None else {name: params[name] for name in same if name in params}
    return hashlib.sha256(msgspec.json.encode(kept, order="sorted")).hexdigest()


def is_live(grant: Grant, now: datetime) -> bool:
    return grant.revoked_by is None and grant.calls_left != 0 and now < grant.expires_at


def answers(given: Approval, call: Approval) -> bool:
    """Whether `call` has the caller, the tool and the questions of the approval with the grant."""
    asked = {(ask.plugin_id, ask.policy_id) for ask in given.asks}
    return (
        _caller(given) == _caller(call)
        and all((ask.plugin_id, ask.policy_id) in asked for ask in call.asks)
        and not why_not_offered(call.asks)
        and terms.are_met(msgspec.structs.replace(given, votes=given.votes[-1:]), call.asks)
    )


def seal(policy: str, description: str, attrs: Mapping[str, Any]) -> str:
    """A digest of what an approval does not keep, and must still be held to.

    Its attrs are redacted, so two API keys look alike. And after a reload, a policy's name may be
    that of another: `rule 1` is whichever rule comes first.
    """
    return digest(None, {"policy": policy, "description": description, "attrs": attrs})


def fits(given: Sequence[str], call: Sequence[str]) -> bool:
    """By their seals. An approval from format 1 has none."""
    return not given or set(call) <= set(given)


def _caller(approval: Approval) -> object:
    attrs = msgspec.json.encode(approval.attrs, order="sorted")
    return approval.tool, approval.kind, approval.principal, attrs


def why_not_offered(asks: Sequence[Question]) -> str | None:
    for ask in asks:
        if ask.quorum > 1 or not ask.allow_remember:
            why = "needs a quorum" if ask.quorum > 1 else "forbids it"
            return f"{ask.plugin_id}/{ask.policy_id} {why}"
    return None
