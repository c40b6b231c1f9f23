"""Putting an approver's params in the place of the call's own, before any policy judges it."""

from collections.abc import Sequence

from msgspec.structs import replace

from plugward.host._approvals import ledger
from plugward.host._base.values import Json
from plugward.host._gate.chain import MAX_REASON, Applied, Judgement
from plugward.host._model import grants, layout
from plugward.host._model.decision import Ruling
from plugward.host._model.layout import Edit
from plugward.host._registry import Guard
from plugward.sdk import InvalidValueError


async def apply(judgement: Judgement, hooks: Sequence[Guard]) -> Ruling | None:
    """The hooks see the edit too, since one may deny it or force a value."""
    session, draft = judgement.family.session, judgement.family.draft
    ticket = layout.ticket_root(session) + await judgement.digest()
    if (id := await draft.get(ticket, str)) is None or id not in session.edits:
        return None
    await draft.load((layout.EDITS + id, layout.APPROVALS + id))
    edit, entry = await draft.get(layout.EDITS + id, Edit), await ledger.find(draft, id)
    if edit is None or entry is None or judgement.now >= edit.expires_at:
        return None
    by, given, shown = entry.approval.edited_by or "", Json(edit.given), Json(edit.shown)
    judgement.edit = Applied(id, by, ticket, judgement.params, given, shown)
    judgement.params = given
    try:
        judgement.params = await judgement.as_read(given)
    except InvalidValueError as error:
        scrubber = judgement.runtime.redactor.scrubber(judgement.json_values())
        return Ruling("deny", error.code, scrubber.text(str(error), MAX_REASON))
    return await judgement.rewrite(hooks)


async def is_as_shown(judgement: Judgement, edit: Applied) -> bool:
    """Not if a hook has changed what the approvers saw."""
    final = grants.digest(None, judgement.params.shared())
    if grants.digest(None, edit.shown.shared()) == final:
        return True
    return grants.digest(None, (await judgement.as_read(edit.shown)).shared()) == final


def drop(judgement: Judgement, edit: Applied) -> None:
    family = judgement.family
    family.draft.delete(layout.EDITS + edit.approval_id)
    family.session.edits.pop(edit.approval_id, None)
    family.save(judgement.now)


def explained(ruling: Ruling, edit: Applied) -> Ruling:
    """Or the model would take a denial for one of the params that it has sent."""
    if ruling.outcome != "deny":
        return ruling
    reason = f"{edit.by} edited the call, and the edit was denied: {ruling.reason}"
    return replace(ruling, reason=reason, approval_id=edit.approval_id)


def notice(judgement: Judgement, edit: Applied) -> str:
    old, new = edit.original.shared(), judgement.params.shared()
    changed = {
        k: v for k, v in new.items() if k not in old or layout.encode(v) != layout.encode(old[k])
    }
    scrubber = judgement.runtime.redactor.scrubber([edit.original, *judgement.json_values()])
    values = layout.encode(scrubber.value(Json(layout.encode(changed)))).decode()
    parts = [f"with {values}"] if changed else []
    parts += [f"without {', '.join(gone)}"] if (gone := [k for k in old if k not in new]) else []
    how = " and ".join(parts) or "as it was"
    return scrubber.text(
        f"{edit.by} edited this call before approving it. It ran {how}.", MAX_REASON
    )
