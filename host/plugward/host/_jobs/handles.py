"""The handle that `api.job` returns, and the jobs that its effects stand for."""

from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from msgspec import Raw

from plugward.host._base import values
from plugward.host._base.clock import as_utc
from plugward.host._base.values import check_name
from plugward.host._jobs import queue
from plugward.host._model.jobs import Cause, Job
from plugward.host._registry import JobKind
from plugward.host._state import sessions
from plugward.host._state.handles import untracked
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.sdk import Effect, PluginError, UsageError

running_cause: ContextVar[Cause | None] = ContextVar("plugward_job_cause", default=None)
"""Set while a job runs. What that job queues is erased with it."""

_LAST_MOMENT = datetime(
    2500, 1, 1, tzinfo=UTC
)  # marks sort only while their times are of one length


class Handle:
    def __init__(self, keeper: Keeper, kind: JobKind) -> None:
        self._keeper, self._kind, self.name = keeper, kind, kind.name

    def __repr__(self) -> str:
        return f"<job {self.name!r}>"

    def later(self, payload: Any, *, at: datetime | None = None, key: str | None = None) -> Effect:
        return Effect(self, key, (payload, at))

    @untracked
    async def enqueue(
        self,
        payload: Any,
        *,
        at: datetime | None = None,
        key: str | None = None,
        session_key: str | None = None,
    ) -> str:
        keeper, effect = self._keeper, self.later(payload, at=at, key=key)
        job = job_of(effect, keeper, self._kind.plugin.owner, keeper.clock.now())

        async def work(draft: Draft) -> None:
            job.cause = running_cause.get() or Cause()
            if session_key is not None:
                uid = (await sessions.require(draft, session_key)).uid
                job.cause = Cause(session_key=session_key, session_uid=uid)
            await queue.admit(draft, job)

        if not self._kind.plugin.shadow:
            await keeper.engine.write(work, ())
        return job.id

    @untracked
    async def cancel(self, key: str) -> bool:
        check_name(key, "a job's key")

        async def work(draft: Draft) -> bool:
            if job := await queue.with_key(draft, self._kind.queue, key):
                await queue.cancel(draft, job, self._keeper.clock.now())
            return job is not None

        return not self._kind.plugin.shadow and await self._keeper.engine.write(work, ())


def job_of(effect: Effect, keeper: Keeper, owner: str, now: datetime) -> Job:
    """Validate and copy an effect that `later` has made."""
    handle = effect.handle
    assert isinstance(handle, Handle)
    kind, (payload, at) = handle._kind, effect.value
    if kind.plugin.owner != owner or handle._keeper is not keeper:
        message = f"the handle of the job {kind.queue} belongs to another plugin or host"
        raise PluginError(message, code="foreign_handle")
    data, _ = values.round_trip(payload, values.STATE, f"the payload of {kind.queue}", kind.decoder)
    if (run_at := now if at is None else as_utc(at, "a job's `at`")) >= _LAST_MOMENT:
        raise UsageError(f"a job's `at` must lie before the year {_LAST_MOMENT.year}")
    return Job(
        id=keeper.clock.new_id(now),
        plugin_id=kind.plugin.id,
        name=kind.name,
        payload=Raw(data),
        created_at=now,
        run_at=run_at,
        key=None if effect.key is None else check_name(effect.key, "a job's key"),
    )
