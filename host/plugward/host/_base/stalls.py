"""Heavy work of one call, such as decoding large params, which holds up all the others.

It is moved to a thread or followed by a pause. Its time is also counted, so that other calls'
policies are not said to have overrun when they only had to wait.
"""

import time
from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")

NOTICEABLE = 0.005
"""Seconds. After a longer step on the loop, the other tasks get a turn."""

_MAX_THREADS = 4


class Stalls:
    def __init__(self) -> None:
        self._seconds = self._since = 0.0
        self._threads = 0
        self._limiter: anyio.CapacityLimiter | None = None

    @property
    def seconds(self) -> float:
        """For how long such work has gone on, since the host was made."""
        return self._seconds + (time.monotonic() - self._since if self._threads else 0)

    def count(self, seconds: float) -> None:
        self._seconds += seconds

    async def give_way(self, since: float) -> None:
        """If the step that began at `since` was long, count it and let the other tasks run."""
        if (elapsed := time.monotonic() - since) > NOTICEABLE:
            self.count(elapsed)
            await anyio.sleep(0.001)  # a bare checkpoint returns before tasks that a timer woke

    async def aside(self, work: Callable[[], T]) -> T:
        """Run work on large params in a thread. It stalls the loop too, by holding the GIL."""
        if not self._threads:
            # Not anyio's own limiter: the embedder's threads may fill it while they wait for us.
            self._since, self._limiter = time.monotonic(), anyio.CapacityLimiter(_MAX_THREADS)
        self._threads += 1
        try:
            return await anyio.to_thread.run_sync(
                work, abandon_on_cancel=True, limiter=self._limiter
            )
        finally:
            self._threads -= 1
            if not self._threads:
                self._seconds += time.monotonic() - self._since
