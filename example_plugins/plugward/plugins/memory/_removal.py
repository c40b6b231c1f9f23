"""Rolling back an agent's backfill, and forgetting or erasing sessions.

Each can touch more records than one transaction may. So the intent goes into the head first, and
from then on readers see the records as gone. Sweeps then delete a page at a time, each page in one
transaction with the sweep's position.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from anyio.lowlevel import checkpoint
from msgspec import structs

from plugward.plugins.memory._records import (
    Cursor,
    Entry,
    Ledger,
    Passage,
    Recall,
    Removal,
    Step,
    Tombstone,
)
from plugward.plugins.memory._scan import read_page
from plugward.plugins.memory._spool import just_before
from plugward.plugins.memory._staging import head_in
from plugward.plugins.memory._text import digest
from plugward.sdk import KeyedState, NotFoundError, StoreError, Transaction

_SWEPT = "swept"
_PAGE = 250
_JOURNAL_PAGE = 2  # of up to 240 steps each


async def begin(ledger: Ledger, session_key: str | None = None) -> None:
    """Record the intent to forget a session or, without one, to roll back."""
    tombstones = {} if session_key is None else {session_key: await _tombstone(ledger, session_key)}
    await _begin(ledger, tombstones, erasing=False)


async def begin_erasure(ledger: Ledger, session_keys: list[str]) -> None:
    """Like forgetting, but it leaves nothing that names the sessions.

    Nor does it keep any message from a later backfill. The erased transcripts are gone, so whatever
    is found under one of these keys is somebody else's.
    """
    blank = Tombstone(at=datetime.min.replace(tzinfo=UTC), serial=0)
    earlier = ledger.records.tombstones.get
    tombstones = {key: await earlier(ledger.key(digest(key))) or blank for key in session_keys}
    await _begin(ledger, tombstones, erasing=True)


async def _begin(ledger: Ledger, tombstones: dict[str, Tombstone], *, erasing: bool) -> None:
    records = ledger.records

    async def work(tx: Transaction) -> None:
        head = await head_in(tx, ledger)
        if head.removal is not None:
            raise StoreError("another removal is under way; run this again", code="busy")
        head.removals += 1
        head.removal = Removal(
            session_key=next(iter(tombstones), None),
            erased=list(tombstones) if erasing else [],
            sweep=records.passages.namespace,
            complete_coverage=bool(await tx.get(records.baselines, ledger.root)),
        )
        await tx.set(records.heads, ledger.root, head)
        for session_key, tombstone in tombstones.items():
            key = ledger.key(digest(session_key))
            await tx.set(records.tombstones, key, structs.replace(tombstone, serial=head.serial))

    await ledger.api.transaction(work)


async def _tombstone(ledger: Ledger, session_key: str) -> Tombstone:
    records, now = ledger.records, ledger.api.now()
    if session := await ledger.api.transcripts.session(session_key):
        cursor = await records.cursors.get(ledger.key(session.transcript_id))
        seq = cursor.seq if cursor else 0
        while messages := await read_page(ledger, session, seq):
            seq = messages[-1].seq
        return Tombstone(
            at=now,
            serial=0,
            session_id=session.session_id,
            transcript=session.transcript_id,
            seq=seq,
        )
    # The session is deleted, but its memory may have outlived it.
    if earlier := await records.tombstones.get(ledger.key(digest(session_key))):
        return structs.replace(earlier, at=now)
    async for _, cursor in records.cursors.items(ledger.root):
        if cursor.session_key == session_key:
            return Tombstone(at=now, serial=0)
    raise NotFoundError(
        f"there is no session {session_key!r}, and no memory of one", code="unknown_session"
    )


async def sweep(ledger: Ledger, advance: Callable[[int], None]) -> Removal | None:
    """Delete the records of the removal that is under way, if one is, and return its counts."""
    while (removal := (await ledger.head()).removal) and removal.sweep != _SWEPT:
        state = next(s for s in _order(ledger, removal) if s.namespace == removal.sweep)
        limit = _JOURNAL_PAGE if state is ledger.records.journal else _PAGE
        # Outside the transaction, where another agent's inserts would make it run again.
        page = await state.scan(ledger.root, after=removal.after, limit=limit)
        await ledger.api.transaction(_Page(ledger, removal, state, page, len(page) < limit).sweep)
        advance(len(page))
    return removal


async def end(ledger: Ledger) -> None:
    """Close the removal. Call it once the files are rid of what it took."""

    async def work(tx: Transaction) -> None:
        head = await head_in(tx, ledger)
        if head.removal is None or head.removal.sweep != _SWEPT:
            return
        if head.removal.session_key is None:
            await tx.set(ledger.records.baselines, ledger.root, True)
        await tx.set(ledger.records.heads, ledger.root, structs.replace(head, removal=None))

    await ledger.api.transaction(work)


def _needs_reset(removal: Removal) -> bool:
    """Whether a rollback took passages that the journal knew nothing of.

    Their cursors could not be rewound, so the agent's must all go. A baseline rules that out.
    """
    return not removal.complete_coverage and removal.rewound < removal.passages


def _order(ledger: Ledger, removal: Removal) -> list[KeyedState[Any]]:
    records = ledger.records
    if removal.session_key is not None:
        # Recalls follow passages, because a search can add one for as long as its passage exists.
        order: list[KeyedState[Any]] = [records.passages, records.journal, records.recalls]
        return [*order, records.cursors] if removal.erased else order
    reset: list[KeyedState[Any]] = [records.cursors, records.seen] if _needs_reset(removal) else []
    return [records.passages, records.journal, *reset]


@dataclass
class _Page:
    """One transaction of a sweep."""

    ledger: Ledger
    seen: Removal
    state: KeyedState[Any]
    page: list[tuple[str, Any]]
    is_last: bool

    async def sweep(self, tx: Transaction) -> None:
        head = await head_in(tx, self.ledger)
        if (removal := head.removal) != self.seen or removal is None:
            return  # another machine has done this page
        for key, record in self.page:
            await checkpoint()
            if isinstance(record, Passage):
                await self._drop_passage(tx, removal, key, record)
            elif isinstance(record, Recall):
                await self._drop_recall(tx, removal, key, record)
            elif isinstance(record, list):
                await self._rewind(tx, removal, key, record)
            elif not isinstance(record, Cursor) or removal.takes(record.session_key):
                await tx.unset(self.state, key)
        removal.after = None if self.is_last else self.page[-1][0]
        if self.is_last:
            order = [state.namespace for state in _order(self.ledger, removal)]
            removal.sweep = [*order, _SWEPT][order.index(removal.sweep) + 1]
        await tx.set(self.ledger.records.heads, self.ledger.root, head)

    async def _drop_passage(
        self, tx: Transaction, removal: Removal, key: str, passage: Passage
    ) -> None:
        if removal.takes(passage.session_key):
            await tx.unset(self.ledger.records.passages, key)
            removal.passages += 1
            claim = self.ledger.key(passage.claim)
            if entry := await tx.get(self.ledger.records.entries, claim):
                entry = structs.replace(entry, passages=entry.passages - 1)
                await self._keep_or_drop(tx, removal, claim, entry)

    async def _drop_recall(
        self, tx: Transaction, removal: Removal, claim: str, recall: Recall
    ) -> None:
        if removal.takes(recall.passage.session_key):
            await tx.unset(self.ledger.records.recalls, claim)
            if entry := await tx.get(self.ledger.records.entries, claim):
                await self._keep_or_drop(tx, removal, claim, entry)

    async def _keep_or_drop(
        self, tx: Transaction, removal: Removal, claim: str, entry: Entry
    ) -> None:
        """An entry lives while a passage says it, or a search has recalled it."""
        recall = await tx.get(self.ledger.records.recalls, claim)
        if entry.passages or recall:
            await tx.set(self.ledger.records.entries, claim, entry)
        else:
            await tx.unset(self.ledger.records.entries, claim)
            removal.entries += 1

    async def _rewind(self, tx: Transaction, removal: Removal, key: str, steps: list[Step]) -> None:
        ledger, records, kept = self.ledger, self.ledger.records, []
        cursors: dict[str, Cursor | None] = {}
        for step in steps:
            if (place := ledger.key(step.transcript)) not in cursors:
                cursors[place] = await tx.get(records.cursors, place)
            cursor = cursors[place]
            if cursor is not None and not removal.takes(cursor.session_key):
                kept.append(step)
                continue
            await tx.unset(records.seen, ledger.key(step.transcript, step.hash))
            removal.rewound += 1
            if cursor is not None and step.seq <= cursor.seq:
                cursor = cursors[place] = just_before(cursor, step.seq, step.session_id)
                await tx.set(records.cursors, place, cursor)
        if not kept:
            await tx.unset(records.journal, key)
        elif kept != steps:
            await tx.set(records.journal, key, kept)
