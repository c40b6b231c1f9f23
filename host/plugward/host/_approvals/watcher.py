"""Waking those who wait for approvals. One task does the looking, however many they are."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

import anyio
from msgspec import Struct

from plugward._concurrency import Task
from plugward.host._base.clock import Clock
from plugward.host._model import layout
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import store_error
from plugward.sdk import StoreError

_TICK = 0.5  # seconds; an expiry sends no signal, and a signal can be lost
_LOOK_ANYWAY = 5.0  # seconds; a pruning or an erasure leaves no sign

PASSING = ("busy", "store_unavailable")


@dataclass(eq=False)
class Waiter:
    key: str
    woken: anyio.Event = field(default_factory=anyio.Event)
    expires_at: datetime | None = None
    revision: int | None = None


class _Approval(Struct):
    status: str


class _Entry(Struct):
    approval: _Approval


class Watcher:
    def __init__(self, engine: Engine, clock: Clock) -> None:
        self._engine, self._clock = engine, clock
        self._waiters: set[Waiter] = set()
        self._task: Task[None] | None = None

    @contextmanager
    def watching(self, id: str) -> Iterator[Waiter]:
        """Enter before reading the approval, so that no answer can fall in between."""
        self._engine.reader.require_home()
        self._waiters.add(waiter := Waiter(layout.APPROVALS + id))
        if self._task is None or self._task.done:
            self._task = Task(self._watch, name="plugward approvals")
        try:
            yield waiter
        finally:
            self._waiters.discard(waiter)
            if not self._waiters and self._task is not None:
                self._task.cancel()
                self._task = None

    async def _watch(self) -> None:
        reader, seen, answered, look_at, tick_at = self._engine.reader, None, None, 0.0, 0.0

        while True:
            try:
                with anyio.move_on_after(_TICK):
                    seen = await self._signal(seen)
                mark = (await reader.read([layout.ANSWERED], self._engine.deadline())).get(
                    layout.ANSWERED
                )
                if (revision := mark and mark.revision) != answered or time.monotonic() > look_at:
                    await self._wake_the_answered()
                    answered, look_at = revision, time.monotonic() + _LOOK_ANYWAY
                if time.monotonic() > tick_at:
                    self._wake_the_expired()
                    tick_at = time.monotonic() + _TICK
            except Exception as error:
                if not (isinstance(error, StoreError) and error.code in PASSING):
                    for waiter in self._waiters:  # each then meets the error itself
                        waiter.woken.set()
                await anyio.sleep(_TICK)

    async def _signal(self, seen: int | None) -> int:
        """Not through `reader.ask`, which takes any long wait for a thread that needs its help."""
        try:
            return await self._engine.reader.store.wait_for_signal(seen)
        except Exception as error:
            raise store_error(error) from error

    async def _wake_the_answered(self) -> None:
        waiters = [waiter for waiter in self._waiters if not waiter.woken.is_set()]
        keys = {waiter.key for waiter in waiters}
        found = await self._engine.reader.read(keys, self._engine.deadline())
        for waiter in waiters:
            if (record := found.get(waiter.key)) is None:
                waiter.woken.set()
            elif record.revision != waiter.revision:
                waiter.revision = record.revision
                if layout.decode(waiter.key, record.value, _Entry).approval.status != "pending":
                    waiter.woken.set()

    def _wake_the_expired(self) -> None:
        now = self._clock.now()
        for waiter in self._waiters:
            if waiter.expires_at is not None and now >= waiter.expires_at:
                waiter.woken.set()
