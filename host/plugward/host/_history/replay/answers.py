"""What the approvers would have said, going by what they did say. No I/O."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from plugward.host._gate.consent import EXPIRED, waiting_for
from plugward.host._model.approvals import Question
from plugward.host._model.decision import ALLOW, Ruling
from plugward.host._model.records import DecisionRecord


class Held(Struct):
    """What the replay made of a call that was pending in the record."""

    expires_at: datetime | None = None
    """Set if the replay asked too. If it did not, the call ran at once."""


def is_retry(record: DecisionRecord, held: Held | None) -> bool:
    """Whether the agent was only asking again about a call that, in the replay, has already run."""
    return held is not None and held.expires_at is None and record.code != "approval_used"


def follow(
    record: DecisionRecord, asks: Sequence[Question], held: Held | None, *, same_params: bool
) -> Ruling:
    """Decide a call that no policy denied. A question that nobody was asked stays open."""
    expires_at = held.expires_at if held else None
    closed = record.approval_id is not None and record.outcome == "deny"
    # A refused or used approval denies even when nothing asks any more, if it was ever opened.
    if same_params and closed and (asks or expires_at):
        return _as_recorded(record)
    if not asks:
        return ALLOW
    if record.code == "too_many_approvals":
        return _as_recorded(record)
    # By plugin and not by policy: moving a rule in its list does not make it a new question.
    answered = {
        step.plugin_id for step in record.steps if step.verdict == "ask" and not step.shadow
    }
    granted = record.approval_id is not None and record.outcome == "allow"
    if granted and same_params and all(ask.plugin_id in answered for ask in asks):
        if expires_at is None or record.at < expires_at:
            return ALLOW
        if record.call_id:
            return Ruling("deny", "approval_expired", EXPIRED, asks[0].plugin_id, asks[0].policy_id)
    return Ruling(
        "pending", "approval_required", waiting_for(asks), asks[0].plugin_id, asks[0].policy_id
    )


def _as_recorded(record: DecisionRecord) -> Ruling:
    return Ruling(record.outcome, record.code, record.reason, record.plugin_id, record.policy_id)
