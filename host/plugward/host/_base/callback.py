"""Running plugin code, so that whatever it does comes back as a value or as a `Fault`."""

import contextvars
import inspect
import math
import threading
import time
from collections.abc import Callable
from typing import Any, Literal

import anyio

from plugward._concurrency import Task, WorkerThread
from plugward.host._base.stalls import Stalls
from plugward.sdk import PlugwardError

MAX_THREADS = 64
"""For each callback, counting the threads that were abandoned and still run."""

_CANCEL_GRACE = 0.05

Place = Literal["inline", "task", "thread"]


class Fault(Exception):
    """Plugin code failed. `summary` is safe to show a model; `error` may hold anything."""

    def __init__(self, code: str, summary: str, error: BaseException | None = None) -> None:
        super().__init__(summary)
        self.code, self.summary, self.error = code, summary, error

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        if isinstance(error, Fault):
            return error
        if isinstance(error, PlugwardError):
            return cls(error.code, f"raised {type(error).__name__} ({error.code})", error)
        return cls("plugin_error", f"raised {type(error).__name__}", error)

    @classmethod
    def overrun(cls, timeout: float) -> "Fault":
        return cls("plugin_timeout", f"did not finish within {timeout:.3g} s")

    @classmethod
    def bad_verdict(cls, value: object, expected: str) -> "Fault":
        if inspect.iscoroutine(value):
            value.close()
        return cls("bad_verdict", f"returned {type(value).__name__}, not {expected}")


def is_async(fn: Callable[..., object]) -> bool:
    return any(map(inspect.iscoroutinefunction, (fn, inspect.unwrap(fn), type(fn).__call__)))


def off_the_loop(fn: Callable[..., object]) -> Place:
    """The place for code that may take its time."""
    return "task" if is_async(fn) else "thread"


class Callback:
    """A plugin's function, with its deadline and the place where it runs.

    `inline` is the cheapest, but cannot be stopped, so the clock is read afterwards. A `task` or
    a `thread` is left behind at its deadline, even if it ignores cancellation.
    """

    def __init__(self, fn: Callable[..., Any], timeout: float, place: Place = "task") -> None:
        self.fn, self.timeout, self.place = fn, timeout, place
        self._threads = threading.Semaphore(MAX_THREADS)

    async def run(
        self, *args: object, deadline: float = math.inf, stalls: Stalls | None = None
    ) -> Any:
        """Raises `Fault`. Time for which other calls held up the loop does not use up the timeout.

        `stalls` measures that time. The `deadline`, which is the whole check's, holds regardless.
        """
        if self.place == "inline":
            return self.run_inline(args)
        stalls = stalls or Stalls()
        started, stalled = time.monotonic(), stalls.seconds

        def used() -> float:
            return time.monotonic() - started - (stalls.seconds - stalled)

        def left() -> float:
            return min(self.timeout - used(), deadline - time.monotonic())

        task = Task(lambda: self.call(*args), name="plugward plugin")
        try:
            while not (finished := await task.join(max(left(), 0))) and left() > 0:
                continue
        finally:
            if not task.done:
                task.cancel()
        if not finished:
            await task.join(_CANCEL_GRACE)
            raise Fault.overrun(max(min(self.timeout, deadline - started), 0))
        if isinstance(task.error, KeyboardInterrupt):
            raise task.error
        if task.error is not None:
            raise Fault.of(task.error)
        if used() > self.timeout:
            raise Fault.overrun(self.timeout)
        return task.value

    def run_inline(self, args: tuple[object, ...]) -> Any:
        started = time.monotonic()
        try:
            value = self.fn(*args)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise Fault.of(error) from None
        if time.monotonic() - started > self.timeout:
            raise Fault.overrun(self.timeout)
        return value

    async def call(self, *args: object) -> Any:
        """Run with no deadline and let errors through, for code that the caller is waiting on."""
        value = await self._in_thread(args) if self.place == "thread" else self.fn(*args)
        return await value if inspect.isawaitable(value) else value

    async def _in_thread(self, args: tuple[object, ...]) -> Any:
        def work() -> Any:
            try:
                return context.run(self.fn, *args)
            finally:
                self._threads.release()

        context = contextvars.copy_context()
        while not self._threads.acquire(blocking=False):  # noqa: ASYNC110 - freed by a thread
            await anyio.sleep(0.005)
        thread = WorkerThread("plugward-plugin")
        try:
            return await thread.run(work)
        finally:
            thread.close()
