"""An event loop in a thread of its own, for programs that have none."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import Context
from typing import TypeVar

from plugward.sdk import UsageError

T = TypeVar("T")


class LoopThread:
    """anyio's portal would not do: a forked child that drops one waits for a thread it lacks."""

    def __init__(self, name: str) -> None:
        self._loop = asyncio.new_event_loop()
        self._closing, self._closed = asyncio.Event(), False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=Context().run, args=[self._serve], name=name)
        self._thread.daemon = True
        self._thread.start()

    def submit(self, fn: Callable[[], Awaitable[T]]) -> Future[T]:
        """Run `fn` as a task, with the caller's context variables."""

        async def task() -> T:
            return await fn()

        with self._lock:  # or a task could arrive after the loop's last turn, and never end
            if self._closed:
                raise UsageError("the host is closed", code="not_running")
            return asyncio.run_coroutine_threadsafe(task(), self._loop)

    def require_outside(self) -> None:
        if threading.current_thread() is self._thread:
            message = "code that the host runs cannot wait for that same host"
            raise UsageError(message, code="wrong_loop")

    def close(self) -> None:
        """Cancel the tasks that are left, and end the thread."""
        with self._lock:
            self._closed = True
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())


def result_of(future: Future[T], *, interruptible: bool = True) -> T:
    """Wait for a task. If a signal interrupts the wait, as Ctrl-C does, the task is cancelled."""
    try:
        return future.result()
    except BaseException:
        if future.cancelled():
            raise UsageError("the host was closed during the call", code="not_running") from None
        if interruptible:
            future.cancel()
        raise
