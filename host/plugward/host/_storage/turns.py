"""A fair queue for each contended record, within this process.

Slow work that has lost a race lines up here. This is only about throughput: correctness rests on
the check of each draft's reads at its commit.
"""

import time
from collections.abc import Iterable

import anyio


class Handover:
    """The latest value of a record that its holders, one after another, have sent to the writer."""

    def __init__(self) -> None:
        self.values: dict[str, bytes | None] = {}
        self.discarded = False
        """Whether one of them failed, so that the values will never be stored."""


class _Queue:
    def __init__(self) -> None:
        self.lock = anyio.Lock(fast_acquire=True)
        self.members = 0
        self.handover = Handover()


class Turns:
    def __init__(self) -> None:
        self.queues: dict[str, _Queue] = {}

    def contended(self, keys: Iterable[str]) -> set[str]:
        return self.queues.keys() & keys if self.queues else set()

    async def take(self, keys: Iterable[str], deadline: float) -> "Turn | None":
        """Get the turn on all the keys, or on none. Taking them in order avoids deadlock."""
        turn = Turn(self)
        try:
            with anyio.move_on_after(deadline - time.monotonic()):
                for key in sorted(keys):
                    await turn.join(key)
                return turn
        except BaseException:
            turn.end()
            raise
        turn.end()
        return None


class Turn:
    """One piece of work's hold on some queues."""

    def __init__(self, turns: Turns) -> None:
        self._queues = turns.queues
        self._joined: list[str] = []
        self._handover: Handover | None = None
        self.held: set[str] = set()

    async def join(self, key: str) -> None:
        queue = self._queues[key] = self._queues.get(key) or _Queue()
        queue.members += 1
        self._joined.append(key)
        await queue.lock.acquire()
        self.held.add(key)

    def take_handover(self) -> dict[str, bytes | None]:
        """What the holder before wrote, so that this one need not wait for its commit."""
        if len(self.held) != 1:
            return {}
        [queue] = (self._queues[key] for key in self.held)
        if queue.handover.discarded:
            queue.handover = Handover()
        self._handover = queue.handover
        return self._handover.values

    def hand_over(self, writes: dict[str, bytes | None], read: dict[str, bytes | None]) -> int:
        """Let the next in line start on these writes, if this turn built on a handover too.

        Return how many can now follow without waiting for their commit.
        """
        if self._handover is None or not self.held <= writes.keys():
            return 0
        self._handover.values = read | {key: writes[key] for key in self.held}
        behind = sum(self._queues[key].lock.statistics().tasks_waiting for key in self.held)
        self._release()
        return behind

    def discard_handover(self) -> None:
        if self._handover is not None:
            self._handover.discarded, self._handover = True, None

    def end(self) -> None:
        for key in self.held:  # it was not passed on, and the record may have changed since
            self._queues[key].handover = Handover()
        self._release()
        while self._joined:
            key = self._joined.pop()
            self._queues[key].members -= 1
            if not self._queues[key].members:
                del self._queues[key]

    def _release(self) -> None:
        while self.held:
            self._queues[self.held.pop()].lock.release()
