"""What a job is, and when it runs again. No I/O."""

from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

JobStatus = Literal["waiting", "running", "failed"]

MAX_QUEUED = 100_000
"""For each handler, counting the failed jobs that are kept."""

_LONGEST_PAUSE = 3600
_FEWEST_LEASES = 5


class Cause(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Whose a job is, so that an erasure can find it."""

    session_key: str = ""
    session_uid: str | None = None
    principal: str | None = None
    attrs: dict[str, Any] | None = None
    decision_id: str | None = None


class Job(Struct, kw_only=True):
    """A job that is not done yet. One that has succeeded is removed."""

    id: str
    plugin_id: str
    name: str
    payload: Any
    created_at: datetime
    run_at: datetime
    """When it is due. While it runs, that is when its lease ends."""
    status: JobStatus = "waiting"
    key: str | None = None
    attempts: int = 0
    error: str | None = None
    """Why the last attempt failed."""
    lease: str | None = None
    cause: Cause = Cause()
    cancelled: bool = False
    """Whether it goes when this run ends, however it ends."""

    @property
    def queue(self) -> str:
        return f"{self.plugin_id}/{self.name}"


class Queue(Struct):
    """Every change that makes a job due sooner rewrites it, so workers need watch nothing else."""

    length: int = 0
    dropped: int = 0
    """Events and ticks that found it full."""


class Subscription(Struct):
    """A durable handler of events, as the processes that have not loaded its plugin know it."""

    events: list[str]
    seen_at: datetime


def pause_after(attempts: int) -> timedelta:
    return timedelta(seconds=min(2 ** min(attempts - 1, 20), _LONGEST_PAUSE))


def lease_for(timeout: float) -> timedelta:
    """The handler is stopped at its timeout. The rest is for its report, and for other clocks."""
    return timedelta(seconds=timeout + min(timeout, 60))


def is_leased(job: Job, now: datetime) -> bool:
    return job.status == "running" and now < job.run_at


def kills_its_workers(job: Job, attempts: int) -> bool:
    """For a job whose lease has ended. It may not even have begun, so one loss is never enough."""
    return job.status == "running" and job.attempts >= max(attempts, _FEWEST_LEASES)
