"""`host.approvals`: the operator's side."""

import math
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

import anyio

from plugward.host._approvals import answers, ledger
from plugward.host._approvals.watcher import PASSING, Watcher
from plugward.host._base.clock import Clock
from plugward.host._base.paging import flatten
from plugward.host._base.values import Json, check_name, check_page, freeze
from plugward.host._model import grants, layout
from plugward.host._model.approvals import Approval, Grant, Vote
from plugward.host._model.grants import Remember
from plugward.host._model.layout import Expiring
from plugward.host._model.records import RunStatus
from plugward.host._model.redaction import Redactor
from plugward.host._state import audit, sessions
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.sdk import NotFoundError, StoreError, UsageError

MAX_ROLES = 256

_OUTAGE_PAUSE = 0.5


class Approvals:
    def __init__(self, engine: Engine, clock: Clock, redactor: Redactor) -> None:
        self._engine, self._clock, self._redactor = engine, clock, redactor
        self._watcher = Watcher(engine, clock)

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
        self,
        id: str,
        *,
        allow: bool,
        by: str,
        roles: Iterable[str] = (),
        reason: str | None = None,
        params: Mapping[str, Any] | None = None,
        remember: Remember | None = None,
        revision: int | None = None,
        verified: bool = True,
    ) -> Approval:
        """Vote. The approval stays pending until its terms are met, and one refusal closes it.

        `params` replaces the call's, and voids earlier votes. `remember` adds a standing grant.
        Pass the `revision` that the approver was shown, so that nobody agrees to an edit unseen.
        `by` and `roles` are your word; without `verified` they cannot meet terms.
        """
        check_name(id, "the approval id")
        by = check_name(by, "the approver's name (`by`)")
        if not isinstance(allow, bool) or not isinstance(reason, str | None):
            raise UsageError("allow must be True or False, and reason a string or None")
        if not allow and (params is not None or remember is not None):
            raise UsageError("a refusal takes neither an edit nor a standing grant")
        held, edit = check_roles(roles), None if params is None else freeze(params)

        async def work(draft: Draft) -> Approval:
            now = self._clock.now()
            vote = Vote(by=by, allow=allow, at=now, roles=held, verified=verified, reason=reason)
            answer = answers.Answer(vote, edit, remember, revision)
            await answers.give(draft, id, answer, self._redactor, self._clock.new_id(now))
            approval = await _current(draft, id, now) or _raise_unknown(id)
            extras = ["edited"] * approval.votes[-1].edited + ["with a standing grant"] * bool(
                remember
            )
            self._audit(draft, "allow" if allow else "refuse", by, approval, *extras)
            return approval

        return await self._engine.write(work, (layout.APPROVALS + id, layout.PENDING + id))

    async def covers(
        self, id: str, remember: Remember, *, params: Mapping[str, Any] | None = None
    ) -> str:
        """In words, what that standing grant would cover. Raises if none can be given."""
        check_name(id, "the approval id")
        entry, whole = await answers.open_entry(self._engine.view(), id, self._clock.now())
        final = (Json(whole["params"]) if params is None else freeze(params)).shared()
        grants.check(remember, entry.approval.asks, final)
        return grants.describe(remember, entry.approval, final)

    async def grants(
        self, *, session_key: str | None = None, after: str | None = None, limit: int | None = None
    ) -> list[Grant]:
        """The standing grants that can still be spent, by id."""
        most = math.inf if limit is None else check_page(limit)
        found: list[Grant] = []
        start, now = layout.GRANTS + _cursor(after), self._clock.now()
        async for page in self._engine.reader.pages(layout.GRANTS, start):
            draft, ids = self._engine.view(), [key.removeprefix(layout.GRANTS) for key in page]
            await draft.load(layout.APPROVALS + id for id in ids)
            given = [entry.approval.grant for id in ids if (entry := await ledger.find(draft, id))]
            live = (grant for grant in given if grant and grants.is_live(grant, now))
            found += (grant for grant in live if session_key in (None, grant.session_key))
            if len(found) >= most:
                break
        return found[:limit]

    async def revoke(self, id: str, *, by: str) -> Grant:
        """End a standing grant. The approval with which it was given stays as it is."""
        check_name(id, "the grant's id")
        by = check_name(by, "the operator's name (`by`)")

        async def work(draft: Draft) -> Grant:
            entry, now = await ledger.find(draft, id), self._clock.now()
            grant = entry.approval.grant if entry else None
            is_marked = await draft.get(layout.GRANTS + id, Expiring) is not None
            if not (entry and grant and is_marked and grants.is_live(grant, now)):
                raise NotFoundError(f"there is no live standing grant {id!r}", code="unknown_grant")
            grant.revoked_by, grant.revoked_at = by, now
            draft.put(layout.APPROVALS + id, entry)
            draft.delete(layout.GRANTS + id)
            self._audit(draft, "revoke", by, entry.approval)
            session = await sessions.require(draft, grant.session_key)
            session.grants.pop(id, None)
            sessions.save(draft, grant.session_key, session, session.updated_at)
            return grant

        return await self._engine.write(work, (layout.APPROVALS + id, layout.GRANTS + id))

    async def settle(self, id: str, *, outcome: RunStatus, by: str) -> Approval:
        """Say what came of a used approval whose outcome is in doubt. No after-hook runs."""
        check_name(id, "the approval id")
        by = check_name(by, "the operator's name (`by`)")
        if outcome not in ("ok", "error", "not_run"):
            raise UsageError(f"outcome must be ok, error or not_run, not {outcome!r}")

        async def work(draft: Draft) -> Approval:
            if (entry := await ledger.find(draft, id)) is None:
                _raise_unknown(id)
            approval = entry.approval
            if not approval.in_doubt:
                state = (
                    f"has the outcome {approval.outcome}" if approval.outcome else "was not used"
                )
                message = f"the approval {id} {state}, so there is nothing to settle"
                raise UsageError(message, code="nothing_to_settle")
            approval.outcome, approval.settled_by = outcome, by
            ledger.move_to(draft, entry, "used")
            self._audit(draft, "settle", by, approval, outcome)
            return approval

        return await self._engine.write(work, (layout.APPROVALS + id,))

    def _audit(self, draft: Draft, act: str, by: str, approval: Approval, *notes: str) -> None:
        what, key = ", ".join([approval.tool, *notes]), approval.session_key
        audit.note(draft, self._clock, act, by, what, session_key=key, approval_id=approval.id)

    async def wait(self, id: str, *, timeout: float | None = None) -> Approval:
        """Wait until the approval is answered, in any process, or expires, or is voided.

        After `timeout` seconds it is returned still pending. A short outage of the store does not
        end the wait. To use a grant, check the same call again.
        """
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise UsageError(f"timeout must be seconds, 0 or more, not {timeout!r}")
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        approval: Approval | None = None
        while True:
            with self._watcher.watching(check_name(id, "the approval id")) as waiter:
                try:
                    approval = await self.get(id) or _raise_unknown(id)
                except StoreError as error:
                    if approval is None or error.code not in PASSING:
                        raise
                    await anyio.sleep(_OUTAGE_PAUSE)
                    waiter.woken.set()
                if approval.status != "pending" or time.monotonic() >= give_up:
                    return approval
                waiter.expires_at = approval.expires_at
                with anyio.move_on_after(give_up - time.monotonic()):
                    await waiter.woken.wait()


def check_roles(roles: Iterable[str]) -> tuple[str, ...]:
    if isinstance(roles, str) or len(listed := list(roles)) > MAX_ROLES:
        raise UsageError(f"roles must be a list of up to {MAX_ROLES} names")
    return tuple(dict.fromkeys(check_name(role, "a role") for role in listed))


def _cursor(after: str | None) -> str:
    return "" if after is None else check_name(after, "after", blank=True)


async def close_expired(engine: Engine, now: datetime) -> None:
    """Drop the raw params of approvals that nobody answered or used, and old grants' marks."""
    for prefix in (layout.PENDING, layout.EDITS, layout.GRANTS):
        async for page in engine.reader.pages(prefix):
            expired = [
                k for k, v in page.items() if now >= layout.decode(k, v.value, Expiring).expires_at
            ]
            if prefix != layout.PENDING:
                await purge.delete(engine, expired)
            elif ids := [key.removeprefix(prefix) for key in expired]:
                await engine.write(partial(ledger.close_expired, ids=ids, now=now), ())


async def _current(draft: Draft, id: str, now: datetime) -> Approval | None:
    if (entry := await ledger.find(draft, id)) is None:
        return None
    approval = entry.approval
    approval.status = await ledger.status_of(draft, entry, now)
    if approval.status == "pending":
        approval = await draft.get(layout.PENDING + id, Approval) or approval
    approval.repeats = await ledger.still_unreported(draft, approval.repeats)
    return approval


def _raise_unknown(id: str) -> NoReturn:
    raise NotFoundError(f"there is no approval {id!r}", code="unknown_approval")
