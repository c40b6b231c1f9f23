"""A running call that had to stop because a call inside it waits for an approval.

Frameworks resume such a call by making it again. Judged afresh, it would be charged twice, or be
denied because its own approval is used. So its decision is kept in the session, for one resume.
"""

from datetime import timedelta

import msgspec
from msgspec import Raw

from plugward.host._approvals import ledger
from plugward.host._gate import edits
from plugward.host._gate.chain import Judgement
from plugward.host._gate.request import Request
from plugward.host._model import layout, terms
from plugward.host._model.approvals import status_at, waiting_for
from plugward.host._model.decision import Decision, Ruling
from plugward.host._model.grants import fits
from plugward.host._model.layout import Edit, Pause
from plugward.host._state import sessions
from plugward.host._state.family import Family
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.host._storage.log import logged_as
from plugward.host._storage.reader import Reader
from plugward.sdk import NotFoundError

MAX_PAUSED = 64
"""For each session. Beyond it the oldest is forgotten, and judged afresh if it is resumed."""

_AFTER_EXPIRY = timedelta(days=1)  # a run is also resumed to learn that its approval has expired


async def suspend(keeper: Keeper, decision: Decision, approval_id: str | None) -> None:
    charged = await _charged_by(keeper.engine.reader, decision.id)
    request = Request.behind(decision)
    digest = request.digest(request.params)

    async def work(draft: Draft) -> None:
        now, family = keeper.clock.now(), await Family.find(keeper, draft, decision.session_key, ())
        awaited = await ledger.find(draft, approval_id) if approval_id else None
        if approval_id and awaited is None:
            raise NotFoundError(f"there is no approval {approval_id!r}", code="unknown_approval")
        if family is None or family.session.session_id != decision.session_id:
            return
        pause = Pause(
            call=digest,
            expires_at=(awaited.approval.expires_at if awaited else now) + _AFTER_EXPIRY,
            charged=charged,
            decision_id=decision.id,
            awaited=approval_id,
            approval_id=decision.approval_id,
            grant_id=decision.grant_id,
            plugin_id=decision.plugin_id,
            policy_id=decision.policy_id,
            root_session_id=decision.root_session_id,
            shadow_objections=decision.shadow_objections,
        )
        if decision.edited_by and decision.approval_id:  # the resume repeats the original call
            edit = Edit(pause.expires_at, Raw(request.params.text), Raw(request.params.text))
            ledger.keep_edit(draft, family.session, decision.approval_id, edit, now)
        others = [p for p in family.session.paused if p.decision_id != decision.id]
        family.session.paused = [p for p in (*others, pause) if now < p.expires_at][-MAX_PAUSED:]
        family.save(now)

    await keeper.engine.write(work, (sessions.store_key(decision.session_key),))


async def find(judgement: Judgement) -> Pause | None:
    """The pause that this call resumes, going by its params after the hooks."""
    digest, paused = await judgement.digest(), judgement.family.session.paused
    if edit := judgement.edit:  # another call may be paused with the very params of this edit
        paused = [p for p in paused if p.approval_id == edit.approval_id]
    return next((p for p in paused if p.call == digest and judgement.now < p.expires_at), None)


async def holds(judgement: Judgement, pause: Pause) -> bool:
    """Not after a settlement or a revoke, or if a policy now asks what nobody has answered."""
    draft, answered = judgement.family.draft, set()
    if await draft.get(layout.REPORTS + pause.decision_id, bool):  # it may have been refunded
        return False
    if id := pause.approval_id or pause.grant_id:
        entry = await ledger.find(draft, id)
        if entry is None or (pause.approval_id and entry.approval.outcome != "unknown"):
            return False
        approval = entry.approval
        if pause.grant_id and approval.grant and approval.grant.revoked_by is not None:
            return False
        if not (terms.hold(approval, judgement.asks) and fits(entry.seals, judgement.seals())):
            return False
        answered = {(ask.plugin_id, ask.policy_id) for ask in approval.asks}
    return all((ask.plugin_id, ask.policy_id) in answered for ask in judgement.asks)


async def still_waiting(judgement: Judgement, pause: Pause) -> Ruling | None:
    """Until someone answers, a resume would only repeat the tool's first half, for free."""
    entry = await ledger.find(judgement.family.draft, pause.awaited) if pause.awaited else None
    if entry is None or status_at(entry.approval, judgement.now) != "pending":
        return None
    return waiting_for(entry.approval.asks, entry.approval.id)


def drop(judgement: Judgement, pause: Pause) -> None:
    judgement.family.session.paused.remove(pause)
    judgement.family.save(judgement.now)
    if judgement.edit:
        edits.drop(judgement, judgement.edit)


def take_up(judgement: Judgement, pause: Pause, fresh: Decision) -> Decision:
    """Use the pause up, and give back the decision that it kept."""
    drop(judgement, pause)
    return msgspec.structs.replace(
        fresh,
        id=pause.decision_id,
        approval_id=pause.approval_id,
        grant_id=pause.grant_id,
        plugin_id=pause.plugin_id,
        policy_id=pause.policy_id,
        root_session_id=pause.root_session_id,
        shadow_objections=pause.shadow_objections,
    )


async def _charged_by(reader: Reader, decision_id: str) -> list[str]:
    """The policies whose effects committed. A record that has effects is never only buffered."""
    records = await logged_as(reader, decision_id)
    steps = (step for record in records for step in record.steps)
    return sorted({f"{s.plugin_id}/{s.id}" for s in steps if s.effects and not s.shadow})
