"""The one task that commits. Whatever queued up during a commit shares the next one."""

import itertools
import logging
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import Context, copy_context
from typing import TypeVar

import anyio

from plugward._concurrency import Bell, GilValve, Promise, Task, promise_factory
from plugward.host._model import layout
from plugward.host._storage.batch import Errand, Finish, Snapshot
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader, not_running, store_error
from plugward.host._storage.recent import Recent
from plugward.host._storage.rivalry import Rivalry
from plugward.sdk import StoreError
from plugward.sdk.events import Event
from plugward.stores import Conflict, Record

T = TypeVar("T")
OnCommit = Callable[[list[tuple[Event, Context]]], None]

logger = logging.getLogger("plugward")

MAX_QUEUE = 4096
MAX_BATCH = 256
_EAGER_FLUSH = 512  # buffered records that are worth a commit without waiting for the tick
_GATHER = 0.002  # seconds
_TICK = 0.04
_BUSY_PAUSE = 0.001
_SETTLE_GRACE = 2.0  # how long past its deadline a caller waits to learn a commit's outcome
_LAST_FLUSH = 2.0


def busy() -> StoreError:
    return StoreError("the state stayed contended or locked for too long; try again", code="busy")


async def _nothing(draft: Draft) -> None:
    pass


class Writer:
    """Owned by the host, so that a caller's cancellation never strands a batch.

    If its task ends all the same, the batch in flight fails, and the next write starts a new task.
    """

    def __init__(
        self,
        reader: Reader,
        valve: GilValve,
        max_buffer: int,
        finish: Finish,
        on_commit: OnCommit,
    ) -> None:
        self._reader, self._max_buffer, self._on_commit = reader, max_buffer, on_commit
        self._valve, self._finish = valve, finish
        self._eager_flush = min(_EAGER_FLUSH, max_buffer)
        self._queue: deque[Errand] = deque()
        self._in_flight: list[Errand] = []
        self._buffer: list[tuple[str, bytes]] = []
        self._last_errand_on: dict[str, Errand] = {}
        self._recent = Recent()
        # A random start keeps revisions from repeating across hosts, with no shared counter.
        self._revisions = itertools.count(1 + secrets.randbits(62))
        self._rivalry = Rivalry()
        self._failing = False
        self._closing = False
        self._new_promise = promise_factory()
        self._work, self._clock = Bell(), Bell()
        self._batch_ended: anyio.Event | None = None
        self.commits = self.conflicts = 0
        self._context = copy_context()
        self._task: Task[None] | None = None
        self._start()

    @property
    def queued(self) -> int:
        return len(self._queue) + len(self._in_flight)

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    @property
    def remembered(self) -> Mapping[str, Record | None]:
        """Records as it last saw them, or nothing while the required features are due a read."""
        return self._recent.records if time.monotonic() < self._reader.features_hold_until else {}

    def is_writing(self, keys: Collection[str]) -> bool:
        return not self._last_errand_on.keys().isdisjoint(keys)

    async def submit(
        self,
        work: Callable[[Draft], Awaitable[T]],
        keys: Collection[str],
        deadline: float,
        followed: bool = False,
    ) -> T:
        """Run `work` on the next batch's snapshot, and return once that batch is durable."""
        while len(self._queue) >= MAX_QUEUE:
            if not await self._wait_for_room(deadline):
                raise busy()
        if self._closing:
            raise not_running()
        promise: Promise[T] = self._new_promise()
        self._enqueue(errand := Errand(work, keys, deadline, promise, followed))
        for key in keys:
            if key != layout.HALTS:  # every check reads it, and none writes it
                self._last_errand_on[key] = errand
        try:
            return await promise.wait()
        finally:
            for key in keys:
                if self._last_errand_on.get(key) is errand:
                    del self._last_errand_on[key]

    async def flush(self, deadline: float) -> None:
        """Return once everything that was queued or buffered before now is committed."""
        if self._buffer or self.queued:
            self._enqueue(errand := Errand(_nothing, (), deadline, self._new_promise()))
            await errand.promise.wait()

    async def record(self, entries: list[tuple[str, bytes]], deadline: float) -> None:
        """Buffer log entries for the next commit, waiting for room if need be."""
        while not self.record_nowait(entries):
            if self._closing:
                raise not_running()
            if not await self._wait_for_room(deadline):
                message = "decisions cannot be recorded, as the store takes no writes; try again"
                raise StoreError(message, code="records_full")

    def record_nowait(self, entries: list[tuple[str, bytes]]) -> bool:
        before = len(self._buffer)
        if before >= self._max_buffer or self._closing:
            return False
        self._buffer += entries
        if self._task is None:
            self._start()
        if not before:
            self._clock.ring()
        if before < self._eager_flush <= len(self._buffer) and not self._failing:
            self._work.ring()
        return True

    async def close(self) -> None:
        """Drain the queue and the buffer. Each errand's own deadline bounds the wait."""
        self._closing = True
        try:
            while any(not errand.promise.settled for errand in (*self._queue, *self._in_flight)):
                await self._wait_for_room(time.monotonic() + _TICK)
            await self.flush(time.monotonic() + _LAST_FLUSH)
        except StoreError as error:
            logger.error("%d decision records were lost at shutdown: %s", self.buffered, error)
        finally:
            task, self._task = self._task, None
            if task is not None:
                task.cancel()
            self._expire(float("inf"))
        if task is not None:
            await task.join(_SETTLE_GRACE)

    def _start(self) -> None:
        self._task = self._context.run(Task, self._run, name="plugward writer", on_end=self._ended)

    async def _run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._keep_time, name="plugward writer's clock")
            group.start_soon(self._valve.watch, name="plugward GIL valve")
            await self._write_forever()

    def _ended(self, task: Task[None]) -> None:
        if task is not self._task:
            return  # `close` ended it
        self._task, error = None, task.error
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = "was cancelled"
        if not isinstance(error, anyio.get_cancelled_exc_class() | None):
            cause = f"died of {type(error).__name__}"
            logger.error("the writer %s, and starts again with the next write", cause)
        for errand in self._in_flight:
            message = f"the writer {cause} during a commit, which may have been applied"
            errand.promise.fail(StoreError(message, code="commit_unknown"))
        self._end_batch()
        self._queue = deque(errand for errand in self._queue if not errand.promise.abandoned)
        if self._queue:
            self._start()

    def _enqueue(self, errand: Errand) -> None:
        if self._task is None:
            self._start()
        self._queue.append(errand)
        if len(self._queue) == 1:
            self._work.ring()
            self._clock.ring()

    async def _wait_for_room(self, deadline: float) -> bool:
        ended = self._batch_ended = self._batch_ended or anyio.Event()
        with anyio.move_on_after(deadline - time.monotonic()):
            await ended.wait()
        return time.monotonic() < deadline

    async def _write_forever(self) -> None:
        while True:
            if not self._queue:
                await self._work.wait()
            if self._queue and self._queue[0].followed and all(e.followed for e in self._queue):
                await anyio.sleep(_GATHER)  # a commit for each would take longer than judging it
            now = time.monotonic()
            while self._queue and len(self._in_flight) < MAX_BATCH:
                errand = self._queue.popleft()
                if now > errand.deadline:
                    errand.promise.fail(busy())
                elif errand.wanted:
                    self._in_flight.append(errand)
            pause = await self._settle_batch()
            self._end_batch()
            if pause:
                await anyio.sleep(pause)

    def _end_batch(self) -> None:
        self._in_flight = []
        if self._batch_ended is not None:
            self._batch_ended.set()
            self._batch_ended = None

    async def _settle_batch(self) -> float:
        """Commit the errands in flight, and say how long to pause before the next batch.

        Each errand ends up settled, or back at the head of the queue.
        """
        pause, started = 0.0, time.monotonic()
        while True:
            try:
                written = await self._commit(self._in_flight)
            except Conflict as conflict:
                self.conflicts += 1
                self._requeue(conflict.keys)
                pause = self._rivalry.lost(conflict.keys, time.monotonic() - started)
                if (
                    not self._in_flight
                ):  # a hot record must not hold up errands that never touched it
                    return pause
            except Exception as error:
                return self._give_up(store_error(error))
            else:
                self._failing = False
                return pause or self._rivalry.won(written, time.monotonic() - started)

    async def _commit(self, errands: list[Errand]) -> Collection[str]:
        snapshot = Snapshot(self._reader, self.remembered, next(self._revisions))
        batch, flushing = snapshot.batch, len(self._buffer)
        batch.log += self._buffer
        await snapshot.apply(errands, self._finish)
        if batch.writes or batch.log or batch.trim_log or snapshot.needs_checking:
            wait = self._valve.begin()
            try:
                await self._reader.store.commit(batch)
            except BaseException:
                self._recent.forget()
                raise
            finally:
                self._valve.end(wait)
            self._recent.committed(snapshot.records, batch.expect)
            self.commits += 1
        del self._buffer[:flushing]
        if len(self._buffer) >= self._eager_flush:
            self._work.ring()
        for errand in errands:
            errand.promise.settle(errand.value, errand.error)
        if snapshot.events:
            self._on_commit(snapshot.events)
        return batch.writes

    def _requeue(self, changed: frozenset[str] | None = None) -> None:
        """Put back the errands that read a changed key, or all of them if none did."""
        errands = self._in_flight
        hit = {
            errand for errand in errands if changed and not changed.isdisjoint(errand.reads or ())
        }
        self._queue.extendleft(errand for errand in reversed(errands) if errand in hit or not hit)
        self._in_flight = [errand for errand in errands if hit and errand not in hit]

    def _give_up(self, error: StoreError) -> float:
        if error.code == "busy":
            self._requeue()
            return _BUSY_PAUSE
        if not self._failing:
            logger.error("cannot write to the store: %s", error)
        self._failing = True
        for errand in self._in_flight:
            failure = StoreError(str(error), code=error.code)
            failure.__cause__ = error.__cause__
            errand.promise.fail(failure)
        return 0

    async def _keep_time(self) -> None:
        """Flush the buffer and enforce deadlines: one timer, instead of one for each call."""
        while True:
            if not self._buffer and not self.queued:
                await self._clock.wait()
            await anyio.sleep(_TICK)
            if self._buffer:
                self._work.ring()
            self._expire(time.monotonic())

    def _expire(self, now: float) -> None:
        for errand in self._queue:
            if now > errand.deadline:
                errand.promise.fail(busy())
        for errand in self._in_flight:
            if now > errand.deadline + _SETTLE_GRACE:
                message = "the store did not answer a commit, which may have been applied"
                errand.promise.fail(StoreError(message, code="commit_unknown"))
