"""The gate's use of approvals, for a call that no policy denied."""

from datetime import timedelta

from plugward.host._approvals import ledger
from plugward.host._gate.chain import Judgement
from plugward.host._model import approvals, layout
from plugward.host._model.approvals import Approval, next_move, status_at
from plugward.host._model.decision import ALLOW, Ruling
from plugward.sdk.events import ApprovalRequested


async def consult(judgement: Judgement, decision_id: str) -> Ruling:
    request, family, now = judgement.request, judgement.family, judgement.now
    draft = family.draft
    ticket = layout.ticket_root(family.session) + await judgement.digest()
    id = await draft.get(ticket, str)
    entry = await ledger.find(draft, id) if id else None
    if id and entry is None and request.call_id:
        reason = "the approval for this call closed long ago; make a new call"
        return Ruling("deny", "approval_expired", reason, approval_id=id)

    if entry:
        ledger.expire(draft, entry, now)
    approval = entry.approval if entry else None
    move = next_move(approval, judgement.asks, has_call_id=bool(request.call_id), now=now)
    if move == "open":
        return await _open(judgement, decision_id, ticket, entry)
    if move == "allow" and entry and entry.approval.status == "pending":
        ledger.move_to(draft, entry, "void")  # nothing asks any more, so the call runs without it
        family.session.pending.pop(entry.approval.id, None)
        family.save(now)
    if move == "allow" or entry is None:
        return ALLOW
    if move == "wait":
        return approvals.waiting_for(entry.approval.asks, entry.approval.id)
    if move == "deny":
        return approvals.denied_by(entry.approval)
    entry.approval.used_by, entry.approval.outcome = decision_id, "unknown"
    ledger.move_to(draft, entry, "used")
    return approvals.allowed_by(entry.approval)


async def _open(
    judgement: Judgement, decision_id: str, ticket: str, previous: ledger.Entry | None
) -> Ruling:
    request, family, now = judgement.request, judgement.family, judgement.now
    session, draft, runtime = family.session, family.draft, judgement.runtime
    replaced = previous.approval if previous else None
    waiting = {
        id: expiry
        for id, expiry in session.pending.items()
        if now < expiry and not (replaced and id == replaced.id)
    }
    if len(waiting) >= ledger.MAX_PENDING:
        reason = f"this session already has {len(waiting)} calls waiting for approval"
        asker = judgement.asks[0]
        return Ruling("deny", "too_many_approvals", reason, asker.plugin_id, asker.policy_id)
    if previous and previous.approval.status in ("pending", "granted"):
        expired = status_at(previous.approval, now) == "expired"
        ledger.move_to(draft, previous, "expired" if expired else "void")
    # The session is about to forget these, and a reset would no longer find their raw params.
    await ledger.close_expired(draft, session.pending.keys() - waiting.keys(), now)

    approval = Approval(
        id=runtime.clock.new_id(now),
        session_key=request.session_key,
        session_id=session.session_id,
        tool=request.tool,
        params={},
        call_id=request.call_id,
        principal=request.principal,
        kind=request.kind,
        asks=judgement.asks,
        requested_at=now,
        expires_at=now + timedelta(seconds=judgement.expires_in),
        decision_id=decision_id,
        repeats=_unreported(replaced) if replaced else None,
    )

    def store() -> None:
        scrubber = runtime.redactor.scrubber(judgement.json_values())
        approval.attrs = scrubber.attrs(request.attrs)
        ledger.open_approval(draft, scrubber, approval, judgement.params, ticket)

    await judgement.on_params(store)
    session.asked, session.pending = True, waiting | {approval.id: approval.expires_at}
    family.save(now)
    draft.events.append(ApprovalRequested(approval.id, request.session_key, request.tool))
    return approvals.waiting_for(approval.asks, approval.id)


def _unreported(previous: Approval) -> str | None:
    """The used approval of this call whose outcome is unknown, to warn the next approver of."""
    if previous.status == "used":
        return previous.id if previous.in_doubt else None
    return previous.repeats
