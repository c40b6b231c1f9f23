"""What the host needs from a database: versioned records and one append-only log."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol, runtime_checkable

import anyio
from msgspec import Struct

ABSENT = 0
"""The revision of a record that does not exist."""

FORMAT_VERSION = 2
"""The version of everything a store holds. A store refuses to open a later one."""


class Record(NamedTuple):
    revision: int
    value: bytes


class LogEntry(NamedTuple):
    """Several entries may share an `id`. `position` grows, and is never used again."""

    position: int
    id: str
    body: bytes


class Batch(Struct, kw_only=True):
    """Changes that commit together, if every expected revision still holds."""

    revision: int
    """The new revision of every record written: positive, below 2**63, and never used before."""
    expect: dict[str, int] = {}
    """The revision at which each key was read, or `ABSENT`."""
    writes: dict[str, bytes | None] = {}
    """`None` deletes. A key that is not in `expect` is written unconditionally."""
    log: list[tuple[str, bytes]] = []
    """The id and body of each entry to append, in order."""
    trim_log: int = 0
    """Remove the log's entries up to and including this position."""
    signal: bool = False
    """Wake whoever is in `wait_for_signal`."""


class Conflict(Exception):
    """These keys changed after they were read, so nothing was committed."""

    def __init__(self, keys: Collection[str]) -> None:
        super().__init__(keys)
        self.keys = frozenset(keys)


@runtime_checkable
class Store(Protocol):
    """A store knows nothing of plugins or sessions. Subclass this to get the optional methods.

    Keys are at most 2,048 bytes of UTF-8, hold no NUL, and sort by code point. Values are opaque.
    No method blocks the event loop on a lock, a disk flush or the network. Failures are
    `StoreError`s.
    """

    @abstractmethod
    async def open(self) -> None:
        """Connect, creating the store if it does not exist."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def read(self, keys: Collection[str]) -> dict[str, Record]:
        """Read the keys as they were at one moment. Absent keys are left out."""

    @abstractmethod
    async def scan(self, prefix: str, *, after: str = "", limit: int) -> dict[str, Record]:
        """Read, in key order, up to `limit` keys that start with `prefix` and follow `after`."""

    @abstractmethod
    async def commit(self, batch: Batch) -> None:
        """Apply the whole batch durably, or raise and apply none of it.

        Raises `Conflict` if an expectation fails, and a `StoreError` with the code `busy` rather
        than wait long for a lock. Only the code `commit_unknown` leaves the outcome open.
        """

    @abstractmethod
    async def read_log(
        self, *, after: int | None = None, limit: int, newest_first: bool = False
    ) -> list[LogEntry]:
        """Read the entries that follow position `after` in the chosen direction.

        A reader that goes forward never misses an entry, even beside concurrent commits.
        """

    @abstractmethod
    async def find_log(self, ids: Sequence[str]) -> list[LogEntry]:
        """Read every entry that has one of these ids, oldest first."""

    def read_nowait(self, keys: Collection[str]) -> dict[str, Record] | None:
        """Like `read`, or `None` if that would mean waiting.

        The host tries this first, because a read that cannot wait needs no costly timeout.
        """
        return None

    async def wait_for_signal(self, seen: int | None) -> int:
        """Return once a batch with `signal` may have committed, in any process, since `seen`.

        `seen` is the previous result, or `None` to start and return at once. Returning early is
        allowed, so this default simply polls.
        """
        if seen is not None:
            await anyio.sleep(0.05)
        return 0

    async def verify(self) -> None:
        """Look through the whole store for damage, and raise if there is any."""
        return


# What a store may offer as well. These are apart from `Store`, so that one which was written
# without them is still a `Store`.


class LogQuery(Struct, frozen=True, kw_only=True):
    """The decisions that a search wants. All that is given must match."""

    session_keys: tuple[str, ...] = ()
    """Any of these, which are at most 32."""
    principal: str | None = None
    call_id: str | None = None
    outcome: str | None = None
    tool: str | None = None
    """A glob pattern, matched without regard to case."""
    since: datetime | None = None
    until: datetime | None = None
    """Exclusive."""


class Candidates(NamedTuple):
    """One step of a search. It may hold entries that do not match, but leaves out none that do."""

    ids: dict[int, str]
    """By position, in the order of the search."""
    reached: int
    """The position after which the next step begins."""
    ended: bool


@runtime_checkable
class IndexedStore(Protocol):
    """A store that finds decisions without reading its whole log."""

    async def search_log(
        self, query: LogQuery, *, after: int | None = None, limit: int, newest_first: bool = False
    ) -> Candidates:
        """Look at about `limit` entries, so that a step is quick however rare the matches are.

        Entries that are not indexed yet are candidates for every search.
        """

    async def index_log(self, *, at_least: int = 1) -> bool:
        """Index some more entries, if `at_least` so many wait. Say whether it did."""


@runtime_checkable
class ErasableStore(Protocol):
    """A store that can remove single entries from its log, as `host.erase` needs."""

    async def remove_log(self, ids: Sequence[str]) -> None:
        """Durably remove every entry that has one of these ids."""

    async def reclaim(self, *, scrub: bool = False) -> None:
        """Give back the space of what was deleted. With `scrub`, leave no trace of it either."""


def prefix_end(prefix: str) -> str | None:
    """The first string after all that start with `prefix`, or `None` if there is none."""
    stem = prefix.rstrip("\U0010ffff")
    if not stem:
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if following == 0xD800 else following)  # skip the surrogates
