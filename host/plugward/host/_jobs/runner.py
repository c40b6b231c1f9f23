"""Running the jobs of one generation of plugins. Any number of hosts may do so at once."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

import anyio
import msgspec

from plugward._concurrency import Bell, Task
from plugward.host._base.callback import Fault
from plugward.host._base.clock import id_floor
from plugward.host._base.values import Json
from plugward.host._jobs import events, queue
from plugward.host._jobs.handles import running_cause
from plugward.host._model import jobs, layout
from plugward.host._model.jobs import Job
from plugward.host._registry import Generation, JobKind
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.sdk import JobContext, PlugwardError, StoreError

logger = logging.getLogger("plugward")

MAX_RUNNING = 8
"""For each handler in each host, so that a slow one holds up no other."""

_POLL = 0.2  # seconds between two looks at the queues, which is one read
_LAST_CALL = 2.0  # seconds for which a host that stops waits for its jobs
_MAX_ERROR = 1000
_WRONG_CLOCK = timedelta(days=1)


@dataclass
class _Line:
    """What this host knows of one queue."""

    kind: JobKind
    last_tick: datetime
    running: set[Task[None]] = field(default_factory=set)
    revision: int | None = None
    next_due: str | None = None
    tick_is_stored: bool = False


class Runner:
    def __init__(self, keeper: Keeper, generation: Generation) -> None:
        self._keeper, self._generation, self._engine = keeper, generation, keeper.engine
        self._lines = {
            name: _Line(kind, keeper.clock.now()) for name, kind in generation.jobs.items()
        }
        self._looking, self._room = anyio.Lock(), Bell()
        self._task: Task[None] | None = None
        self._failing, self._lines_are_open = False, True

    async def start(self, *, background: bool) -> None:
        with suppress(StoreError):  # it is tried again, and a host may only be there to read
            await events.announce(self._keeper, self._generation)
        if background and self._lines:
            self._task = Task(self._run_forever, name="plugward jobs")

    async def stop(self) -> None:
        """A job that does not end in time is cancelled, and is due again at once."""
        async with self._looking:  # so that no job is left claimed and not begun
            self._lines_are_open = False
            if self._task is not None:
                await self._task.stop()
        give_up = time.monotonic() + _LAST_CALL
        for task in self._running():
            await task.join(max(give_up - time.monotonic(), 0))
        for task in (left := self._running()):
            task.cancel()
        for task in left:
            await task.join()

    async def run_due(self) -> int:
        """Go on until nothing is due or running here. Return the number of attempts begun."""
        count = 0
        while True:
            count += (begun := await self._look())
            if not (running := self._running()) and not begun:
                return count
            for task in running:
                await task.join()

    def _running(self) -> list[Task[None]]:
        return [task for line in self._lines.values() for task in line.running]

    async def _run_forever(self) -> None:
        while True:
            with self._outlasting_outages():
                await self._look()
                await events.announce(self._keeper, self._generation)
            with anyio.move_on_after(_POLL):
                await self._room.wait()

    @contextmanager
    def _outlasting_outages(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failing:
                cause = error if isinstance(error, PlugwardError) else type(error).__name__
                logger.warning("jobs are held up, and will be tried again: %s", cause)
            self._failing = True
        else:
            self._failing = False

    async def _look(self) -> int:
        async with self._looking:
            if not self._lines_are_open:  # a `run_due` has outlasted its generation
                return 0
            for line in self._lines.values():
                if line.kind.schedule is not None:
                    await self._tick(line)
            keys = {layout.QUEUES + name: line for name, line in self._lines.items()}
            found = await self._engine.reader.read(keys, self._engine.deadline())
            begun, now = 0, id_floor(self._keeper.clock.now())
            for key, line in keys.items():
                revision = found[key].revision if key in found else None
                has_news = revision != line.revision or (line.next_due or "z") <= now
                if has_news and len(line.running) < MAX_RUNNING:
                    begun += await self._take(line, now)
                    line.revision = revision
            return begun

    async def _take(self, line: _Line, now: str) -> int:
        room = MAX_RUNNING - len(line.running)
        page = await self._engine.reader.scan(queue.marks_of(line.kind.queue), "", room)
        marks = {mark: queue.read_mark(mark) for mark in page}
        # If any is due, that has us look again, and find what comes after.
        line.next_due = min((due for due, _ in marks.values()), default=None)
        if not (ready := {mark: id for mark, (due, id) in marks.items() if due <= now}):
            return 0
        claim, keys = partial(self._claim, line.kind, list(ready)), ready.values()
        claimed, deadline = await self._engine.write(claim, [layout.JOBS + id for id in keys])

        def ended(task: Task[None]) -> None:
            line.running.discard(task)
            self._room.ring()

        for job in claimed:
            run = partial(self._run, line.kind, job, deadline)
            line.running.add(Task(run, name=f"plugward job {job.queue}", on_end=ended))
        return len(claimed)

    async def _claim(
        self, kind: JobKind, marks: list[str], draft: Draft
    ) -> tuple[list[Job], float]:
        """The timeout counts from here, so it ends within the lease however slow the commit."""
        clock, timeout, claimed = self._keeper.clock, kind.callback.timeout, []
        now, deadline = clock.now(), time.monotonic() + timeout
        for mark in marks:
            _, id = queue.read_mark(mark)
            try:
                job = await queue.find(draft, id)
            except StoreError:  # a damaged one, which `doctor` names, must not block the rest
                draft.delete(mark)
                continue
            if job is None or job.status == "failed" or job.run_at > now:
                continue
            if job.cancelled:
                await queue.remove(draft, job)
                continue
            if job.status == "running":
                job.error = "its worker stopped before the job was done"
            if jobs.kills_its_workers(job, kind.attempts):
                await queue.move(draft, job, "failed", now)
                continue
            job.attempts, job.lease = job.attempts + 1, clock.new_id(now)
            await queue.move(draft, job, "running", now + jobs.lease_for(timeout))
            claimed.append(job)
        return claimed, deadline

    async def _run(self, kind: JobKind, job: Job, deadline: float) -> None:
        running_cause.set(job.cause)
        diagnostics, error, stopped = self._keeper.diagnostics, None, True
        try:
            context = JobContext(job.id, job.attempts, job.created_at)
            arguments = (_payload(kind, job), context)[: 1 + kind.takes_context]
            await kind.callback.run(*arguments, deadline=deadline)
            stopped = False
        except Fault as fault:
            inputs = [Json(layout.encode(job.payload))]
            diagnostics.warn(job.plugin_id, f"its job {job.name!r}", fault, inputs)
            error, stopped = diagnostics.describe(fault, inputs)[:_MAX_ERROR], False
        finally:
            with anyio.CancelScope(shield=True), self._outlasting_outages():  # else its lease ends
                end = partial(self._end, kind, job, error, stopped)
                await self._engine.write(end, (layout.JOBS + job.id,))

    async def _end(
        self, kind: JobKind, ran: Job, error: str | None, stopped: bool, draft: Draft
    ) -> None:
        if (job := await queue.find(draft, ran.id)) is None or job.lease != ran.lease:
            return  # it was removed, or is another worker's by now
        now, job.lease = self._keeper.clock.now(), None
        if job.cancelled or (error is None and not stopped):
            await queue.remove(draft, job)
        elif stopped:
            job.attempts -= 1
            await queue.move(draft, job, "waiting", now)
        elif job.attempts >= kind.attempts:
            job.error = error
            await queue.move(draft, job, "failed", now)
        else:
            job.error = error
            await queue.move(draft, job, "waiting", now + jobs.pause_after(job.attempts))

    async def _tick(self, line: _Line) -> None:
        """Whichever host first finds a tick due queues it, in the commit that notes it as done."""
        kind, clock, key = line.kind, self._keeper.clock, layout.TICKS + line.kind.queue
        schedule, now = kind.schedule, clock.steady_now()
        assert schedule is not None

        async def work(draft: Draft) -> datetime:
            stored = await draft.get(key, datetime)
            if (last := stored or line.last_tick) > now + _WRONG_CLOCK:
                last = now
            if tick := schedule.latest(last, now):
                job = Job(
                    id=clock.new_id(now),
                    plugin_id=kind.plugin.id,
                    name=kind.name,
                    payload=tick,
                    created_at=now,
                    run_at=tick,
                )
                await queue.add(draft, job)
            if (last := tick or last) != stored:
                draft.put(key, last)
            return last

        is_sound = line.tick_is_stored and line.last_tick <= now + _WRONG_CLOCK
        if not is_sound or schedule.latest(line.last_tick, now):
            line.last_tick, line.tick_is_stored = await self._engine.write(work, (key,)), True


def _payload(kind: JobKind, job: Job) -> object:
    try:
        if kind.events:
            return events.event_of(job.payload)
        return kind.decoder.decode(layout.encode(job.payload))
    except (msgspec.MsgspecError, KeyError, TypeError) as error:
        raise Fault("state_invalid", "got a payload that does not fit its type", error) from None
