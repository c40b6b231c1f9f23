"""One attempt at a piece of work: what it read, and what it wants to write."""

from collections.abc import Collection, Iterable, Mapping
from typing import Protocol, TypeVar

from plugward.host._model import layout
from plugward.sdk.events import Event
from plugward.stores import ABSENT, Conflict, Record

T = TypeVar("T")

_UNCOMMITTED = -1  # in place of the revision of a value that was assumed


class Source(Protocol):
    async def read(self, keys: Collection[str], deadline: float) -> Mapping[str, Record | None]:
        """Whichever of the keys exist, and perhaps others."""


class Draft:
    """Remembers the revision of everything read, absences included, and sees its own writes."""

    __slots__ = (
        "_assumed",
        "_overwritten",
        "_source",
        "_values",
        "deadline",
        "durable",
        "events",
        "ignores_shadows",
        "log",
        "needs_confirming",
        "reads",
        "signal",
        "trim_log",
        "writes",
    )

    def __init__(self, source: Source, deadline: float) -> None:
        self._source = source
        self._values: dict[str, bytes | None] = {}
        self._overwritten: dict[str, bytes | None] = {}
        self.deadline = deadline
        self.reads: dict[str, int] = {}
        self._assumed: Mapping[str, bytes | None] | None = None
        self.needs_confirming = False
        """Whether the reads may not be of one moment, as after more than one trip."""
        self.writes: dict[str, bytes | None] = {}
        self.log: list[tuple[str, bytes]] = []
        self.events: list[Event] = []
        self.durable = False
        """Whether `log` must be committed before the work returns, even with no writes."""
        self.ignores_shadows = False
        """Whether the work neither reads nor writes a shadow plugin's state."""
        self.signal = False
        self.trim_log = 0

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
        data = self._values[key]
        return None if data is None else layout.decode(key, data, type)

    def put(self, key: str, record: object) -> None:
        if self.ignores_shadows:
            self._overwritten.setdefault(key, self._values.get(key))
        self._values[key] = self.writes[key] = layout.encode(record)

    def delete(self, key: str) -> None:
        self._values[key] = self.writes[key] = None

    def saw(self, key: str, record: Record | None) -> None:
        """Note a read. Seeing one key at two revisions dooms the attempt."""
        revision = record.revision if record else ABSENT
        if self.reads.setdefault(key, revision) != revision:
            raise Conflict([key])
        self._values.setdefault(key, record.value if record else None)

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
        """Raise, unless the `changed` keys differ only where `earlier` did not look.

        Shadow plugins keep their state in the session's record. If their writes counted, they
        could make a slow policy lose every race, and so deny its call.
        """
        if earlier.ignores_shadows:
            seen = earlier._values | earlier._overwritten
            differ = layout.differ_only_in_shadows
            changed = [key for key in changed if not differ(key, seen[key], self._values[key])]
        if changed:
            raise Conflict(changed)

    def adopt(self, other: "Draft", changed: Iterable[str] = ()) -> None:
        """Take on the changes that `other` wants. In the `changed` keys, shadows keep theirs."""
        for key in changed:
            if (written := other.writes.get(key)) and (current := self._values[key]):
                other.writes[key] = layout.with_shadows_of(key, current, written)
        self._values.update(other.writes)
        self.writes.update(other.writes)
        self.log += other.log
        self.events += other.events
        self.signal |= other.signal
        self.trim_log = max(self.trim_log, other.trim_log)
