"""Applying queued errands, in order, to one snapshot."""

import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import Context, copy_context
from typing import Any

import anyio.lowlevel
from msgspec import Struct, field

from plugward._concurrency import Promise, being_cancelled, in_context
from plugward.host._storage.draft import Draft, Source
from plugward.sdk.events import Event
from plugward.stores import ABSENT, Batch, Record

_LONGEST_STRETCH = 0.005  # seconds of errands between two turns of the event loop

Finish = Callable[[Draft], Awaitable[None]]
"""Adds to a draft what follows from its events and jobs. It runs in the writer, so what it touches
makes no policy run again."""


class Errand(Struct, eq=False):
    """`work` may run several times, and awaits nothing but its draft."""

    work: Callable[[Draft], Awaitable[Any]]
    keys: Collection[str]
    """What the work is known to read, so that one trip serves the whole batch."""
    deadline: float
    promise: Promise[Any]
    followed: bool = False
    """Whether a long line of work is about to write the same record, without waiting for this."""
    context: Context = field(default_factory=copy_context)
    """The caller's context variables. Plugin code may go by them, as by the caller's role."""
    reads: dict[str, int] | None = None
    """What it read when it was last applied."""
    value: Any = None
    error: BaseException | None = None

    @property
    def wanted(self) -> bool:
        """An errand that was cancelled before it was first applied has no effect."""
        return not self.promise.settled and (self.reads is not None or not self.promise.abandoned)


class Snapshot:
    """The store as the next errand should see it: as read, plus the writes of those before."""

    def __init__(self, source: Source, recent: Mapping[str, Record | None], revision: int) -> None:
        self._source, self._recent = source, recent
        self.records: dict[str, Record | None] = {}
        self.batch = Batch(revision=revision)
        self.events: list[tuple[Event, Context]] = []
        self.needs_checking = False
        """Whether the reads may be stale or of several moments, so that even a batch with nothing
        to write has to go to the store."""

    async def read(self, keys: Collection[str], deadline: float) -> Mapping[str, Record | None]:
        if unseen := [key for key in keys if key not in self.records]:
            unknown = [key for key in unseen if key not in self._recent]
            found = await self._source.read(unknown, deadline) if unknown else {}
            self.needs_checking |= bool(self.batch.expect) or len(unknown) < len(unseen)
            for key in unseen:
                record = self.records[key] = found.get(key) or self._recent.get(key)
                self.batch.expect[key] = record.revision if record else ABSENT
        return self.records

    async def apply(self, errands: list[Errand], finish: Finish) -> None:
        """Run each errand. One that fails keeps its error and leaves no writes behind."""
        if errands:
            keys = {key for errand in errands for key in errand.keys}
            await self.read(keys, max(errand.deadline for errand in errands))
        pause_at = time.monotonic() + _LONGEST_STRETCH
        for errand in errands:
            if not errand.wanted:
                continue
            draft = Draft(self, errand.deadline)
            errand.reads = draft.reads
            try:
                for key in errand.keys:
                    draft.saw(key, self.records[key])
                errand.value, errand.error = (
                    await in_context(errand.context, errand.work(draft)),
                    None,
                )
                if draft.events or draft.jobs:
                    await finish(draft)
            except BaseException as error:  # even SystemExit belongs to the errand's caller
                if being_cancelled(error):
                    raise
                errand.error = error
            else:
                self._absorb(draft)
                if draft.events:
                    self.events += ((event, errand.context) for event in draft.events)
            if time.monotonic() > pause_at:
                await anyio.lowlevel.checkpoint()
                pause_at = time.monotonic() + _LONGEST_STRETCH

    def _absorb(self, draft: Draft) -> None:
        batch = self.batch
        for key, value in draft.writes.items():
            self.records[key] = None if value is None else Record(batch.revision, value)
            batch.writes[key] = value and bytes(value)  # a store gets no subclass
        batch.log += draft.log
        batch.signal |= draft.signal
        if draft.trim_log > batch.trim_log:
            batch.trim_log = draft.trim_log
