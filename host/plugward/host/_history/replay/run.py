"""Setting a replay up, and feeding it the log a page at a time."""

import os
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing
from datetime import datetime
from typing import TypeAlias

import anyio.lowlevel
from msgspec import structs

from plugward.host._base.clock import Clock
from plugward.host._base.config import Config
from plugward.host._base.paging import Pager
from plugward.host._history.replay.order import Entry, Window
from plugward.host._history.replay.past import PastTranscripts
from plugward.host._history.replay.rehearsal import Rehearsal, Replayed
from plugward.host._history.replay.scratch import ScratchRecords
from plugward.host._model import layout
from plugward.host._model.records import DecisionRecord, decode_entry
from plugward.host._plugins import loader
from plugward.host._plugins.selection import Selection
from plugward.host._registry import Registry
from plugward.host._runtime import Runtime
from plugward.host._state.keeper import Keeper
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import PAGE
from plugward.sdk import StoreError
from plugward.stores import LogEntry, MemoryStore

Candidate: TypeAlias = str | os.PathLike[str] | Config | Iterable[object]
"""A config file, or what `Host` takes as `plugins`."""

_STRETCH = 32  # calls between two turns of the event loop


@asynccontextmanager
async def replay(
    live: Runtime,
    against: Candidate,
    hookspecs: Iterable[object],
) -> AsyncIterator[AsyncIterator[Replayed]]:
    runtime, selection = _stand_in(live, against)
    keeper = Keeper(runtime.engine, runtime.clock, runtime.diagnostics)
    keeper.past = past = PastTranscripts(live.engine)
    generation = await loader.start(runtime, keeper, selection, hookspecs)
    Registry(keeper).switch_to(generation)
    try:
        await live.engine.try_to_flush()
        with closing(ScratchRecords()) as scratch:
            rehearsal = Rehearsal(runtime, keeper, generation, scratch, past)
            erased_at = await live.engine.view().get(layout.LAST_ERASURE, datetime)
            rehearsal.eras.some_were_erased = erased_at is not None
            history, count = await _History.of(live.engine), 0

            async def fetch() -> Replayed | None:
                nonlocal count
                while entry := await history.next():
                    if (count := count + 1) % _STRETCH == 0:
                        await anyio.lowlevel.checkpoint()  # a synchronous chain never yields
                    rehearsal.eras.pruned_until = history.pruned_until
                    if replayed := await rehearsal.take(*entry):
                        return replayed
                return None

            yield Pager(fetch)
    finally:
        loader.unload(generation.modules)
        await loader.close(generation.children)


def _stand_in(live: Runtime, against: Candidate) -> tuple[Runtime, Selection]:
    """A runtime for the candidate's plugins. The store that its file names is never opened."""
    if isinstance(against, str | os.PathLike):
        against = Config.read(against)
    records, timeouts = live.records, (live.policy_timeout, live.engine.reader.timeout)
    if isinstance(against, Config):
        selection = Selection.of(against)
        timeouts = against.policy_timeout, against.check_timeout
        # What a hook adds to a call must stay hidden if either configuration would hide it.
        records = structs.replace(
            records,
            redact_keys=(*records.redact_keys, *against.records.redact_keys),
            redact_patterns=(*records.redact_patterns, *against.records.redact_patterns),
        )
    else:
        selection = Selection().amended(against, None, None)
    runtime = Runtime(
        MemoryStore(),
        policy_timeout=timeouts[0],
        check_timeout=timeouts[1],
        clock=Clock(None),
        records=records,
    )
    return runtime, selection


class _History:
    """The decisions that were on record at the start, so that a busy host cannot outrun us."""

    def __init__(self, engine: Engine, end: int) -> None:
        self._engine, self._end = engine, end
        self._page: deque[LogEntry] = deque()
        self._window = Window()
        self._position = 0
        self._latest: datetime | None = None
        self.pruned_until: datetime | None = None

    @classmethod
    async def of(cls, engine: Engine) -> "_History":
        last = await engine.reader.ask(lambda s: s.read_log(limit=1, newest_first=True))
        return cls(engine, last[0].position if last else 0)

    async def next(self) -> Entry | None:
        while not self._window.full and (self._page or await self._turn_page()):
            logged = decode_entry(entry := self._page.popleft())
            if isinstance(logged, DecisionRecord):
                if logged.is_answer:
                    continue
                self._latest = max(self._latest or logged.at, logged.at)
            self._window.push(entry.position, entry.id, logged)
        return self._window.pop()

    async def _turn_page(self) -> bool:
        if self._position >= self._end:
            return False
        await anyio.lowlevel.checkpoint()
        page = await self._engine.reader.ask(
            lambda store: store.read_log(after=self._position, limit=PAGE)
        )
        pruned_until = await self._engine.view().get(layout.TRIMMED, datetime)
        if self._latest is None:
            self.pruned_until = pruned_until
        elif pruned_until and pruned_until != self.pruned_until and pruned_until >= self._latest:
            message = "records were pruned before the replay reached them; run it again"
            raise StoreError(message, code="busy")
        self._page.extend(entry for entry in page if entry.position <= self._end)
        self._position = page[-1].position if page else self._end
        return bool(self._page)
