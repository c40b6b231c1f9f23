"""Searching, counting what searches find, and promoting what they keep finding."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime

from msgspec import structs

from plugward.plugins.memory import _promotion
from plugward.plugins.memory._mirror import MEMORY, Mirror
from plugward.plugins.memory._records import Ledger, Recall
from plugward.plugins.memory._results import Hit, Promotion
from plugward.plugins.memory._search import Match
from plugward.plugins.memory._staging import with_day
from plugward.plugins.memory._terms import query_words
from plugward.plugins.memory._text import digest
from plugward.plugins.memory._workspace import Workspace
from plugward.sdk import Transaction

_QUERIES_KEPT = 32


async def search(ledger: Ledger, mirror: Mirror, query: str, limit: int, today: date) -> list[Hit]:
    found = await mirror.search(query, limit)
    matches = [match._replace(score=match.score / found[0].score) for match in found]
    asked = digest(*sorted(set(query_words(query))), length=12)
    records, now = ledger.records, ledger.api.now()

    async def count(tx: Transaction) -> list[Match]:
        live = []
        for match in matches:
            if await tx.get(records.passages, ledger.key(match.serial)) != match.passage:
                continue  # removed since the index was checked
            live.append(match)
            if match.direct:
                claim = ledger.key(match.passage.claim)
                recall = _recalled(await tx.get(records.recalls, claim), match, asked, now, today)
                await tx.set(records.recalls, claim, recall)
        return live

    return [_hit(match) for match in await ledger.api.transaction(count)]


def _recalled(
    recall: Recall | None, match: Match, asked: str, now: datetime, today: date
) -> Recall:
    """The same words asked again on the same day are no new signal."""
    if recall is None:
        recall = Recall(
            serial=match.serial,
            passage=match.passage,
            count=0,
            total_score=0,
            queries=[],
            days=[],
            last_at=now,
        )
    if asked in recall.queries and today in recall.days:
        return recall
    return structs.replace(
        recall,
        count=recall.count + 1,
        total_score=recall.total_score + match.score,
        queries=list(dict.fromkeys([*recall.queries, asked]))[-_QUERIES_KEPT:],
        days=with_day(recall.days, today),
        last_at=now,
    )


def _hit(match: Match) -> Hit:
    passage = match.passage
    return Hit(
        text=passage.text,
        role=passage.role,
        session_key=passage.session_key,
        seq=passage.seq,
        day=passage.day,
        timestamp=passage.at,
        score=round(match.score, 3),
        sender=passage.sender,
    )


async def rank(
    ledger: Ledger, gates: _promotion.Gates, limit: int
) -> tuple[list[tuple[float, Recall]], Counter[str]]:
    """The best of the entries that pass the gates, and why the others were not chosen."""
    best: list[tuple[float, Recall]] = []
    skipped: Counter[str] = Counter()
    async for claim, recall in ledger.records.recalls.items(ledger.root):
        if (entry := await ledger.records.entries.get(claim)) is None:
            continue
        score = _promotion.score(entry, recall, ledger.api.now())
        if refusal := gates.refusal(recall, score):
            skipped[refusal] += 1
            continue
        best = sorted([*best, (score, recall)], key=lambda pair: (-pair[0], pair[1].serial))
        if len(best) > limit:
            best.pop()
            skipped["over_limit"] += 1
    return best, skipped


async def promote(
    ledger: Ledger, workspace: Workspace, recalls: Sequence[Recall], today: date
) -> None:
    """The file comes first. After a crash the entries are due again, and found to be there."""
    await workspace.edit(MEMORY, lambda lines: (_promotion.promoted(lines, recalls, today), None))

    async def mark(tx: Transaction) -> None:
        state = ledger.records.recalls
        for claim in (ledger.key(recall.passage.claim) for recall in recalls):
            if current := await tx.get(state, claim):
                await tx.set(state, claim, structs.replace(current, promoted_on=today))

    await ledger.api.transaction(mark)


def describe(score: float, recall: Recall) -> Promotion:
    return Promotion(
        text=recall.passage.text,
        session_key=recall.passage.session_key,
        day=recall.passage.day,
        score=round(score, 3),
        recalls=recall.count,
        queries=len(recall.queries),
    )
