"""Work that outlasts a crash: what `api.job` returns, and what its handler is told."""

from datetime import datetime
from typing import Protocol, TypeVar

from msgspec import Struct

from plugward.sdk._state import Effect

T_contra = TypeVar("T_contra", contravariant=True)


class JobContext(Struct, frozen=True):
    id: str
    """The same at each attempt. A job can run twice, so pass it on as an idempotency key."""
    attempt: int
    """From 1."""
    created_at: datetime


class JobHandle(Protocol[T_contra]):
    """Queues jobs for one handler. A job with a `key` takes the place of a waiting one with it."""

    @property
    def name(self) -> str: ...

    def later(
        self, payload: T_contra, *, at: datetime | None = None, key: str | None = None
    ) -> Effect:
        """An effect: the job exists if and only if the decision, or the report, commits.

        So a policy's job is queued whether or not the tool then runs. A shadow plugin's is only
        recorded.
        """

    async def enqueue(
        self,
        payload: T_contra,
        *,
        at: datetime | None = None,
        key: str | None = None,
        session_key: str | None = None,
    ) -> str:
        """Outside a guard. Returns the job's id. An erasure of `session_key` removes the job."""

    async def cancel(self, key: str) -> bool:
        """Take back the job with this key, if there is one. A run that has begun goes on."""
