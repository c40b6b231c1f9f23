"""A fair queue for each contended record, within this process."""

import time
from collections.abc import Iterable

import anyio


class _Queue:
    def __init__(self) -> None:
        self.lock = anyio.Lock(fast_acquire=True)
        self.members = 0


class Turns:
    """Optimistic work that has lost a race lines up here, or n racers would cost n² attempts.

    This is only about throughput. Correctness rests on the revision check of each commit.
    """

    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}

    def contended(self, keys: Iterable[str]) -> set[str]:
        return self._queues.keys() & keys if self._queues else set()

    async def take(self, keys: Iterable[str], deadline: float) -> bool:
        """Get the turn on all the keys, or on none. Taking them in order avoids deadlock."""
        taken: list[str] = []
        try:
            with anyio.move_on_after(deadline - time.monotonic()):
                for key in sorted(keys):
                    await self._take(key)
                    taken.append(key)
                taken = []
                return True
            return False
        finally:
            self.release(taken)

    def release(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._queues[key].lock.release()
            self._leave(key)

    async def _take(self, key: str) -> None:
        queue = self._queues[key] = self._queues.get(key) or _Queue()
        queue.members += 1
        try:
            await queue.lock.acquire()
        except BaseException:
            self._leave(key)
            raise

    def _leave(self, key: str) -> None:
        self._queues[key].members -= 1
        if not self._queues[key].members:
            del self._queues[key]
