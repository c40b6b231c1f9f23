"""Jobs in a draft: queueing, claiming, and ending them.

Beside its own record, a job has a mark that sorts by when it is due, and counts in its queue's
length. Only the writer touches a queue, so calls that queue jobs never race for it in one process.
"""

from datetime import datetime

from plugward.host._base.clock import id_floor
from plugward.host._model import jobs, layout
from plugward.host._model.jobs import Job, JobStatus, Queue
from plugward.host._storage.draft import Draft
from plugward.sdk import StoreError


def propose(draft: Draft, job: Job) -> None:
    """Have the job queued when the draft commits. If its queue is full, the commit fails."""
    draft.put(layout.JOBS + job.id, job)
    draft.jobs.append(job)


async def admit(draft: Draft, job: Job) -> None:
    """In the writer, for a job that was proposed."""
    if not await add(draft, job):
        message = f"{job.queue} already has {jobs.MAX_QUEUED:,} jobs; see `plugward jobs list`"
        raise StoreError(message, code="jobs_full")


async def add(draft: Draft, job: Job) -> bool:
    """Say whether there was room. A refusal is counted, if the draft commits all the same."""
    if job.key is not None and (earlier := await with_key(draft, job.queue, job.key)):
        await cancel(draft, earlier, job.created_at)
    queue = await _queue(draft, job)
    if has_room := queue.length < jobs.MAX_QUEUED:
        queue.length += 1
        draft.put(layout.JOBS + job.id, job)
        draft.put(_mark(job), True)
        if job.key is not None:
            draft.put(_key(job.queue, job.key), job.id)
    else:
        queue.dropped += 1
    draft.put(layout.QUEUES + job.queue, queue)
    return has_room


async def find(draft: Draft, id: str) -> Job | None:
    return await draft.get(layout.JOBS + id, Job)


async def with_key(draft: Draft, queue: str, key: str) -> Job | None:
    id = await draft.get(_key(queue, key), str)
    return await find(draft, id) if id else None


async def cancel(draft: Draft, job: Job, now: datetime) -> None:
    """One that is running stays until it has ended, so that an erasure can wait for it."""
    if not jobs.is_leased(job, now):
        await remove(draft, job)
        return
    if job.key is not None:
        draft.delete(_key(job.queue, job.key))
    job.key, job.cancelled = None, True
    draft.put(layout.JOBS + job.id, job)


async def remove(draft: Draft, job: Job) -> None:
    queue = await _queue(draft, job)
    if (length := queue.length - 1) > 0:
        queue.length = length
        draft.put(layout.QUEUES + job.queue, queue)
    else:
        draft.delete(layout.QUEUES + job.queue)
    draft.delete(layout.JOBS + job.id)
    draft.delete(_mark(job))
    if job.key is not None:
        draft.delete(_key(job.queue, job.key))


async def find_each(draft: Draft, ids: list[str]) -> list[Job]:
    await draft.load(layout.JOBS + id for id in ids)
    return [job for id in ids if (job := await find(draft, id))]


async def remove_each(ids: list[str], draft: Draft) -> None:
    for job in await find_each(draft, ids):
        await remove(draft, job)


async def move(draft: Draft, job: Job, status: JobStatus, run_at: datetime) -> None:
    draft.delete(_mark(job))
    job.status, job.run_at = status, run_at
    draft.put(layout.JOBS + job.id, job)
    if status != "failed":
        draft.put(_mark(job), True)
    if status == "waiting":
        draft.put(layout.QUEUES + job.queue, await _queue(draft, job))


def marks_of(queue: str) -> str:
    return f"{layout.DUE}{queue}/"


def read_mark(key: str) -> tuple[str, str]:
    """When the job is due, as `id_floor` writes it, and its id."""
    _, due, id = key.rsplit("/", 2)
    return due, id


def _mark(job: Job) -> str:
    return f"{marks_of(job.queue)}{id_floor(job.run_at)}/{job.id}"


def _key(queue: str, key: str) -> str:
    return f"{layout.JOB_KEYS}{queue}/{layout.digest(key)}"


async def _queue(draft: Draft, job: Job) -> Queue:
    return await draft.get(layout.QUEUES + job.queue, Queue) or Queue()
