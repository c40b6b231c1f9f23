"""Which sandboxes claim the same token. A paused channel holds no claim."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Literal, TypeAlias

from msgspec import Struct

from plugward.plugins.channels._catalogue import CATALOGUE
from plugward.plugins.channels._rows import Entry, Row

Reason: TypeAlias = Literal["matching-token", "unknown-token"]


class Conflict(Struct, frozen=True):
    channel: str
    sandboxes: tuple[str, str]
    reason: Reason

    def __str__(self) -> str:
        one, other = self.sandboxes
        if self.reason == "matching-token":
            return f"{one} and {other} have the same {self.channel} token (matching-token)"
        return (
            f"{one} and {other} may have the same {self.channel} token, as the hash of one is not"
            " known (unknown-token)"
        )


def compare(one: Entry, other: Entry) -> Reason | None:
    theirs = other.hashes
    pairs = [(mine, theirs.get(key)) for key, mine in one.hashes.items()]
    if any(mine is not None and mine == their for mine, their in pairs):
        return "matching-token"
    return "unknown-token" if any(None in pair for pair in pairs) else None


def conflicts(sandbox: str, channel: str, entry: Entry, rows: Mapping[str, Row]) -> list[Conflict]:
    """What stands against `sandbox` claiming the tokens of `entry`."""
    return [
        Conflict(channel, (sandbox, other), reason)
        for other, theirs in _claims(rows, channel).items()
        if other != sandbox and (reason := compare(entry, theirs))
    ]


def unverifiable(sandbox: str, channel: str, rows: Mapping[str, Row]) -> list[str]:
    """The other sandboxes that may or may not have the channel."""
    return [n for n, row in rows.items() if n != sandbox and row.state(channel) == "unknown"]


def overlaps(rows: Mapping[str, Row], sandbox: str | None = None) -> Iterator[Conflict]:
    """Each pair once, of all sandboxes or with `sandbox` in it. There can be very many."""
    if sandbox is not None:
        for channel, entry in rows[sandbox].channels.items():
            if entry.holds_claim:
                yield from conflicts(sandbox, channel, entry, rows)
        return
    seen = set()
    claims = {channel: _claims(rows, channel) for channel in CATALOGUE}
    for suspects in (_sharing_a_hash, _lacking_a_hash):  # the certain ones first
        for channel, entries in claims.items():
            for pair in suspects(entries):
                one, other = sorted(pair)
                reason = compare(entries[one], entries[other])
                if reason and (conflict := Conflict(channel, (one, other), reason)) not in seen:
                    seen.add(conflict)
                    yield conflict


def _claims(rows: Mapping[str, Row], channel: str) -> dict[str, Entry]:
    entries = ((name, row.channels.get(channel)) for name, row in rows.items())
    return {name: entry for name, entry in entries if entry and entry.holds_claim}


def _sharing_a_hash(entries: dict[str, Entry]) -> Iterator[tuple[str, str]]:
    holders = defaultdict(list)
    for name, entry in entries.items():
        for key, hash in entry.hashes.items():
            if hash is not None:
                holders[key, hash].append(name)
    for names in holders.values():
        yield from combinations(names, 2)


def _lacking_a_hash(entries: dict[str, Entry]) -> Iterator[tuple[str, str]]:
    for name, entry in entries.items():
        if None in entry.hashes.values():
            yield from ((name, other) for other in entries if other != name)
