"""`DREAMS.md` as lines of text.

The diary is shared with people, other agents and OpenClaw. So each block of ours carries a stamp
with its agent and a checksum of each line of its body, and only those lines are ever removed.

Each day of each batch gets one block, between OpenClaw's markers.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

from plugward.plugins.memory._results import Day
from plugward.plugins.memory._terms import MONTHS
from plugward.plugins.memory._text import checksum, inert

START = "<!-- openclaw:dreaming:diary:start -->"
END = "<!-- openclaw:dreaming:diary:end -->"

_RULE = "---"
_MARKER = "<!-- openclaw:dreaming:backfill-entry day="
_STAMP = re.compile(
    r"<!-- plugward:memory agent=(\S+) day=(\d{4}-\d\d-\d\d) block=(\S+) lines=([0-9a-f,]+) -->"
)


class Stamp(NamedTuple):
    agent: str
    day: date
    id: str
    sums: str

    def __str__(self) -> str:
        fields = f"agent={self.agent} day={self.day} block={self.id} lines={self.sums}"
        return f"<!-- plugward:memory {fields} -->"


class Block(NamedTuple):
    day: date
    id: str
    body: Sequence[str]

    def stamp(self, agent: str) -> Stamp:
        return Stamp(agent, self.day, self.id, ",".join(map(_sum, filter(None, self.body))))


class Revision(NamedTuple):
    lines: list[str]
    written: int
    replaced: int
    removed: int


def summary(day: Day) -> list[str]:
    count = day.candidate_count
    opening = f"Session backfill found {count} trusted candidate{'' if count == 1 else 's'}."
    return [opening, *(f"- {inert(snippet)}" for snippet in day.top_candidates)]


def stamps(lines: Sequence[str], agent: str) -> Iterator[tuple[int, Stamp]]:
    for number, line in enumerate(lines):
        if (match := _STAMP.fullmatch(line.strip())) and match[1] == agent:
            try:
                yield number, Stamp(agent, date.fromisoformat(match[2]), match[3], match[4])
            except ValueError:
                continue  # a person has changed it, and so made it theirs


def revise(
    lines: list[str], agent: str, blocks: Iterable[Block], keep: Callable[[Stamp], bool]
) -> Revision:
    """Make sure that `blocks` are there, and remove the agent's others unless `keep` says not."""
    wanted = {(block.day, block.id): block for block in blocks}
    missing, replaced, removed = dict(wanted), 0, 0
    edits: dict[int, Sequence[str]] = {}
    for number, stamp in stamps(lines, agent):
        missing.pop((stamp.day, stamp.id), None)
        block = wanted.get((stamp.day, stamp.id))
        if block is None and not keep(stamp):
            edits |= dict.fromkeys(_extent(lines, number, stamp, edits), ())
            removed += 1
        elif block is not None and block.stamp(agent) != stamp:
            body = _body(lines, number, stamp)
            edits |= dict.fromkeys(body, ())
            edits[number] = [str(block.stamp(agent)), "", *block.body]
            replaced += 1
    lines = [new for number, line in enumerate(lines) for new in edits.get(number, (line,))]
    theirs = _unstamped(lines) if missing else set()
    added = [b for b in missing.values() if _gist([_title(b.day), *b.body]) not in theirs]
    return Revision(_append(lines, agent, added), len(added), replaced, removed)


def _body(lines: Sequence[str], at: int, stamp: Stamp) -> list[int]:
    """The lines below a stamp that are still as we wrote them, and the blank ones before each."""
    sums, found, blanks = stamp.sums.split(","), [], list[int]()
    for number in range(at + 1, len(lines)):
        line = lines[number].strip()
        if not sums or line.startswith(_MARKER) or _STAMP.fullmatch(line):
            break
        if not line:
            blanks.append(number)
            continue
        if (own := _sum(line)) in sums:
            sums.remove(own)
            found += [*blanks, number]
        blanks = []
    return found


def _extent(
    lines: Sequence[str], at: int, stamp: Stamp, gone: dict[int, Sequence[str]]
) -> set[int]:
    """The lines that go with a block. Its date stays if a person has written under it."""
    ours = {at, *_body(lines, at, stamp)}
    head = _heading(lines, at, stamp.day)
    below = (lines[n].strip() for n in range(at, len(lines)) if n not in ours)
    if next(filter(None, below), END) not in (_RULE, END) or len(head) < 3:
        return ours | set(head[:1])
    ours |= set(range(head[-1], at))
    # One of the blank lines that set the block apart goes too.
    for number in (min(ours) - 1, max(ours) + 1):
        if 0 <= number < len(lines) and not lines[number].strip() and number not in gone:
            return ours | {number}
    return ours


def _heading(lines: Sequence[str], at: int, day: date) -> list[int]:
    """Upwards from a stamp: the marker, the date and the rule, as far as they are unchanged."""
    above = (number for number in range(at - 1, -1, -1) if lines[number].strip())
    found = []
    for expected, number in zip((_marker(day), _title(day), _RULE), above, strict=False):
        if lines[number].strip() != expected:
            break
        found.append(number)
    return found


def _append(lines: list[str], agent: str, blocks: Sequence[Block]) -> list[str]:
    if not blocks:
        return lines
    if (end := _section_end(lines)) is None:
        lines, end = ["# Dream Diary", "", START, END, *([""] if lines else []), *lines], 3
    added: list[str] = []
    for block in blocks:
        heading = [_RULE, "", _title(block.day), "", _marker(block.day)]
        added += ["", *heading, str(block.stamp(agent)), "", *block.body]
    first = lines[end - 1].strip() == START
    return [*lines[:end], *added[first:], *lines[end:]]


def _section_end(lines: Sequence[str]) -> int | None:
    started = False
    for number, line in enumerate(lines):
        if started and line.strip() == END:
            return number
        started = started or line.strip() == START
    return None


def _unstamped(lines: Sequence[str]) -> set[tuple[str, ...]]:
    """The gists of the backfill blocks that OpenClaw wrote, which are not written again."""
    chunks: list[list[str]] = [[]]
    for line in map(str.strip, lines):
        if line in (_RULE, END):
            chunks.append([])
        else:
            chunks[-1].append(line)
    return {
        _gist(chunk)
        for chunk in chunks
        if any(line.startswith(_MARKER) for line in chunk) and not any(map(_STAMP.fullmatch, chunk))
    }


def _gist(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(line for line in lines if line and not line.startswith(("<!--", "#")))


def _title(day: date) -> str:
    return f"*{MONTHS[day.month - 1]} {day.day}, {day.year}*"


def _marker(day: date) -> str:
    return f"{_MARKER}{day} -->"


def _sum(line: str) -> str:
    return checksum(line, 8)
