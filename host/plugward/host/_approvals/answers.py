"""One person's answer to an approval, in a draft: the vote, and any edit or standing grant."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Raw
from msgspec.structs import replace

from plugward.host._approvals import ledger
from plugward.host._base.values import Json
from plugward.host._model import grants, layout, terms
from plugward.host._model.approvals import Approval, Grant, Vote, denied_by, status_at
from plugward.host._model.grants import Remember
from plugward.host._model.layout import Edit, Expiring, Session
from plugward.host._model.records import DecisionRecord
from plugward.host._model.redaction import Redactor, Scrubber
from plugward.host._state import sessions
from plugward.host._storage.draft import Draft
from plugward.sdk import NotFoundError, UsageError
from plugward.sdk.events import ApprovalResolved

_MAX_REASON = 2000

Whole = dict[str, Raw]
"""The pending copy, with its fields left encoded."""


@dataclass
class Answer:
    vote: Vote
    params: Json | None
    remember: Remember | None
    revision: int | None


async def open_entry(draft: Draft, id: str, now: datetime) -> tuple[ledger.Entry, Whole]:
    if (entry := await ledger.find(draft, id)) is None:
        raise NotFoundError(f"there is no approval {id!r}", code="unknown_approval")
    if (status := await ledger.status_of(draft, entry, now)) != "pending":
        answered = f" (answered by {entry.approval.by})" if entry.approval.by else ""
        raise UsageError(f"the approval {id} is already {status}{answered}", code="approval_closed")
    fallback = {"params": Raw(layout.encode(entry.approval.params))}
    return entry, await draft.get(layout.PENDING + id, Whole) or fallback


async def give(draft: Draft, id: str, answer: Answer, redactor: Redactor, log_id: str) -> None:
    now = answer.vote.at
    entry, whole = await open_entry(draft, id, now)
    approval, shown = entry.approval, Json(whole["params"])
    if answer.vote.allow and answer.revision not in (None, approval.revision):
        message = f"{approval.edited_by} has edited the call; it is at revision {approval.revision}"
        raise UsageError(message, code="approval_edited")
    edit = answer.params if answer.params and _differ(answer.params, shown) else None
    # The approver saw the call's secrets, and may have quoted one.
    original = Json(whole["original_params"]) if approval.revision else shown
    scrubber = redactor.scrubber([original, shown, *filter(None, [edit])])
    vote = replace(
        answer.vote,
        reason=scrubber.text(answer.vote.reason, _MAX_REASON) if answer.vote.reason else None,
        revision=approval.revision + bool(edit),
        edited=bool(edit),
    )
    terms.check_vote(approval, vote)
    session = await sessions.require(draft, approval.session_key)
    approval.votes.append(vote)
    # Had it been opened while the clock was ahead, a grant would last until that time.
    approval.expires_at = min(
        approval.expires_at, now + (approval.expires_at - approval.requested_at)
    )
    if edit:
        whole |= _edit(draft, session, approval, edit, original, scrubber, now)
    if answer.remember:
        await _remember(draft, session, entry, answer.remember, edit or shown, now)
    if vote.allow and not terms.are_met(approval, approval.asks):
        draft.put(layout.PENDING + id, whole | {"votes": approval.votes})
        draft.put(layout.APPROVALS + id, entry)
    else:
        approval.by, approval.reason, approval.resolved_at = vote.by, vote.reason, now
        ledger.move_to(draft, entry, "granted" if vote.allow else "refused")
        session.pending.pop(id, None)
        call = approval.session_key, approval.tool
        draft.events.append(ApprovalResolved(id, *call, vote.allow, vote.by))
    if not vote.allow:
        session.edits.pop(id, None)
        draft.log.append((log_id, layout.encode(_refusal(approval, session, log_id, now))))
    sessions.save(draft, approval.session_key, session, session.updated_at)
    sessions.note_activity(draft, approval.session_key, session, now)


def _differ(one: Json, other: Json) -> bool:
    return grants.digest(None, one.shared()) != grants.digest(None, other.shared())


def _edit(
    draft: Draft,
    session: Session,
    approval: Approval,
    params: Json,
    original: Json,
    scrubber: Scrubber,
    now: datetime,
) -> Whole:
    """Returns what changes in the pending copy."""
    vote, edited = approval.votes[-1], Raw(params.text)
    approval.revision, approval.edited_by = vote.revision, vote.by
    approval.params, approval.original_params = scrubber.value(params), scrubber.value(original)
    ledger.keep_edit(draft, session, approval.id, Edit(approval.expires_at, edited, edited), now)
    about = {"revision": vote.revision, "edited_by": vote.by}
    encoded = {name: Raw(layout.encode(value)) for name, value in about.items()}
    return encoded | {"params": edited, "original_params": Raw(original.text)}


async def _remember(
    draft: Draft,
    session: Session,
    entry: ledger.Entry,
    remember: Remember,
    params: Json,
    now: datetime,
) -> None:
    approval = entry.approval
    grants.check(remember, approval.asks, params.shared())
    if not grants.answers(approval, approval):
        message = "there can be no standing grant: its questions need more than one person"
        raise UsageError(message, code="grant_not_allowed")
    if len(live := ledger.unexpired(session.grants, now)) >= grants.MAX_GRANTS:
        message = f"a session is limited to {grants.MAX_GRANTS} standing grants; revoke one"
        raise UsageError(message, code="over_limit")
    approval.grant = grant = Grant(
        id=approval.id,
        session_key=approval.session_key,
        tool=approval.tool,
        by=approval.votes[-1].by,
        covers=grants.describe(remember, approval, params.shared()),
        same=None if remember.same is None else list(remember.same),
        digest=grants.digest(remember.same, params.shared()),
        calls_left=remember.calls,
        expires_at=now + timedelta(seconds=remember.seconds),
    )
    session.grants = live | {grant.id: grant.expires_at}
    draft.put(layout.GRANTS + grant.id, Expiring(grant.expires_at))
    await _release_others(draft, session, entry, grant, now)


async def _release_others(
    draft: Draft, session: Session, given: ledger.Entry, grant: Grant, now: datetime
) -> None:
    """Calls that already wait are not asked about either. Their waiters wake, and check again."""
    others, room = [id for id in session.pending if id != grant.id], grant.calls_left
    await draft.load(prefix + id for id in others for prefix in (layout.APPROVALS, layout.PENDING))
    for id in others:
        entry = await ledger.find(draft, id)
        if room == 0 or entry is None or status_at(entry.approval, now) != "pending":
            continue
        if entry.approval.revision or not grants.answers(given.approval, entry.approval):
            continue
        if not grants.fits(given.seals, entry.seals):
            continue
        whole = await draft.get(layout.PENDING + id, Whole)
        if whole and grants.digest(grant.same, layout.plain(whole["params"])) == grant.digest:
            ledger.move_to(draft, entry, "void")
            del session.pending[id]
            room = room and room - 1


def _refusal(approval: Approval, session: Session, id: str, now: datetime) -> DecisionRecord:
    ruling = denied_by(approval)
    return DecisionRecord(
        id=id,
        at=now,
        outcome="deny",
        is_answer=True,
        fingerprint="",
        session_key=approval.session_key,
        session_id=approval.session_id,
        session_uid=session.uid,
        parent=session.parent,
        tool=approval.tool,
        kind=approval.kind,
        params=approval.params,
        original_params=approval.original_params,
        editor=approval.edited_by,
        call_id=approval.call_id,
        principal=approval.principal,
        attrs=approval.attrs,
        code=ruling.code,
        reason=ruling.reason,
        plugin_id=ruling.plugin_id,
        policy_id=ruling.policy_id,
        approval_id=approval.id,
        approver=approval.by,
    )
