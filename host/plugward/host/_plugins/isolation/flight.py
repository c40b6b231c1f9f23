"""One call to a child, from the moment it is sent until the child has ended it."""

import math
from collections.abc import Sequence
from contextvars import Context

from msgspec import Raw

from plugward._concurrency import Promise, Task
from plugward.host._base.callback import Fault
from plugward.host._plugins.isolation import failures
from plugward.host._plugins.isolation.messages import MAX_ANSWER, Answer
from plugward.sdk import PlugwardError, PolicyContext, Transaction, UsageError

MAX_TRAFFIC = 64 * 2**20
"""The bytes that a guard or a transaction may read and write, all of which its draft holds."""


class Flight:
    promise: Promise[Raw]
    context: Context
    """The caller's context variables, under which the child's requests are served."""
    started: float
    excused: float

    id = 0
    cancelled = False
    overrun: Fault | None = None
    kill_at = math.inf
    serving: Sequence[Task[None]] = ()
    error: Exception | None = None
    """The latest that the host met with one of its requests."""
    _traffic = 0

    def __init__(
        self,
        timeout: float = math.inf,
        *,
        deadline: float = math.inf,
        ctx: PolicyContext | None = None,
        tx: Transaction | None = None,
        reads_a_draft: bool = False,
        synchronous: bool = False,
        most: int = MAX_ANSWER,
    ) -> None:
        """`ctx` and `tx` are all that the child can reach through this call, and only meanwhile."""
        self.timeout, self.deadline, self.ctx, self.tx = timeout, deadline, ctx, tx
        self.reads_a_draft, self.synchronous, self.most = reads_a_draft, synchronous, most

    def due(self, excused: float) -> float:
        return self.started + self.timeout + (excused - self.excused)

    def count(self, size: int) -> None:
        self._traffic += size + 1024
        if self.reads_a_draft and self._traffic > MAX_TRAFFIC:
            self.promise.fail(error := _over("its reads and writes are", MAX_TRAFFIC))
            self.ctx = self.tx = None
            raise error

    def stop_serving(self) -> None:
        """The draft is about to be committed or dropped, so nothing more may touch it."""
        if self.reads_a_draft:
            self.ctx = self.tx = None
        for task in self.serving:
            task.cancel()

    def land(self, answer: Answer) -> None:
        self.stop_serving()
        failure, error = answer.failure, self.error
        if self.overrun:
            self.promise.fail(self.overrun)
        elif error and self.reads_a_draft and not isinstance(error, PlugwardError):
            self.promise.fail(error)  # such as a conflict, which the child must not swallow
        elif failure and isinstance(error, PlugwardError) and error.code == failure.code:
            self.promise.fail(error)
        elif failure:
            self.promise.fail(failures.from_child(failure))
        elif len(answer.value) > self.most:
            self.promise.fail(_over("its answer is", self.most))
        else:
            self.promise.resolve(answer.value)


def _over(what: str, limit: int) -> UsageError:
    return UsageError(f"{what} over the limit of {limit:,} bytes", code="over_limit")
