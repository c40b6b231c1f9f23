"""The gate's use of approvals, for a call that no policy denied."""

from datetime import timedelta

from msgspec import Raw
from msgspec.structs import replace

from plugward.host._approvals import ledger
from plugward.host._gate import edits
from plugward.host._gate.chain import Applied, Judgement
from plugward.host._model import approvals, grants, layout, terms
from plugward.host._model.approvals import Approval, Move, next_move, status_at
from plugward.host._model.decision import ALLOW, Ruling
from plugward.host._model.layout import Edit
from plugward.sdk.events import ApprovalRequested


async def consult(judgement: Judgement, decision_id: str) -> Ruling:
    request, family, now = judgement.request, judgement.family, judgement.now
    draft, edit = family.draft, judgement.edit
    ticket = edit.ticket if edit else layout.ticket_root(family.session) + await judgement.digest()
    id = await draft.get(ticket, str)
    entry = await ledger.find(draft, id) if id else None
    if id and entry is None and request.call_id:
        reason = "the approval for this call closed long ago; make a new call"
        return Ruling("deny", "approval_expired", reason, approval_id=id)
    if edit and entry and entry.approval.status == "used":  # it is kept only for a paused call
        return approvals.denied_by(entry.approval)
    if edit and (strict := terms.forbids_edits(judgement.asks)):
        return Ruling("deny", "edit_not_allowed", f"{strict} allows no edits")

    if entry:
        ledger.expire(draft, entry, now)
    if entry and entry.approval.revision and entry.approval.status in ("pending", "granted"):
        await _hold_to_the_edit(judgement, entry)
    move = await _move(judgement, entry, edit)
    may_stand = move in ("open", "wait") and family.session.grants and not edit
    standing = await _spend_grant(judgement, decision_id) if may_stand else None
    if (standing or move == "allow") and entry and entry.approval.status == "pending":
        ledger.move_to(draft, entry, "void")  # the call runs without it
        family.session.pending.pop(entry.approval.id, None)
        family.save(now)
    if standing:
        return standing
    if move == "open":
        return await _open(judgement, decision_id, ticket, entry)
    if move == "allow" or entry is None:
        return ALLOW
    if move == "wait":
        return approvals.waiting_for(entry.approval.asks, entry.approval.id)
    if move == "deny":
        return approvals.denied_by(entry.approval)
    entry.approval.used_by, entry.approval.outcome = decision_id, "unknown"
    ledger.move_to(draft, entry, "used")
    if edit:
        edits.drop(judgement, edit)
    return approvals.allowed_by(entry.approval)


async def _hold_to_the_edit(judgement: Judgement, entry: ledger.Entry) -> None:
    """People agreed to the edit as they saw it, and to nothing else."""
    approval = entry.approval
    if judgement.edit is None:  # a worker whose clock is ahead has tidied it away
        ledger.move_to(judgement.family.draft, entry, "expired")
    elif not judgement.asks and not await edits.is_as_shown(judgement, judgement.edit):
        judgement.asks = approval.asks
        judgement.expires_in = (approval.expires_at - approval.requested_at).total_seconds()


async def _move(judgement: Judgement, entry: ledger.Entry | None, edit: Applied | None) -> Move:
    asks, has_call_id = judgement.asks, bool(judgement.request.call_id)
    approval = entry.approval if entry else None
    holds = entry is None or (
        terms.hold(entry.approval, asks) and grants.fits(entry.seals, judgement.seals())
    )
    if edit and asks:
        holds = holds and await edits.is_as_shown(judgement, edit)
    elif edit and approval and approval.status == "pending":
        return "wait"  # though no policy minds the edit, one person has not the say over it
    return next_move(approval, asks, has_call_id=has_call_id, now=judgement.now, holds=holds)


async def _spend_grant(judgement: Judgement, decision_id: str) -> Ruling | None:
    family, now = judgement.family, judgement.now
    draft, ids = family.draft, list(ledger.unexpired(family.session.grants, now))
    await draft.load(layout.APPROVALS + id for id in ids)
    call, seals = _approval_for(judgement, decision_id, ""), judgement.seals()
    attrs = judgement.runtime.redactor.scrubber([judgement.request.attrs]).attrs(
        judgement.request.attrs
    )
    call.attrs = layout.plain(Raw(layout.encode(attrs)))
    for id in ids:
        entry = await ledger.find(draft, id)
        if (
            entry is None
            or (grant := entry.approval.grant) is None
            or not grants.is_live(grant, now)
        ):
            continue
        if not (grants.answers(entry.approval, call) and grants.fits(entry.seals, seals)):
            continue
        if grants.digest(grant.same, judgement.params.shared()) != grant.digest:
            continue
        grant.calls_left = grant.calls_left and grant.calls_left - 1
        draft.put(layout.APPROVALS + id, entry)  # also if unchanged, so as to race with a revoke
        if grant.calls_left == 0:
            draft.delete(layout.GRANTS + id)
            del family.session.grants[id]
            family.save(now)
        ruling = approvals.allowed_by(entry.approval)
        return replace(ruling, approval_id=None, grant_id=id, approver=grant.by)
    return None


def _approval_for(judgement: Judgement, decision_id: str, id: str) -> Approval:
    """Without its params and attrs, which may hold secrets."""
    request, now = judgement.request, judgement.now
    return Approval(
        id=id,
        session_key=request.session_key,
        session_id=judgement.family.session.session_id,
        tool=request.tool,
        params={},
        call_id=request.call_id,
        principal=request.principal,
        kind=request.kind,
        asks=judgement.asks,
        requested_at=now,
        expires_at=now + timedelta(seconds=judgement.expires_in),
        decision_id=decision_id,
    )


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

    approval = _approval_for(judgement, decision_id, runtime.clock.new_id(now))
    approval.repeats = _unreported(replaced) if replaced else None
    if edit := judgement.edit:  # it is asked about afresh, and the original still cannot run
        approval.revision, approval.edited_by = 1, edit.by
        kept = Edit(approval.expires_at, Raw(edit.given.text), Raw(judgement.params.text))
        session.edits.pop(edit.approval_id, None)
        ledger.keep_edit(draft, session, approval.id, kept, now)

    seals = judgement.seals() or (previous.seals if previous else [])

    def store() -> None:
        original = edit.original if edit else None
        scrubber = runtime.redactor.scrubber([*judgement.json_values(), *filter(None, [original])])
        approval.attrs = scrubber.attrs(request.attrs)
        entry = ledger.Entry(approval, ticket, seals)
        ledger.open_approval(draft, scrubber, entry, judgement.params, original)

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
