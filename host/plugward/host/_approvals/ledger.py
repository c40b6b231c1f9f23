"""Approvals in a draft: opening, answering, using and closing them.

Three records make one approval. Its *ticket* is found from the call and names the approval. Its
*entry* lasts, and holds no secrets. Its *pending* copy holds the whole call for the approver, and
is deleted when the approval stops waiting. An edit, and a standing grant, each add one more.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

from msgspec import Raw, Struct
from msgspec.structs import replace

from plugward.host._base.values import Json
from plugward.host._model import layout
from plugward.host._model.approvals import Approval, Status, status_at
from plugward.host._model.layout import Edit, Session
from plugward.host._model.records import RunStatus
from plugward.host._model.redaction import Scrubber
from plugward.host._state import sessions
from plugward.host._storage.draft import Draft

MAX_PENDING = 64
"""For each session."""


class Entry(Struct, omit_defaults=True):
    approval: Approval
    ticket: str
    seals: list[str] = []
    """One for each question: see `grants.seal`."""


async def find(draft: Draft, id: str) -> Entry | None:
    return await draft.get(layout.APPROVALS + id, Entry)


def open_approval(
    draft: Draft,
    scrubber: Scrubber,
    entry: Entry,
    params: Json,
    original: Json | None,
) -> None:
    """Store the entry's approval with `params`, which stay encoded."""
    approval = entry.approval
    asks = [
        replace(a, title=scrubber.text(a.title), description=scrubber.text(a.description))
        for a in approval.asks
    ]
    kept = replace(approval, params=scrubber.value(params), asks=asks)
    whole = replace(approval, params=Raw(params.text))
    if original is not None:
        kept.original_params = scrubber.value(original)
        whole = replace(whole, original_params=Raw(original.text))
    draft.put(layout.PENDING + approval.id, whole)
    draft.put(layout.APPROVALS + approval.id, replace(entry, approval=kept))
    draft.put(entry.ticket, approval.id)


def move_to(draft: Draft, entry: Entry, status: Status) -> None:
    if entry.approval.status == "pending":
        draft.delete(layout.PENDING + entry.approval.id)
        draft.put(layout.ANSWERED, True)
        draft.signal = True
    if entry.approval.revision and status != "granted":
        draft.delete(layout.EDITS + entry.approval.id)
    entry.approval.status = status
    draft.put(layout.APPROVALS + entry.approval.id, entry)


async def void_pending(draft: Draft, session: Session) -> None:
    """For a reset or delete. One that is granted needs no voiding: see `status_of`."""
    await draft.load(layout.APPROVALS + id for id in session.pending)
    for id in session.pending:
        if (entry := await find(draft, id)) and entry.approval.status == "pending":
            move_to(draft, entry, "void")
    for id in session.edits:
        draft.delete(layout.EDITS + id)
    for id in session.grants:
        draft.delete(layout.GRANTS + id)
    session.pending, session.edits, session.grants = {}, {}, {}
    session.paused, session.asked = [], False


async def status_of(draft: Draft, entry: Entry, now: datetime) -> Status:
    """A reset leaves a grant's entry alone, and voids it by changing the `session_id`."""
    if (status := status_at(entry.approval, now)) == "granted":
        session = await sessions.find(draft, entry.approval.session_key)
        if session is None or not entry.ticket.startswith(layout.ticket_root(session)):
            return "void"
    return status


def keep_edit(draft: Draft, session: Session, id: str, edit: Edit, now: datetime) -> None:
    """The caller saves the session."""
    draft.put(layout.EDITS + id, edit)
    session.edits = unexpired(session.edits, now) | {id: edit.expires_at}


def unexpired(expiries: dict[str, datetime], now: datetime) -> dict[str, datetime]:
    return {id: expiry for id, expiry in expiries.items() if now < expiry}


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
        if entry.approval.grant and now < entry.approval.grant.expires_at:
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
