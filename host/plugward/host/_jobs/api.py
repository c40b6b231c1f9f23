"""`host.jobs`: the operator's side."""

import builtins
from collections.abc import AsyncIterator, Callable
from functools import partial

from plugward.host._base.paging import mapped
from plugward.host._base.values import Json, check_name, check_page
from plugward.host._jobs import events, queue
from plugward.host._jobs.runner import Runner
from plugward.host._model import layout
from plugward.host._model.jobs import Job, JobStatus, Queue, is_leased
from plugward.host._model.redaction import Redactor
from plugward.host._state.keeper import Keeper
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import not_running
from plugward.sdk import NotFoundError, UsageError
from plugward.stores import Record


class Jobs:
    """The jobs of every host on the store. Their payloads are shown redacted and cut."""

    def __init__(
        self, keeper: Keeper, redactor: Redactor, runner: Callable[[], Runner | None]
    ) -> None:
        self._engine, self._clock = keeper.engine, keeper.clock
        self._redactor, self._runner = redactor, runner

    async def list(
        self,
        *,
        status: JobStatus | None = None,
        plugin_id: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> builtins.list[Job]:
        """Oldest first. To page, pass the last id as `after`."""
        if status not in (None, "waiting", "running", "failed"):
            raise UsageError(f"status must be waiting, running or failed, not {status!r}")
        check_page(limit)
        found: builtins.list[Job] = []
        start = layout.JOBS + check_name(after or "", "after", blank=True)
        async for page in self._engine.reader.pages(layout.JOBS, start):
            listed = layout.decode_sound(page, Job).values()
            found += (
                j for j in listed if status in (None, j.status) and plugin_id in (None, j.plugin_id)
            )
            if len(found) >= limit:
                break
        return [self._shown(job) for job in found[:limit]]

    async def queues(self) -> dict[str, Queue]:
        """Each queue that is not empty, by `PLUGIN/NAME`."""
        found = layout.decode_sound(
            await self._engine.reader.collect(layout.QUEUES, "", None), Queue
        )
        return {key.removeprefix(layout.QUEUES): each for key, each in found.items()}

    async def retry(self, id: str) -> Job:
        """Make a failed or waiting job due now, with all its attempts."""

        async def work(draft: Draft) -> Job:
            job, now = await _require(draft, id), self._clock.now()
            if is_leased(job, now):
                raise UsageError(f"the job {id} is running", code="job_running")
            job.attempts, job.lease, job.cancelled = 0, None, False
            await queue.move(draft, job, "waiting", now)
            return job

        return self._shown(await self._engine.write(work, ()))

    async def cancel(self, id: str) -> Job:
        """Remove a job. A run that has begun goes on, and is not repeated."""

        async def work(draft: Draft) -> Job:
            await queue.cancel(draft, job := await _require(draft, id), self._clock.now())
            return job

        return self._shown(await self._engine.write(work, ()))

    async def run_due(self) -> int:
        """Run what is due now, and count the attempts. A background host does so by itself."""
        self._engine.reader.require_home()
        if (runner := self._runner()) is None:
            raise not_running()
        return await runner.run_due()

    def _shown(self, job: Job) -> Job:
        scrubber = self._redactor.scrubber([payload := Json(layout.encode(job.payload))])
        job.payload = Json(layout.encode(scrubber.value(payload))).copy()
        job.key = job.key and scrubber.text(job.key)
        return job


def ids_where(engine: Engine, chosen: Callable[[Job], bool]) -> AsyncIterator[list[str]]:
    def pick(page: dict[str, Record]) -> list[str]:
        found = (layout.decode(key, record.value, Job) for key, record in page.items())
        return [job.id for job in found if chosen(job)]

    return mapped(engine.reader.pages(layout.JOBS), pick)


async def forget_plugin(engine: Engine, plugin_id: str) -> None:
    await engine.write(partial(events.unsubscribe, plugin_id), ())
    async for ids in ids_where(engine, lambda job: job.plugin_id == plugin_id):
        await engine.write(partial(queue.remove_each, ids), ())
    await purge.delete_prefix(engine, f"{layout.TICKS}{plugin_id}/")


async def _require(draft: Draft, id: str) -> Job:
    if (job := await queue.find(draft, check_name(id, "the job id"))) is None:
        raise NotFoundError(f"there is no job {id!r}; it may be done", code="unknown_job")
    return job
