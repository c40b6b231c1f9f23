"""`host.approvals`: the operator's side."""

import math
import time
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial

import anyio
from msgspec import Raw, Struct

from plugward.host._approvals import ledger
from plugward.host._base.clock import Clock
from plugward.host._base.paging import flatten
from plugward.host._base.values import Json, check_name, check_page
from plugward.host._model import layout
from plugward.host._model.approvals import Approval, Status, status_at
from plugward.host._model.records import RunStatus
from plugward.host._model.redaction import Redactor
from plugward.host._state import sessions
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.sdk import NotFoundError, StoreError, UsageError
from plugward.sdk.events import ApprovalResolved
from plugward.stores import Store

_RECHECK = 0.5  # seconds; an expiry sends no signal, and a signal can be lost
_MAX_REASON = 2000


class Approvals:
    def __init__(self, engine: Engine, clock: Clock, redactor: Redactor) -> None:
        self._engine, self._clock, self._redactor = engine, clock, redactor

    async def pending(
        self, *, session_key: str | None = None, after: str | None = None, limit: int | None = None
    ) -> list[Approval]:
        """The approvals that wait for an answer, oldest first, each with its whole call."""
        most = math.inf if limit is None else check_page(limit)
        found: list[Approval] = []
        now, engine = self._clock.now(), self._engine
        start = layout.PENDING + _cursor(after)
        async for page in engine.reader.pages(layout.PENDING, start):
            for key, record in page.items():
                approval = layout.decode(key, record.value, Approval)
                if now < approval.expires_at and session_key in (None, approval.session_key):
                    approval.repeats = await ledger.still_unreported(
                        engine.view(), approval.repeats
                    )
                    found.append(approval)
            if len(found) >= most:
                break
        return found[:limit]

    async def get(self, id: str) -> Approval | None:
        check_name(id, "the approval id")
        return await self._engine.run_quick(
            partial(_current, id=id, now=self._clock.now()),
            (layout.APPROVALS + id, layout.PENDING + id),
        )

    def stream(self, *, after: str | None = None) -> AsyncIterator[Approval]:
        """Every approval after an id, closed ones too, oldest first."""
        start = layout.APPROVALS + _cursor(after)
        pages = self._engine.reader.pages(layout.APPROVALS, start)

        async def fetch() -> list[Approval] | None:
            if (page := await anext(pages, None)) is None:
                return None
            draft, now = self._engine.view(), self._clock.now()
            for key, record in page.items():
                draft.saw(key, record)
            ids = (key.removeprefix(layout.APPROVALS) for key in page)
            return [approval for id in ids if (approval := await _current(draft, id, now))]

        return flatten(fetch)

    async def resolve(
        self, id: str, *, allow: bool, by: str, reason: str | None = None
    ) -> Approval:
        """Grant or refuse. The first answer stands; any later one raises `approval_closed`."""
        check_name(id, "the approval id")
        by = check_name(by, "the approver's name (`by`)")
        if not isinstance(allow, bool) or not isinstance(reason, str | None):
            raise UsageError("allow must be True or False, and reason a string or None")

        async def work(draft: Draft) -> Approval:
            now = self._clock.now()
            entry = await ledger.find(draft, id)
            if entry is None:
                raise _unknown(id)
            approval = entry.approval
            if (status := await _status(draft, entry, now)) != "pending":
                answered = f" (answered by {approval.by})" if approval.by else ""
                message = f"the approval {id} is already {status}{answered}"
                raise UsageError(message, code="approval_closed")
            approval.by, approval.resolved_at = by, now
            # Had it been opened while the clock was ahead, a grant would last until that time.
            lifetime = approval.expires_at - approval.requested_at
            approval.expires_at = min(approval.expires_at, now + lifetime)
            if reason:
                # The approver saw the call's secrets, and may have quoted one.
                whole = await draft.get(layout.PENDING + id, _Params)
                scrubber = self._redactor.scrubber([Json(whole.params)] if whole else [])
                approval.reason = scrubber.text(reason, _MAX_REASON)
            ledger.move_to(draft, entry, "granted" if allow else "refused")
            session = await sessions.find(draft, approval.session_key)
            if session is not None and id in session.pending:
                del session.pending[id]
                sessions.save(draft, approval.session_key, session, session.updated_at)
                sessions.note_activity(draft, approval.session_key, session, now)
            draft.events.append(
                ApprovalResolved(id, approval.session_key, approval.tool, allow, by)
            )
            return approval

        return await self._engine.write(work, (layout.APPROVALS + id,))

    async def settle(self, id: str, *, outcome: RunStatus, by: str) -> Approval:
        """Say what came of a used approval whose outcome is in doubt. No after-hook runs."""
        check_name(id, "the approval id")
        by = check_name(by, "the operator's name (`by`)")
        if outcome not in ("ok", "error", "not_run"):
            raise UsageError(f"outcome must be ok, error or not_run, not {outcome!r}")

        async def work(draft: Draft) -> Approval:
            if (entry := await ledger.find(draft, id)) is None:
                raise _unknown(id)
            approval = entry.approval
            if not approval.in_doubt:
                state = (
                    f"has the outcome {approval.outcome}" if approval.outcome else "was not used"
                )
                message = f"the approval {id} {state}, so there is nothing to settle"
                raise UsageError(message, code="nothing_to_settle")
            approval.outcome, approval.settled_by = outcome, by
            ledger.move_to(draft, entry, "used")
            return approval

        return await self._engine.write(work, (layout.APPROVALS + id,))

    async def wait(self, id: str, *, timeout: float | None = None) -> Approval:
        """Wait until the approval is answered, in any process, or expires, or is voided.

        After `timeout` seconds it is returned still pending. A short outage of the store does not
        end the wait. To use a grant, check the same call again.
        """
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise UsageError(f"timeout must be seconds, 0 or more, not {timeout!r}")
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        ask, seen = self._engine.reader.ask, None
        approval: Approval | None = None
        while True:
            try:
                with anyio.move_on_after(min(_RECHECK, max(0.001, give_up - time.monotonic()))):
                    seen = await ask(partial(_wait_for_signal, seen=seen))
                if (approval := await self.get(id)) is None:
                    raise _unknown(id)
            except StoreError as error:
                if approval is None or error.code not in ("busy", "store_unavailable"):
                    raise
                await anyio.sleep(_RECHECK)
            if approval.status != "pending" or time.monotonic() >= give_up:
                return approval


def _cursor(after: str | None) -> str:
    return "" if after is None else check_name(after, "after", blank=True)


async def _wait_for_signal(store: Store, seen: int | None) -> int:
    return await store.wait_for_signal(seen)


async def close_expired(engine: Engine, now: datetime) -> None:
    """Drop the raw params of approvals that nobody answered."""
    async for page in engine.reader.pages(layout.PENDING):
        expired = [
            key.removeprefix(layout.PENDING)
            for key, record in page.items()
            if now >= layout.decode(key, record.value, _Expiry).expires_at
        ]
        if expired:
            await engine.write(partial(ledger.close_expired, ids=expired, now=now), ())


class _Expiry(Struct):
    expires_at: datetime


class _Params(Struct):
    params: Raw


async def _current(draft: Draft, id: str, now: datetime) -> Approval | None:
    if (entry := await ledger.find(draft, id)) is None:
        return None
    approval = entry.approval
    approval.status = await _status(draft, entry, now)
    if approval.status == "pending":
        approval = await draft.get(layout.PENDING + id, Approval) or approval
    approval.repeats = await ledger.still_unreported(draft, approval.repeats)
    return approval


async def _status(draft: Draft, entry: ledger.Entry, now: datetime) -> Status:
    """A reset leaves a grant's entry alone, and voids it by changing the `session_id`."""
    if (status := status_at(entry.approval, now)) == "granted":
        session = await sessions.find(draft, entry.approval.session_key)
        if session is None or not entry.ticket.startswith(layout.ticket_root(session)):
            return "void"
    return status


def _unknown(id: str) -> NotFoundError:
    return NotFoundError(f"there is no approval {id!r}", code="unknown_approval")
