"""The way in to storage: one method for each way of running work."""

import time
from collections.abc import Collection, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import anyio

from plugward._concurrency import GilValve, Home
from plugward.host._base.pace import Pace
from plugward.host._storage import quick
from plugward.host._storage.attempt import Work
from plugward.host._storage.batch import Finish
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader, not_running, store_error
from plugward.host._storage.slow import SlowWork
from plugward.host._storage.turns import Turns
from plugward.host._storage.writer import OnCommit, Writer
from plugward.sdk import PlugwardError, StoreError
from plugward.stores import Store

T = TypeVar("T")

_FLUSH_PATIENCE = 1.0
_COURTESY = 1.0  # seconds that quick work waits behind slow work, so as not to starve it


class Engine:
    """Runs work against the store so that its writes commit only if its reads still hold.

    Work may run more than once. `keys` are those that it is known to read, which are loaded in one
    trip. `likely_writes` is a hint, and a wrong one only costs time.
    """

    def __init__(self, store: Store, timeout: float, max_buffer: int) -> None:
        self.reader = Reader(store, timeout)
        self._max_buffer = max_buffer
        self._turns = Turns()
        self._writer: Writer | None = None

    @property
    def writer(self) -> Writer:
        if self._writer is None:
            raise not_running()
        return self._writer

    async def start(self, finish: Finish, on_commit: OnCommit) -> None:
        try:
            await self.reader.store.open()
        except PlugwardError:
            raise
        except Exception as error:
            raise store_error(error) from error
        valve = self.reader.valve = GilValve()
        self.reader.home, self.reader.pace, self.reader.features_hold_until = Home(), Pace(), 0
        self._writer = Writer(self.reader, valve, self._max_buffer, finish, on_commit)
        try:
            await self.reader.read((), self.deadline())  # which checks the required features
        except BaseException as error:
            # After any other failure, each call finds out for itself.
            if not isinstance(error, StoreError) or error.code == "store_too_new":
                with anyio.CancelScope(shield=True):
                    await self.stop()
                raise

    async def stop(self) -> None:
        try:
            await self.writer.close()
        finally:
            self._writer = self.reader.valve = self.reader.home = None
            await self.reader.store.close()

    async def flush(self) -> None:
        await self.writer.flush(self.deadline())

    async def try_to_flush(self) -> None:
        """Let a host read its own decisions. A store that takes no writes can still be read."""
        with suppress(StoreError), anyio.move_on_after(_FLUSH_PATIENCE):
            await self.flush()

    def record_nowait(self, entries: list[tuple[str, bytes]]) -> None:
        """Buffer log entries if there is room. For denials that a full buffer may have caused."""
        if self._writer is not None and self.reader.home and self.reader.home.is_here:
            self._writer.record_nowait(entries)

    def deadline(self, given: float | None = None) -> float:
        """For work that begins now. Raises for a caller from another loop or process."""
        self.reader.require_home()
        return given or time.monotonic() + self.reader.timeout

    def view(self) -> Draft:
        """A draft to read from. It is never committed."""
        return Draft(self.reader, self.deadline())

    def write(
        self, work: Work[T], keys: Collection[str], deadline: float | None = None
    ) -> Coroutine[Any, Any, T]:
        """Run quick work, which awaits nothing but its draft, inside the writer."""
        deadline = deadline or self.deadline()
        if self._turns.queues:
            return self._write_in_turn(work, keys, deadline)
        return self.writer.submit(work, keys, deadline)

    def run_quick(
        self,
        work: Work[T],
        keys: Collection[str],
        *,
        likely_writes: bool = False,
        deadline: float | None = None,
    ) -> Coroutine[Any, Any, T]:
        """Run quick work that may change nothing, and then need not wait for the writer."""
        deadline, writer = self.deadline(deadline), self.writer
        if likely_writes and writer.is_writing(keys):  # a first try would read stale values
            return self.write(work, keys, deadline)
        draft = Draft(self.reader, deadline)
        if likely_writes:  # then its commit checks them, and no read is needed
            draft.recall(keys, writer.remembered)
        return quick.run(self.reader, writer, self.write, work, keys, draft)

    def run_slow(
        self,
        work: Work[T],
        keys: Collection[str] = (),
        *,
        likely_writes: bool = False,
        build_on_previous: bool = False,
        deadline: float | None = None,
    ) -> Coroutine[Any, Any, T]:
        """Run work that may await anything."""
        deadline = self.deadline(deadline)
        slow = SlowWork(self.reader, self.writer, self._turns, deadline, build_on_previous)
        return slow.run(work, keys, self._turns.contended(keys) if likely_writes else set())

    def try_once(self, work: Work[T], keys: Collection[str]) -> Coroutine[Any, Any, T]:
        """One attempt at slow work, which waits in no line. Raises `Conflict` if it loses."""
        draft = self.view()
        slow = SlowWork(self.reader, self.writer, self._turns, draft.deadline, False)
        return slow.attempt(work, draft, keys)

    async def _write_in_turn(self, work: Work[T], keys: Collection[str], deadline: float) -> T:
        if contended := self._turns.contended(keys):
            now = time.monotonic()
            patience = min(_COURTESY, (deadline - now) / 2)
            if turn := await self._turns.take(contended, now + patience):
                turn.end()
        return await self.writer.submit(work, keys, deadline)
