"""Sharing the interpreter between a saturated event loop and the threads that it waits for."""

import time

import anyio

from plugward._concurrency._promise import Bell

_OVERDUE = 0.001
_LONGEST_PAUSE = 0.004  # while all is well, since each look takes time from the calls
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
        pause = _OVERDUE
        while True:
            if not self._waits:
                await self._bell.wait()
            started, used = time.monotonic(), time.thread_time()
            await anyio.sleep(pause)
            now = time.monotonic()
            busy = time.thread_time() - used > (now - started) / 2
            overdue = now - next(iter(self._waits.values()), now) > _OVERDUE
            pause = _OVERDUE if busy and overdue else min(2 * pause, _LONGEST_PAUSE)
            if busy and overdue:
                time.sleep(_NAP)  # noqa: ASYNC251 - the point is to block
