"""What the approvers would have said, going by what they did say. No I/O.

The record shows how each call's approval stood. From that, this module builds the approval that the
other configuration would have had, and the gate's own rules then decide the call.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct

from plugward.host._model import grants, terms
from plugward.host._model.approvals import (
    Approval,
    Status,
    denied_by,
    next_move,
    waiting_for,
)
from plugward.host._model.decision import ALLOW, Ruling
from plugward.host._model.records import DecisionRecord
from plugward.sdk import Question

_NEVER = datetime.max.replace(tzinfo=UTC)
_STATUS_BY_CODE: dict[str | None, Status] = {
    None: "granted",
    "approval_required": "pending",
    "approval_refused": "refused",
    "approval_used": "used",
    "approval_expired": "expired",
}


class Held(Struct):
    """What the replay made of a call that was pending in the record."""

    expires_at: datetime | None = None
    """Set if the replay asked too. If it did not, the call ran at once."""
    asks: list[Question] = []


def is_retry(record: DecisionRecord, held: Held | None) -> bool:
    """Whether the agent was only asking again about a call that, in the replay, has already run."""
    return held is not None and held.expires_at is None and record.code != "approval_used"


def follow(
    record: DecisionRecord,
    asks: Sequence[Question],
    held: Held | None,
    real: Approval | None,
    *,
    same_params: bool,
) -> Ruling:
    """Decide a call that no policy denied. A question that nobody was asked stays open.

    `real` is the approval that allowed the call, with its votes, unless it was pruned.
    """
    if record.editor is not None and (strict := terms.forbids_edits(asks)):
        return Ruling("deny", "edit_not_allowed", f"{strict} allows no edits")
    if asks and record.code == "too_many_approvals":
        return as_recorded(record)
    approval = _approval(record, asks, held) if same_params else None
    holds = real is None or terms.hold(real, asks)
    holds = holds and not (record.grant_id and grants.why_not_offered(asks))
    move = next_move(approval, asks, has_call_id=bool(record.call_id), now=record.at, holds=holds)
    if move in ("open", "wait"):
        return waiting_for(asks, None)
    if move == "deny" and approval is not None:
        return as_recorded(record) if record.outcome == "deny" else denied_by(approval)
    return ALLOW


def _approval(
    record: DecisionRecord, asks: Sequence[Question], held: Held | None
) -> Approval | None:
    """`None` if the call had no approval, or if the replay never had a reason to open one."""
    opened_with = held.asks if held else []
    status = _STATUS_BY_CODE.get(record.code)
    if (
        (id := record.approval_id or record.grant_id) is None
        or status is None
        or not (asks or opened_with)
    ):
        return None
    # By plugin and not by policy: moving a rule in its list does not make it a new question.
    askers = {step.plugin_id for step in record.steps if step.verdict == "ask" and not step.shadow}
    answered = [ask for ask in (*asks, *opened_with) if ask.plugin_id in askers]
    if status == "granted" and not answered:
        return None
    return Approval(
        id=id,
        status=status,
        session_key=record.session_key,
        session_id=record.session_id or "",
        tool=record.tool,
        params={},
        asks=answered,
        requested_at=record.at,
        expires_at=(held and held.expires_at) or _NEVER,
        decision_id=record.id,
    )


def as_recorded(record: DecisionRecord) -> Ruling:
    said = record.code, record.reason, record.plugin_id, record.policy_id
    return Ruling(record.outcome, *said, fault=record.fault)
