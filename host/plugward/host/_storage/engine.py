"""Where work runs, and when it runs again."""

import random
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Set
from typing import Any, TypeVar

import anyio

from plugward._concurrency import GilValve, Home
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader, not_running, store_error
from plugward.host._storage.turns import Turn, Turns
from plugward.host._storage.writer import OnCommit, Writer, busy
from plugward.sdk import PlugwardError, StoreError
from plugward.stores import Conflict, Store

T = TypeVar("T")
Work = Callable[[Draft], Awaitable[T]]

_COURTESY = 1.0  # seconds that quick work waits behind slow work, so as not to starve it
_MAX_PRELOAD = 64
_NO_KEYS: Set[str] = frozenset()


class Engine:
    """Runs work against the store so that its writes commit only if its reads still hold.

    *Quick* work awaits nothing but its draft. It can run inside the writer, on the batch's own
    snapshot, where it cannot lose a race within this process. Other work runs in its caller's task
    and is checked at the commit.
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

    async def start(self, on_commit: OnCommit) -> None:
        try:
            await self.reader.store.open()
        except PlugwardError:
            raise
        except Exception as error:
            raise store_error(error) from error
        valve = self.reader.valve = GilValve()
        self.reader.home = Home()
        self._writer = Writer(self.reader, valve, self._max_buffer, on_commit)

    async def stop(self) -> None:
        try:
            await self.writer.close()
        finally:
            self._writer = self.reader.valve = self.reader.home = None
            await self.reader.store.close()

    async def flush(self) -> None:
        await self.writer.flush(self.deadline())

    def record_nowait(self, entries: list[tuple[str, bytes]]) -> None:
        """Buffer log entries if there is room. For denials that a full buffer may have caused."""
        if self._writer is not None and self.reader.home and self.reader.home.is_here:
            self._writer.record_nowait(entries)

    def deadline(self) -> float:
        """For work that begins now. This is also where a caller from elsewhere is stopped."""
        self.reader.require_home()
        return time.monotonic() + self.reader.timeout

    def view(self) -> Draft:
        """A draft to read from. It is never committed."""
        return Draft(self.reader, self.deadline())

    def write(
        self, work: Work[T], keys: Collection[str], deadline: float | None = None
    ) -> Coroutine[Any, Any, T]:
        """Run quick work inside the writer."""
        deadline = deadline or self.deadline()
        if self._turns.queues:
            return self._write_in_turn(work, keys, deadline)
        return self.writer.submit(work, keys, deadline)

    async def transact(
        self,
        work: Work[T],
        keys: Collection[str] = (),
        *,
        quick: bool = False,
        likely_writes: bool = False,
        relay: bool = False,
        deadline: float | None = None,
    ) -> T:
        """Run work that may or may not write. If it does not, it never waits for the writer.

        With `relay`, queued work starts from the uncommitted writes of the work before it. A scan
        would not see those, so such work must not scan.
        """
        self.reader.require_home()
        deadline = deadline or time.monotonic() + self.reader.timeout
        if likely_writes and quick and self.writer.is_writing(keys):
            return await self.write(work, keys, deadline)  # a first try would only be overtaken
        wanted = self._turns.contended(keys) if likely_writes and not quick else _NO_KEYS
        turn: Turn | None = None
        conflicts = 0
        try:
            while True:
                draft = Draft(self.reader, deadline)
                if wanted and (turn is None or turn.held != wanted):
                    turn = await self._line_up(turn, wanted, deadline)
                    if relay:
                        draft.assume(turn.take_baton())
                contended = bool(turn or conflicts)
                try:
                    result = await self._evaluate(work, draft, keys)
                    if contended and time.monotonic() >= deadline:
                        raise busy()  # contention used up the time, so do not blame a policy
                    return await self._conclude(work, draft, result, quick, turn)
                except StoreError as error:
                    out_of_time = contended and time.monotonic() >= deadline
                    if out_of_time and error.code == "store_unavailable":
                        raise busy() from None  # nor the store, whichever read was cut short
                    raise
                except Conflict as conflict:
                    more = _NO_KEYS if quick else conflict.keys - wanted
                if turn is not None:
                    turn.drop_baton()
                    relay = False  # keep the next turn until the commit, so as not to starve
                if len(draft.reads) <= _MAX_PRELOAD:
                    keys = list(draft.reads)  # next time, one trip and so one moment
                if more:
                    wanted = wanted | more
                else:
                    conflicts += 1
                    await _back_off(conflicts)
                if time.monotonic() > deadline:
                    raise busy()
        finally:
            if turn is not None:
                turn.end()

    async def try_once(self, work: Work[T], keys: Collection[str]) -> T:
        """Run work in the caller, waiting in no line. If it loses a race, raise `Conflict`."""
        draft = Draft(self.reader, self.deadline())
        result = await self._evaluate(work, draft, keys)
        return await self._conclude(work, draft, result, quick=False, turn=None)

    async def _write_in_turn(self, work: Work[T], keys: Collection[str], deadline: float) -> T:
        if contended := self._turns.contended(keys):
            now = time.monotonic()
            patience = min(_COURTESY, (deadline - now) / 2)
            if turn := await self._turns.take(contended, now + patience):
                turn.end()
        return await self.writer.submit(work, keys, deadline)

    async def _line_up(self, earlier: Turn | None, keys: Set[str], deadline: float) -> Turn:
        if earlier is not None:
            earlier.end()
        if turn := await self._turns.take(keys, deadline):
            return turn
        raise busy()

    async def _evaluate(self, work: Work[T], draft: Draft, keys: Collection[str]) -> T:
        try:
            await draft.load(keys)
            return await work(draft)
        except (StoreError, Conflict):
            raise
        except Exception:
            if draft.needs_confirming:  # the error may come from reads that never held together
                await self._confirm(draft)
            raise

    async def _conclude(
        self, work: Work[T], draft: Draft, result: T, quick: bool, turn: Turn | None
    ) -> T:
        if draft.writes or draft.durable:
            return await self._commit(work, draft, result, quick, turn)
        if draft.needs_confirming:
            await self._confirm(draft)
        if draft.log and not self.writer.record_nowait(draft.log):
            await self.writer.record(draft.log, draft.deadline)
        return result

    async def _commit(
        self, work: Work[T], draft: Draft, result: T, quick: bool, turn: Turn | None
    ) -> T:
        async def commit(current: Draft) -> T:
            if changed := current.changed_since(draft):
                if quick:
                    return await work(current)
                current.require_unchanged(draft, changed)
            current.adopt(draft, changed)
            return result

        if quick:
            return await self.write(commit, list(draft.reads), draft.deadline)
        if others_turn := self._turns.contended(draft.writes) - (turn.held if turn else _NO_KEYS):
            raise Conflict(others_turn)
        if turn is not None:
            turn.pass_baton(draft.writes)
        return await self.writer.submit(commit, list(draft.reads), draft.deadline)

    async def _confirm(self, draft: Draft) -> None:
        """Make sure that reads from several trips were all true at one moment."""
        current = Draft(self.reader, draft.deadline)
        await current.load(draft.reads)
        if changed := current.changed_since(draft):
            current.require_unchanged(draft, changed)


async def _back_off(conflicts: int) -> None:
    """Break the lockstep of processes that keep colliding. A long wait would starve the loser."""
    await anyio.sleep(random.uniform(0, min(conflicts - 1, 10) * 0.0005))
