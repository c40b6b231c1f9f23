"""Which recalled entries deserve `MEMORY.md`, and that file as lines of text."""

import math
import re
from collections.abc import Container, Sequence
from datetime import date, datetime

from msgspec import Struct

from plugward.plugins.memory._records import Entry, Recall
from plugward.plugins.memory._terms import content_words
from plugward.plugins.memory._text import checksum, cut, digest, inert
from plugward.sdk.text import visible

_BACKFILL_SCORE = 0.58
_HALF_LIFE_DAYS = 14
_LONGEST_TEXT = 640

_HEADING = "## Promoted From Short-Term Memory"
_MARKER = re.compile(
    r"<!-- openclaw-memory-promotion:plugward:(?P<claim>\w+)"
    r" session=(?P<session>\w+) serial=(?P<serial>[0-9]{1,18}) line=(?P<line>\w+) -->"
)


class Gates(Struct, frozen=True):
    min_score: float
    min_queries: int

    def refusal(self, recall: Recall, score: float) -> str | None:
        if recall.promoted_on is not None:
            return "already_promoted"
        if len(recall.queries) < self.min_queries:
            return "too_few_queries"
        return "low_score" if score < self.min_score else None


def score(entry: Entry, recall: Recall, now: datetime) -> float:
    """OpenClaw's ranking. Each day on which a claim was said is a signal, as is each recall."""
    grounded = len(entry.days)
    signals = grounded + recall.count
    age = (now - recall.last_at).total_seconds() / 86_400
    factors = (
        (0.30, (grounded * _BACKFILL_SCORE + recall.total_score) / signals),
        (0.24, math.log1p(signals) / math.log(11)),
        (0.15, len(recall.queries) / 5),
        (0.15, 0.5 ** (max(age, 0) / _HALF_LIFE_DAYS)),
        (0.10, max(grounded / 3, _spread(sorted({*entry.days, *recall.days})))),
        (0.06, len(content_words(recall.passage.text)) / 6),
    )
    return sum(weight * min(factor, 1) for weight, factor in factors)


def _spread(days: Sequence[date]) -> float:
    if len(days) == 1:
        return 0.2
    span = (days[-1] - days[0]).days
    return 0.55 * min(math.log(len(days)) / math.log(5), 1) + 0.45 * min(span / 7, 1)


def promoted(lines: list[str], recalls: Sequence[Recall], today: date) -> list[str]:
    """Append those that are not there yet."""
    present = {match["claim"] for line in lines if (match := _MARKER.fullmatch(line.strip()))}
    added = [line for r in recalls if r.passage.claim not in present for line in _item(r)]
    if not added:
        return lines
    heading = f"{_HEADING} ({today})"
    if [line.strip() for line in lines if line.startswith("#")][-1:] == [heading]:
        return [*lines, *added]
    return [*(lines or ["# Long-Term Memory"]), "", heading, "", *added]


def _item(recall: Recall) -> tuple[str, str]:
    passage = recall.passage
    source = f"{passage.role}, {passage.day}, {visible(passage.session_key)}#{passage.seq}"
    line = inert(f"- {cut(passage.text, _LONGEST_TEXT)} [{source}]")
    fields = f"session={digest(passage.session_key)} serial={recall.serial} line={_sum(line)}"
    return f"<!-- openclaw-memory-promotion:plugward:{passage.claim} {fields} -->", line


def without(
    lines: list[str], forgotten: Container[str], spared: Container[tuple[str, int]]
) -> tuple[list[str], int]:
    """Drop the items of forgotten sessions, and count them. A line that was edited stays.

    `forgotten` has digests of session keys. `spared` has claims, each with its serial.
    """
    markers, sums = set(), set()
    for number, line in enumerate(lines):
        match = _MARKER.fullmatch(line.strip())
        if not match or (match["claim"], int(match["serial"])) in spared:
            continue
        if match["session"] in forgotten:
            markers.add(number)
            sums.add(match["line"])
    kept = [line for n, line in enumerate(lines) if n not in markers and _sum(line) not in sums]
    return kept, len(lines) - len(kept) - len(markers)


def _sum(line: str) -> str:
    return checksum(line, 16)
