"""What the plugin keeps in the store. Renaming a field or namespace changes the stored format.

Every key starts with the agent's slug and a slash. The index and the files derive from these.
"""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct

from plugward.plugins.memory._agents import slug
from plugward.plugins.memory._text import Role, claim_of, digest, snippet
from plugward.sdk import KeyedState, PluginApi


class Passage(Struct, frozen=True, kw_only=True):
    """A trusted message, or a part of a long one. Until it is staged, it is a candidate."""

    session_key: str
    transcript: str
    seq: int
    part: int
    role: Role
    at: datetime
    day: date
    text: str
    batch: int = 0
    """The serial of the first passage of its batch."""
    sender: str | None = None

    @property
    def attributed(self) -> str:
        """What is embedded. Without the name, "I" would mean the same from everybody."""
        return f"{self.sender}: {self.text}" if self.sender else self.text

    @property
    def snippet(self) -> str:
        return snippet(self.role, self.text)

    @property
    def claim(self) -> str:
        return claim_of(self.text)

    @property
    def hash(self) -> str:
        return digest(self.at.timestamp(), self.role, self.text)


class Provenance(Struct, frozen=True):
    origin: Literal["owner", "agent"]
    observed_at: datetime


class Entry(Struct, frozen=True, kw_only=True):
    """A staged claim, on which all the passages that say the same converge."""

    snippet: str
    claim_hash: str
    provenance: Provenance
    passages: int
    days: list[date]
    """The latest days on which it was said."""


class Recall(Struct, frozen=True, kw_only=True):
    """How often searches have found a claim, and the passage through which they first did."""

    serial: int
    passage: Passage
    count: int
    total_score: float
    queries: list[str]
    days: list[date]
    last_at: datetime
    promoted_on: date | None = None


class Cursor(Struct, frozen=True, kw_only=True):
    """Every message of a transcript up to `seq` is dealt with."""

    session_key: str
    seq: int = 0
    owner_turn: str | None = None
    """The `session_id` in which a turn of the owner's is open after `seq`."""
    newest: datetime | None = None
    """No staged passage is later, so a later one needs no look-up among the seen."""


class Step(Struct, frozen=True, array_like=True):
    """What it takes to rewind one candidate."""

    transcript: str
    session_id: str
    seq: int
    hash: str


class Tombstone(Struct, frozen=True, kw_only=True):
    """All that a session had said when it was forgotten, and what it says until its next reset."""

    at: datetime
    serial: int
    session_id: str | None = None
    transcript: str | None = None
    seq: int = 0


class Removal(Struct, kw_only=True):
    """A rollback or a forgetting under way. It takes many transactions, and any run can resume."""

    session_key: str | None = None
    """`None` for a rollback."""
    erased: list[str] = []
    """For an erasure: all its sessions, of which `session_key` is the first."""
    sweep: str
    after: str | None = None
    passages: int = 0
    entries: int = 0
    rewound: int = 0
    complete_coverage: bool = False

    def takes(self, session_key: str) -> bool:
        return self.session_key in (None, session_key) or session_key in self.erased


class Head(Struct, kw_only=True):
    """Where an agent's memory stands. Every batch and every step of a removal writes it."""

    id: str = ""
    """Random, so that an index made from another store is never taken for this one's."""
    serial: int = 0
    """Of the last passage. Serials are never used again."""
    removals: int = 0
    removal: Removal | None = None


class Records(NamedTuple):
    heads: KeyedState[Head]
    passages: KeyedState[Passage]  # by serial
    entries: KeyedState[Entry]  # by claim
    recalls: KeyedState[Recall]  # by claim
    cursors: KeyedState[Cursor]  # by transcript
    seen: KeyedState[bool]  # by transcript and hash
    journal: KeyedState[list[Step]]  # by batch
    baselines: KeyedState[bool]
    tombstones: KeyedState[Tombstone]  # by the digest of the session key

    @classmethod
    def declare(cls, api: PluginApi[Any]) -> Self:
        return cls(
            heads=api.keyed_state("heads", Head),
            passages=api.keyed_state("passages", Passage),
            entries=api.keyed_state("entries", Entry),
            recalls=api.keyed_state("recalls", Recall),
            cursors=api.keyed_state("cursors", Cursor),
            seen=api.keyed_state("seen", bool),
            journal=api.keyed_state("journal", list[Step]),
            baselines=api.keyed_state("baselines", bool),
            tombstones=api.keyed_state("tombstones", Tombstone),
        )


class Ledger:
    """One agent's part of the records."""

    def __init__(self, api: PluginApi[Any], records: Records, agent: str) -> None:
        self.api, self.records, self.agent = api, records, agent
        self.root = f"{slug(agent)}/"

    def key(self, *parts: str | int) -> str:
        return self.root + "/".join(f"{p:012d}" if isinstance(p, int) else p for p in parts)

    async def head(self) -> Head:
        return await self.records.heads.get(self.root) or Head()

    async def passages(self, head: Head, after: int) -> tuple[list[tuple[int, Passage]], int]:
        """The next page of what is live at `head`, and the serial up to which it reaches."""
        page = await self.records.passages.scan(self.root, after=self.key(after), limit=500)
        found = [(int(key.removeprefix(self.root)), passage) for key, passage in page]
        live = [
            (serial, passage)
            for serial, passage in found
            if serial <= head.serial
            and not (head.removal and head.removal.takes(passage.session_key))
        ]
        return live, min(found[-1][0], head.serial) if found else head.serial
