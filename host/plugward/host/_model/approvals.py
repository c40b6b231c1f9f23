"""What an approval is, and what it means for a call. No I/O."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from plugward.host._model.decision import Ruling
from plugward.host._model.records import DecisionOutcome
from plugward.sdk import ApprovalStatus, CallKind, Question

Status = ApprovalStatus
Move = Literal["allow", "open", "wait", "use", "deny"]


class Vote(Struct, frozen=True, kw_only=True):
    by: str
    allow: bool
    at: datetime
    roles: tuple[str, ...] = ()
    verified: bool = True
    """False if the name was only stated, by the holder of a shared token."""
    reason: str | None = None
    revision: int = 0
    """Of the params that it was given for. It counts only while that is the approval's."""
    edited: bool = False


class Grant(Struct, kw_only=True):
    """A standing grant. Its `id` is that of the approval with which it was given."""

    id: str
    session_key: str
    tool: str
    by: str
    covers: str
    """In words, as it was given."""
    same: list[str] | None
    """The params that must be unchanged. `None` is all of them."""
    digest: str
    calls_left: int | None
    expires_at: datetime
    revoked_by: str | None = None
    revoked_at: datetime | None = None


class Approval(Struct, kw_only=True):
    """A request to run one exact call, once."""

    id: str
    status: Status = "pending"
    session_key: str
    session_id: str
    tool: str
    params: dict[str, Any]
    """The final params. Whole while the approval is pending, and redacted and cut afterwards."""
    call_id: str | None = None
    principal: str | None = None
    attrs: dict[str, Any] = {}
    kind: CallKind = "tool"
    asks: list[Question]
    requested_at: datetime
    expires_at: datetime
    decision_id: str
    """The decision that opened it."""
    repeats: str | None = None
    """An earlier approval of this same call, which was used and whose outcome is unknown."""
    by: str | None = None
    reason: str | None = None
    resolved_at: datetime | None = None
    used_by: str | None = None
    """The decision that used it."""
    outcome: Literal["unknown", "ok", "error", "not_run", "cancelled"] | None = None
    """Once used: `unknown` until the call is reported."""
    settled_by: str | None = None
    """Who gave the outcome, if no report did."""
    votes: list[Vote] = []
    revision: int = 0
    """How many times it was edited. `params` are then the latest edit's."""
    original_params: dict[str, Any] | None = None
    edited_by: str | None = None
    grant: Grant | None = None

    @property
    def in_doubt(self) -> bool:
        """Whether it was used, and nobody knows if the tool had its effect."""
        return self.outcome in ("unknown", "cancelled")


def status_at(approval: Approval, now: datetime) -> Status:
    """The status, counting an expiry that nobody has written down yet."""
    if approval.status in ("pending", "granted") and now >= approval.expires_at:
        return "expired"
    return approval.status


def next_move(
    approval: Approval | None,
    asks: Sequence[Question],
    *,
    has_call_id: bool,
    now: datetime,
    holds: bool = True,
) -> Move:
    """Decide a call that no policy denied, given its latest approval and who asks now.

    Unless the approval `holds`, the same policies ask, but about other params or on other terms.
    """
    afresh: Move = "open" if asks else "allow"
    if approval is None:
        return afresh
    asked_then = {(ask.plugin_id, ask.policy_id) for ask in approval.asks}
    covered = holds and all((ask.plugin_id, ask.policy_id) in asked_then for ask in asks)
    match status_at(approval, now):
        case "pending" if asks and covered:
            return "wait"
        case "granted" if covered:
            return "use"
        case "refused" if has_call_id or now < approval.expires_at:
            return "deny"
        case "used" | "expired" if has_call_id:
            # Even if nothing asks now: the call's own effects may have silenced the policy.
            return "deny"
        case _:
            return afresh


def waiting_for(asks: Sequence[Question], approval_id: str | None) -> Ruling:
    reason = "waiting for approval: " + "; ".join(ask.title for ask in asks)
    asker = asks[0]
    return Ruling(
        "pending", "approval_required", reason, asker.plugin_id, asker.policy_id, approval_id
    )


def allowed_by(approval: Approval) -> Ruling:
    return _about(approval, "allow")


def denied_by(approval: Approval) -> Ruling:
    if approval.status == "refused":
        why = f": {approval.reason}" if approval.reason else ""
        return _about(approval, "deny", "approval_refused", f"refused by {approval.by}{why}")
    if approval.status == "used":
        unknown = " and its outcome is unknown" if approval.in_doubt else ""
        reason = f"the approval for this call was already used{unknown}"
        return _about(approval, "deny", "approval_used", reason)
    return _about(approval, "deny", "approval_expired", "the approval for this call expired")


def _about(
    approval: Approval, outcome: DecisionOutcome, code: str | None = None, reason: str | None = None
) -> Ruling:
    asker, by = approval.asks[0], approval.by
    if outcome == "allow" and approval.votes:
        by = ", ".join(vote.by for vote in approval.votes if vote.revision == approval.revision)
    return Ruling(outcome, code, reason, asker.plugin_id, asker.policy_id, approval.id, by)
