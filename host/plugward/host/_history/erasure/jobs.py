"""The jobs' part of an erasure. One that is running is waited for, since it may yet write."""

import time
from functools import partial

import anyio

from plugward.host._history.erasure.census import Census
from plugward.host._jobs import queue
from plugward.host._jobs.api import ids_where
from plugward.host._model.jobs import Job, is_leased
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft

_POLL = 0.1  # seconds


async def remove(keeper: Keeper, census: Census, dry_run: bool) -> tuple[int, list[str]]:
    """Return how many were removed, and the ids of those that did not end in time."""

    def is_theirs(job: Job) -> bool:
        return census.covers(job.cause, job.cause.session_uid)

    engine, count = keeper.engine, 0
    if dry_run:
        return sum([len(ids) async for ids in ids_where(engine, is_theirs)]), []
    give_up = time.monotonic() + engine.reader.timeout
    while True:  # until none is found, since a job that has just ended may have queued another
        found, running = False, list[str]()
        async for ids in ids_where(engine, is_theirs):
            if ids:
                removed, left = await engine.write(partial(_remove_idle, keeper, ids), ())
                found, count, running = True, count + removed, running + left
        if not found or (running and time.monotonic() > give_up):
            return count, running
        await anyio.sleep(_POLL if running else 0)


async def _remove_idle(keeper: Keeper, ids: list[str], draft: Draft) -> tuple[int, list[str]]:
    jobs, now = await queue.find_each(draft, ids), keeper.clock.now()
    running = [job.id for job in jobs if is_leased(job, now)]
    for job in jobs:
        if job.id not in running:
            await queue.remove(draft, job)
    return len(jobs) - len(running), running
