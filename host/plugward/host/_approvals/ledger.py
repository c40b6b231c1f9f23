"""Approvals in a draft: opening, answering, using and closing them.

Three records make one approval. Its *ticket* is found from the call and names the approval. Its
*entry* lasts, and holds no secrets. Its *pending* copy holds the whole call for the approver, and
is deleted when the approval stops waiting.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

import msgspec
from msgspec import Raw, Struct

from plugward.host._base.values import Json
from plugward.host._model import layout
from plugward.host._model.approvals import Approval, Question, Status, status_at
from plugward.host._model.layout import Session
from plugward.host._model.records import RunStatus
from plugward.host._model.redaction import Scrubber
from plugward.host._storage.draft import Draft

MAX_PENDING = 64
"""For each session."""


class Entry(Struct):
    approval: Approval
    ticket: str


async def find(draft: Draft, id: str) -> Entry | None:
    return await draft.get(layout.APPROVALS + id, Entry)


def open_approval(
    draft: Draft, scrubber: Scrubber, approval: Approval, params: Json, ticket: str
) -> None:
    """Store `approval` with `params`, which stay encoded."""
    asks = [
        Question(a.plugin_id, a.policy_id, scrubber.text(a.title), scrubber.text(a.description))
        for a in approval.asks
    ]
    kept = msgspec.structs.replace(approval, params=scrubber.value(params), asks=asks)
    whole = msgspec.structs.replace(approval, params=Raw(params.text))
    draft.put(layout.PENDING + approval.id, whole)
    draft.put(layout.APPROVALS + approval.id, Entry(kept, ticket))
    draft.put(ticket, approval.id)


def move_to(draft: Draft, entry: Entry, status: Status) -> None:
    if entry.approval.status == "pending":
        draft.delete(layout.PENDING + entry.approval.id)
        draft.signal = True
    entry.approval.status = status
    draft.put(layout.APPROVALS + entry.approval.id, entry)


async def void_pending(draft: Draft, session: Session) -> None:
    """For a reset or delete. Grants need no voiding: they are bound to the old `session_id`."""
    await draft.load(layout.APPROVALS + id for id in session.pending)
    for id in session.pending:
        if (entry := await find(draft, id)) and entry.approval.status == "pending":
            move_to(draft, entry, "void")
    session.pending, session.paused, session.asked = {}, [], False


async def close_expired(draft: Draft, ids: Collection[str], now: datetime) -> None:
    await draft.load(layout.APPROVALS + id for id in ids)
    for id in ids:
        if entry := await find(draft, id):
            expire(draft, entry, now)


def expire(draft: Draft, entry: Entry, now: datetime) -> None:
    """Write down an expiry that is due, which drops the raw params."""
    if entry.approval.status == "pending" and status_at(entry.approval, now) == "expired":
        move_to(draft, entry, "expired")


async def still_unreported(draft: Draft, id: str | None) -> str | None:
    """`id`, if that approval was used and its outcome is in doubt even now."""
    entry = await find(draft, id) if id else None
    return id if entry and entry.approval.in_doubt else None


async def note_outcome(draft: Draft, id: str, decision_id: str, status: RunStatus) -> None:
    entry = await find(draft, id)
    if entry and entry.approval.used_by == decision_id and entry.approval.outcome == "unknown":
        entry.approval.outcome = status
        move_to(draft, entry, "used")


async def forget(draft: Draft, keys: Iterable[str], now: datetime) -> None:
    """Prune the entries that can no longer matter.

    A ticket with a call id stays until its session ends, so that the call can never run again.
    """
    for key in keys:
        entry = await draft.get(key, Entry)
        if entry is None or now < entry.approval.expires_at or entry.approval.outcome == "unknown":
            continue
        draft.delete(key)
        draft.delete(layout.PENDING + entry.approval.id)
        if not entry.approval.call_id and await draft.get(entry.ticket, str) == entry.approval.id:
            # The next approval of this call must still warn of a run that was never reported.
            unused = entry.approval.status != "used"
            if unused and (earlier := await still_unreported(draft, entry.approval.repeats)):
                draft.put(entry.ticket, earlier)
            else:
                draft.delete(entry.ticket)
