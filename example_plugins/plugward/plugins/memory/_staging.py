"""Committing a batch: passages, entries, journal and cursors, all or none.

Passages that are equal apart from case converge on one entry, and no entry is ever evicted. Runs on
different machines may read the same messages, but only one stages each.
"""

import hashlib
import uuid
from collections.abc import Iterable
from datetime import date

from anyio.lowlevel import checkpoint
from msgspec import structs

from plugward.plugins.memory._records import Cursor, Entry, Head, Ledger, Passage, Provenance, Step
from plugward.plugins.memory._spool import Batch
from plugward.plugins.memory._text import SNIPPET_LENGTH, cut
from plugward.sdk import StoreError, Transaction

_DAYS_KEPT = 16
_STRETCH = 16  # candidates between turns of the event loop, which a local store never gives up


async def stage(ledger: Ledger, batch: Batch, removals: int) -> tuple[list[Passage], int]:
    """Returns the passages that no other machine had staged, and how many entries are new.

    `removals` is what the head counted before the transcripts were read.
    """
    records = ledger.records

    async def work(tx: Transaction) -> tuple[list[Passage], int]:
        head = await head_in(tx, ledger)
        if head.removals != removals:
            raise StoreError(
                "a rollback or a forgetting overtook this backfill; run it again", code="busy"
            )
        staged, steps, created, first = [], [], 0, head.serial + 1
        for count, candidate in enumerate(batch.candidates):
            if count % _STRETCH == 0:
                await checkpoint()
            passage = structs.replace(candidate.passage, batch=first)
            step = Step(passage.transcript, candidate.session_id, passage.seq, passage.hash)
            if await tx.get(records.seen, seen := ledger.key(step.transcript, step.hash)):
                continue
            head.serial += 1
            entry = await tx.get(records.entries, claim := ledger.key(passage.claim))
            await tx.set(records.seen, seen, True)
            await tx.set(records.passages, ledger.key(head.serial), passage)
            await tx.set(records.entries, claim, converged(entry, passage))
            staged.append(passage)
            steps.append(step)
            created += entry is None
        if steps:
            await tx.set(records.journal, ledger.key(first), steps)
        for transcript, cursor in batch.cursors.items():
            stored = await tx.get(records.cursors, ledger.key(transcript))
            own = (passage for passage in staged if passage.transcript == transcript)
            await tx.set(records.cursors, ledger.key(transcript), _advanced(stored, cursor, own))
        await tx.set(records.heads, ledger.root, head)
        return staged, created

    return await ledger.api.transaction(work)


async def announce(ledger: Ledger, read: dict[str, str]) -> None:
    """Give the agent its head before its first batch. `read` has transcripts by session key.

    An erasure passes over an agent that has no head, so one may have come and gone unnoticed.
    """

    async def work(tx: Transaction) -> None:
        await tx.set(ledger.records.heads, ledger.root, await head_in(tx, ledger))

    await ledger.api.transaction(work)
    for key, transcript in read.items():
        session = await ledger.api.transcripts.session(key)
        if session is None or session.transcript_id != transcript:
            raise StoreError("a deletion overtook this backfill; run it again", code="busy")


async def head_in(tx: Transaction, ledger: Ledger) -> Head:
    return await tx.get(ledger.records.heads, ledger.root) or Head(id=uuid.uuid4().hex)


def converged(entry: Entry | None, passage: Passage) -> Entry:
    """The first wording stays. Provenance takes the weaker origin and the later time."""
    provenance = Provenance("owner" if passage.role == "user" else "agent", passage.at)
    if entry is None:
        snippet = cut(passage.text, SNIPPET_LENGTH)
        claim_hash = hashlib.sha1(snippet.encode(), usedforsecurity=False).hexdigest()[:12]
        entry = Entry(
            snippet=snippet, claim_hash=claim_hash, provenance=provenance, passages=0, days=[]
        )
    return structs.replace(
        entry,
        provenance=Provenance(
            provenance.origin if entry.provenance.origin == "owner" else "agent",
            max(passage.at, entry.provenance.observed_at),
        ),
        passages=entry.passages + 1,
        days=with_day(entry.days, passage.day),
    )


def with_day(days: list[date], day: date) -> list[date]:
    return sorted({*days, day})[-_DAYS_KEPT:]


def _advanced(stored: Cursor | None, cursor: Cursor, staged: Iterable[Passage]) -> Cursor:
    times = [passage.at for passage in staged]
    if stored is not None:
        cursor = stored if stored.seq > cursor.seq else cursor
        times += [stored.newest] if stored.newest else []
    return structs.replace(cursor, newest=max(times, default=None))
