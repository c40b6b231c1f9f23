"""One attempt at a piece of work: what it read, and what it wants to write."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from plugward.host._model import layout
from plugward.host._model.jobs import Job
from plugward.host._model.unknown_fields import carry_over
from plugward.sdk import StoreError
from plugward.sdk.events import Event
from plugward.stores import ABSENT, Conflict, Record

T = TypeVar("T")

_UNCOMMITTED = -1  # in place of the revision of a value that was assumed
_DAMAGED = b"<damaged>"  # in place of a value that failed its checksum, until work asks for it


class Source(Protocol):
    async def read(self, keys: Collection[str], deadline: float) -> Mapping[str, Record | None]:
        """Whichever of the keys exist, and perhaps others."""


class Tolerance(NamedTuple):
    """Says which writes of others a draft can live with, instead of running again."""

    is_harmless: Callable[[str, bytes | None, bytes | None], bool]
    """Takes a key, its value as the draft saw it, and its value now."""
    merge: Callable[[str, bytes, bytes], bytes]
    """Takes a key, its value now, and what the draft wrote. Gives what to write."""


class Draft(Struct, eq=False):
    """Remembers the revision of everything read, absences included, and sees its own writes."""

    _source: Source
    deadline: float
    reads: dict[str, int] = {}
    needs_confirming: bool = False
    """Whether the reads may not be of one moment, as after more than one trip."""
    writes: dict[str, bytes | None] = {}
    log: list[tuple[str, bytes]] = []
    events: list[Event] = []
    jobs: list[Job] = []
    """New jobs among the `writes`, which the writer is yet to put into their queues."""
    durable: bool = False
    """Whether `log` must be committed before the work returns, even with no writes."""
    tolerance: Tolerance | None = None
    author: str | None = "a plugin"
    """Who changes plugin state through this draft, or `None` if the log says so."""
    signal: bool = False
    trim_log: int = 0
    _values: dict[str, bytes | None] = {}
    _damage: dict[str, StoreError] = {}
    _types: dict[str, Any] = {}
    """As what each record was read."""
    _overwritten: dict[str, bytes | None] = {}
    _assumed: Mapping[str, bytes | None] | None = None

    async def load(self, keys: Iterable[str]) -> None:
        if missing := [key for key in keys if key not in self._values]:
            found = await self._source.read(missing, self.deadline)
            self.needs_confirming = bool(self.reads)
            for key in missing:
                self.saw(key, found.get(key))

    async def track(self, key: str) -> None:
        """Depend on a key's revision, even if this draft has already overwritten it."""
        if key not in self.reads:
            found = await self._source.read((key,), self.deadline)
            self.needs_confirming = bool(self.reads)
            self.saw(key, found.get(key))

    async def get(self, key: str, type: type[T]) -> T | None:
        """A fresh copy of the record, or `None`."""
        if key not in self._values:
            await self.load((key,))
        if (data := self._values[key]) is None:
            return None
        if data is _DAMAGED:
            raise self._damage[key]
        record = layout.decode(key, data, type)
        self._types[key] = type
        return record

    def peek(self, key: str) -> bytes | None:
        """The record's JSON, if this draft has read or written it."""
        if (data := self._values.get(key)) is _DAMAGED:
            raise self._damage[key]
        return data

    def put(self, key: str, record: object) -> None:
        """Write a record. If it was read first, it keeps the fields that we do not know."""
        data, before = layout.encode(record), self._values.get(key)
        if self.tolerance is not None:
            self._overwritten.setdefault(key, before)
        if before is not None and key in self._types:
            data = carry_over(before, self._types[key], data)
        self._values[key] = self.writes[key] = data

    def delete(self, key: str) -> None:
        self._values[key] = self.writes[key] = None

    def saw(self, key: str, record: Record | None) -> None:
        """Note a read. If the key was seen at another revision before, the work must run again."""
        revision = record.revision if record else ABSENT
        if self.reads.setdefault(key, revision) != revision:
            raise Conflict([key])
        try:
            self._values.setdefault(key, record.value if record else None)
        except StoreError as error:
            self._values.setdefault(key, _DAMAGED)
            self._damage[key] = error

    def recall(self, keys: Collection[str], known: Mapping[str, Record | None]) -> None:
        """Start from records that were read earlier and may be stale, if all the keys are there."""
        if all(map(known.__contains__, keys)):
            for key in keys:
                self.saw(key, known[key])
            self.needs_confirming = True

    def assume(self, values: Mapping[str, bytes | None]) -> None:
        """Start from values that other work is about to commit. They have no revision yet."""
        self._assumed = values
        self._values.update(values)
        self.reads.update(dict.fromkeys(values, _UNCOMMITTED))
        self.needs_confirming = bool(values)

    def changed_since(self, earlier: "Draft") -> list[str]:
        """The keys that are not as `earlier` saw or assumed them. Load them first."""
        assumed = earlier._assumed or {}
        return [
            key
            for key, seen in earlier.reads.items()
            if (
                self._values[key] != assumed[key] if key in assumed else self.reads.get(key) != seen
            )
        ]

    def require_unchanged(self, earlier: "Draft", changed: list[str]) -> None:
        """Raise, unless `earlier` tolerates what happened to the `changed` keys."""
        if earlier.tolerance is not None:
            seen, is_harmless = (
                earlier._values | earlier._overwritten,
                earlier.tolerance.is_harmless,
            )
            changed = [key for key in changed if not is_harmless(key, seen[key], self._values[key])]
        if changed:
            raise Conflict(changed)

    def adopt(self, other: "Draft", changed: Iterable[str] = ()) -> None:
        """Take on the changes that `other` wants, merged with those in the `changed` keys."""
        for key in changed:
            written, current = other.writes.get(key), self._values[key]
            if other.tolerance and written and current:
                other.writes[key] = other.tolerance.merge(key, current, written)
        self._values.update(other.writes)
        self.writes.update(other.writes)
        self.log += other.log
        self.events += other.events
        self.jobs += other.jobs
        self.signal |= other.signal
        self.trim_log = max(self.trim_log, other.trim_log)
