"""Where work runs, and when it runs again."""

import time
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader, not_running, store_error
from plugward.host._storage.turns import Turns
from plugward.host._storage.writer import Writer, back_off, busy
from plugward.sdk import PlugwardError, StoreError
from plugward.sdk.events import Event
from plugward.stores import Conflict, Store

T = TypeVar("T")
Work = Callable[[Draft], Awaitable[T]]

_COURTESY = 1.0  # seconds that quick work waits behind slow work, so as not to starve it
_MAX_PRELOAD = 64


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

    async def start(self, on_commit: Callable[[list[Event]], None]) -> None:
        try:
            await self.reader.store.open()
        except PlugwardError:
            raise
        except Exception as error:
            raise store_error(error) from error
        self.reader.open = True
        self._writer = Writer(self.reader, self._max_buffer, on_commit)

    async def stop(self) -> None:
        try:
            await self.writer.close()
        finally:
            self._writer, self.reader.open = None, False
            await self.reader.store.close()

    async def flush(self) -> None:
        await self.writer.flush(self.deadline())

    def record_nowait(self, entries: list[tuple[str, bytes]]) -> None:
        """Buffer log entries if there is room. For denials that a full buffer may have caused."""
        if self._writer is not None:
            self._writer.record_nowait(entries)

    def deadline(self) -> float:
        return time.monotonic() + self.reader.timeout

    def view(self) -> Draft:
        """A draft to read from. It is never committed."""
        return Draft(self.reader, self.deadline())

    async def write(self, work: Work[T], keys: Collection[str], deadline: float | None = None) -> T:
        """Run quick work inside the writer."""
        deadline = deadline or self.deadline()
        if contended := self._turns.contended(keys):
            now = time.monotonic()
            if await self._turns.take(contended, now + min(_COURTESY, (deadline - now) / 2)):
                self._turns.release(contended)
        return await self.writer.submit(work, keys, deadline)

    async def transact(
        self,
        work: Work[T],
        keys: Collection[str] = (),
        *,
        quick: bool = False,
        likely_writes: bool = False,
    ) -> T:
        """Run work that may or may not write. If it does not, it never waits for the writer."""
        deadline = self.deadline()
        if quick and likely_writes and self.writer.is_writing(keys):
            return await self.write(work, keys, deadline)  # a first try would only be overtaken
        wanted = self._turns.contended(keys) if likely_writes and not quick else set()
        held: set[str] = set()
        conflicts = 0
        try:
            while True:
                if wanted != held:
                    self._turns.release(held)
                    held = set()
                    if not await self._turns.take(wanted, deadline):
                        raise busy()
                    held = wanted
                draft, contended = Draft(self.reader, deadline), bool(held or conflicts)
                try:
                    result = await self._evaluate(work, draft, keys, contended)
                    return await self._conclude(work, draft, result, quick, held)
                except Conflict as conflict:
                    wanted = held if quick else held | conflict.keys
                if len(draft.reads) <= _MAX_PRELOAD:
                    keys = list(draft.reads)  # next time, one trip and so one moment
                if wanted == held:
                    conflicts += 1
                    await back_off(conflicts)
                if time.monotonic() > deadline:
                    raise busy()
        finally:
            self._turns.release(held)

    async def _evaluate(
        self, work: Work[T], draft: Draft, keys: Collection[str], contended: bool
    ) -> T:
        try:
            await draft.load(keys)
            result = await work(draft)
        except StoreError:
            if not contended or time.monotonic() < draft.deadline:
                raise
        except Conflict:
            raise
        except Exception:
            await self._confirm(draft)  # the error may come from reads that never held together
            raise
        else:
            if not contended or time.monotonic() < draft.deadline:
                return result
        raise busy()  # contention used up the time, so blame neither a policy nor the store

    async def _conclude(
        self, work: Work[T], draft: Draft, result: T, quick: bool, held: set[str]
    ) -> T:
        if not draft.writes and not draft.durable:
            await self._confirm(draft)
            if draft.log:
                await self.writer.record(draft.log, draft.deadline)
            return result

        async def commit(current: Draft) -> T:
            if changed := current.changed_since(draft):
                if quick:
                    return await work(current)
                raise Conflict(changed)
            current.adopt(draft)
            return result

        if quick:
            return await self.write(commit, list(draft.reads), draft.deadline)
        if others_turn := self._turns.contended(draft.writes) - held:
            raise Conflict(others_turn)
        return await self.writer.submit(commit, list(draft.reads), draft.deadline)

    async def _confirm(self, draft: Draft) -> None:
        """Make sure that reads from several trips were all true at one moment."""
        if draft.steps > 1:
            current = Draft(self.reader, draft.deadline)
            await current.load(draft.reads)
            if changed := current.changed_since(draft):
                raise Conflict(changed)
