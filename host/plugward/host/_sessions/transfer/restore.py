"""Restoring a session from a copy, again and again, without undoing what happened here since.

A receipt remembers each part as it was last restored. A part that still matches its receipt follows
the copy, and any other part stays.
"""

from typing import Any, Literal

from msgspec import Struct

from plugward.host._approvals import ledger
from plugward.host._model import layout
from plugward.host._model.layout import Session, Value
from plugward.host._sessions import injections
from plugward.host._sessions.injections import Injection
from plugward.host._sessions.transfer import copies
from plugward.host._sessions.transfer.copies import Part, SessionCopy, State
from plugward.host._state import sessions, slots
from plugward.host._state.family import MAX_ANCESTORS
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.sdk import InvalidValueError, UsageError
from plugward.sdk.events import SessionCreated, SessionReset

_SESSION_ID = ("session_id",)
_NEVER_RESTORED = "?"


class Restored(Struct, frozen=True):
    """`deleted`, `reset` and `taken` mean that nothing was restored: here, the key is now gone or
    names another conversation."""

    outcome: Literal["created", "updated", "unchanged", "deleted", "reset", "taken"]
    kept: list[str] = []
    """The parts that differ from the copy, and were left as they are."""


class Receipt(Struct):
    """It outlives its session, so that a later import does not undo a delete."""

    uid: str
    parts: list[tuple[Part, str]]


async def dump(engine: Engine, key: str) -> SessionCopy:
    async def work(draft: Draft) -> SessionCopy:
        session = await sessions.require(draft, key, None)
        queue = await draft.get(layout.INJECTIONS + key, list[Injection]) or []
        notes = await draft.get(layout.source_root(session), str)
        return copies.copy_of(key, session, queue, notes or "")

    return await engine.run_quick(work, (sessions.store_key(key), layout.INJECTIONS + key))


async def restore(
    keeper: Keeper, given: SessionCopy, restore_deleted: bool, dry_run: bool
) -> Restored:
    copy, problems = given.checked()
    if problems:
        raise InvalidValueError(problems[0])
    key = copy.key

    async def work(draft: Draft) -> Restored:
        draft.author = "an import"
        session = await sessions.find(draft, key, None)
        receipt = await draft.get(layout.RECEIPTS + key, Receipt)
        if await draft.get(erased := layout.ERASED + layout.digest(key), bool):
            if not restore_deleted:
                return Restored("deleted")
            draft.delete(erased)
        if receipt is not None and (session is None or session.uid != receipt.uid):
            if not restore_deleted:
                return Restored("deleted")
            receipt = None
        base = None if receipt is None else dict(receipt.parts)
        if created := session is None:
            session = sessions.new(keeper.clock, keeper.clock.now(), copy.session_id)
            session.updated_at = copy.updated_at
            base = copies.digests(copies.parts(copies.copy_of(key, session, [])))
            draft.events.append(SessionCreated(key, session.session_id))
        assert session is not None
        merge = _Merge(keeper, draft, key, session, created=created, dry_run=dry_run)
        restored = await merge.run(copy, base)
        if dry_run:
            draft.writes.clear()
        return restored

    records = (
        sessions.store_key(key),
        layout.INJECTIONS + key,
        layout.RECEIPTS + key,
        layout.ERASED + layout.digest(key),
    )
    return await keeper.engine.run_quick(work, records)


class _Merge:
    def __init__(
        self,
        keeper: Keeper,
        draft: Draft,
        key: str,
        session: Session,
        *,
        created: bool,
        dry_run: bool,
    ) -> None:
        self.shared = [("state", *name) for name in keeper.shared_state(session)]
        self.now = keeper.clock.now()
        self.draft, self.key, self.session = draft, key, session
        self.created, self.dry_run = created, dry_run
        self.queue: list[Injection] = []
        self.parent_would_hide_state = False
        """Whether a parent would hide state that was written here, such as a spent budget."""

    async def run(self, copy: SessionCopy, base: dict[Part, str] | None) -> Restored:
        draft, key, session = self.draft, self.key, self.session
        queue = await draft.get(layout.INJECTIONS + key, list[Injection]) or []
        self.queue, wanted = list(queue), copies.parts(copy)
        ours = copies.digests(copies.parts(copies.copy_of(key, session, queue)))
        theirs = copies.digests(wanted)
        if ours[_SESSION_ID] not in (theirs[_SESSION_ID], (base or {}).get(_SESSION_ID)):
            return Restored("taken" if base is None else "reset")
        if base is None:
            base = dict.fromkeys(ours | theirs, _NEVER_RESTORED)

        self.parent_would_hide_state = any(
            ours[p] not in (base.get(p), theirs.get(p)) for p in self.shared
        )
        self.parent_would_hide_state |= bool(sessions.scope_owners(session))
        changed, kept, settled = self.created, [], {}
        # What the copy has dropped goes first, to free its slots and its places in the queue.
        for part in [*(part for part in base | ours if part not in theirs), *theirs]:
            digest = theirs.get(part)
            if ours.get(part) != digest:
                if ours.get(part) == base.get(part) and await self.take(part, wanted):
                    changed = True
                else:
                    if digest is not None or part in base:
                        kept.append(f"{part[0]} {'/'.join(part[1:])}".strip())
                    digest = base.get(part)
            if digest is not None:
                settled[part] = digest

        if changed := changed or copy.updated_at > session.updated_at:
            sessions.save(draft, key, session, max(session.updated_at, copy.updated_at))
            sessions.note_activity(draft, key, session, self.now)
        if self.queue != queue:
            self.queue.sort(key=lambda injection: injection.created_at)
            await self.store(layout.INJECTIONS + key, self.queue, list[Injection])
        receipt = Receipt(session.uid, sorted(settled.items()))
        await self.store(layout.RECEIPTS + key, receipt, Receipt)
        await self.store(layout.source_root(session), copy.notes, str)
        return Restored("created" if self.created else "updated" if changed else "unchanged", kept)

    async def store(self, record: str, value: object, type: Any) -> None:
        """Write only a difference, so that a second run commits nothing."""
        if await self.draft.get(record, type) == (value or None):
            return
        if value:
            self.draft.put(record, value)
        else:
            self.draft.delete(record)

    async def take(self, part: Part, wanted: dict[Part, Any]) -> bool:
        """Make one part as the copy has it, if the host's own rules allow."""
        session, value = self.session, wanted.get(part)
        match part:
            case ("session_id",):
                await ledger.void_pending(self.draft, session)
                self.draft.events.append(SessionReset(self.key, wanted[part], session.session_id))
                session.session_id = wanted[part]
            case ("kind",):
                session.kind = wanted[part]
            case ("parent",):
                return await self.link(value)
            case ("field", name) if part in wanted:
                session.fields[name] = copies.raw(value)
            case ("field", name):
                del session.fields[name]
            case ("state", owner, namespace):
                self.put_state(owner, namespace, value or State([], None, []))
            case _:
                return self.enqueue(part, value)
        return True

    def put_state(self, owner: str, namespace: str, state: State) -> None:
        session = self.session
        value = Value(state.value[0], copies.raw(state.value[1])) if state.value else None
        sessions.set_value(self.draft, session, owner, namespace, value)
        slots.withdraw(session, owner, namespace)
        if state.slot_key and all(claim[2] != state.slot_key for claim in slots.claims(session)):
            shown = copies.raw(state.slot[0]) if state.slot else None
            slots.publish(session, owner, namespace, state.slot_key, shown)

    def enqueue(self, part: Part, injection: Injection | None) -> bool:
        others = [queued for queued in self.queue if copies.injection_part(queued) != part]
        if injection is not None:
            try:
                injections.check_room(others, injection.plugin_id, self.key)
            except UsageError:
                return False
            others.append(injection)
        self.queue = others
        return True

    async def link(self, parent: str | None) -> bool:
        """A parent is set once, and only if its whole line exists: a missing root would deny."""
        if parent is None or self.session.parent is not None or self.parent_would_hide_state:
            return False
        ancestor: str | None = parent
        for _ in range(MAX_ANCESTORS):
            if ancestor is None or ancestor == self.key:
                break
            if (found := await sessions.find(self.draft, ancestor)) is None:
                return self.dry_run  # a real run may have restored it by now
            ancestor = found.parent
        if ancestor is not None:
            return False
        sessions.set_parent(self.draft, self.key, self.session, parent)
        return True
