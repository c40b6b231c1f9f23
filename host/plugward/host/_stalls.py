"""Keeping one call's heavy work from holding up the others, and from getting them the blame."""

import time
from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")

NOTICEABLE = 0.005
"""Seconds. A shorter step on the loop is not counted."""


class Stalls:
    def __init__(self) -> None:
        self._seconds = self._since = 0.0
        self._threads = 0

    @property
    def seconds(self) -> float:
        """For how long such work has gone on, since the host was made."""
        return self._seconds + (time.monotonic() - self._since if self._threads else 0)

    async def give_way(self, since: float) -> None:
        """If the step that began at `since` was long, count it and let the other tasks run."""
        if (elapsed := time.monotonic() - since) > NOTICEABLE:
            self._seconds += elapsed
            await anyio.sleep(0.001)  # a bare checkpoint returns before tasks that a timer woke

    async def aside(self, work: Callable[[], T]) -> T:
        """Run work on large params in a thread. It counts: a decoder holds the GIL throughout."""
        if not self._threads:
            self._since = time.monotonic()
        self._threads += 1
        try:
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
        finally:
            self._threads -= 1
            if not self._threads:
                self._seconds += time.monotonic() - self._since
