"""Sharing the interpreter between a saturated event loop and the threads that it waits for."""

import time

import anyio

from plugward._concurrency._promise import Bell

_OVERDUE = 0.001
_NAP = 0.0001


class GilValve:
    """Naps on the loop, for a tenth of its time at most, while it is busy and a wait is overdue.

    A busy loop drops the GIL at each poll and takes it back before a waiting thread has woken. That
    also restarts the thread's switch timer, so it can starve for as long as the loop stays busy.
    """

    def __init__(self) -> None:
        self._waits: dict[object, float] = {}
        self._bell = Bell()

    def begin(self) -> object:
        """Note a wait for a thread. Pass the result to `end`."""
        self._waits[token := object()] = time.monotonic()
        self._bell.ring()
        return token

    def end(self, token: object) -> None:
        del self._waits[token]

    async def watch(self) -> None:
        """Run this in a task, for as long as the valve is in use."""
        while True:
            if not self._waits:
                await self._bell.wait()
            started, used = time.monotonic(), time.thread_time()
            await anyio.sleep(_OVERDUE)
            now = time.monotonic()
            busy = time.thread_time() - used > (now - started) / 2
            if busy and now - next(iter(self._waits.values()), now) > _OVERDUE:
                time.sleep(_NAP)  # noqa: ASYNC251 - the point is to block
