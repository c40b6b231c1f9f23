"""Putting back in its place a decision whose record was logged late. No I/O.

A decision that changes nothing is buffered, so its record can follow that of a write which it never
saw. Replayed after that write, it would seem to change under the very same configuration.
"""

import heapq
from collections import deque
from datetime import datetime

from plugward.host._model.records import DecisionRecord

WINDOW = 4096
"""A record is moved up by at most this many places."""


class Window:
    def __init__(self) -> None:
        self._heap: list[tuple[int, bool, int, DecisionRecord]] = []
        self._writes: dict[str | None, deque[tuple[int, datetime]]] = {}
        """For each root session, the position and time of its writes that are in the window."""

    @property
    def full(self) -> bool:
        return len(self._heap) >= WINDOW

    def push(self, record: DecisionRecord) -> None:
        root, place = record.root_uid or record.session_uid, record.position
        if record.state_at is None:
            self._writes.setdefault(root, deque()).append((place, record.at))
        else:
            for position, written_at in reversed(self._writes.get(root, ())):
                if written_at <= record.state_at:
                    break
                place = position
        heapq.heappush(self._heap, (place, place == record.position, record.position, record))

    def pop(self) -> DecisionRecord | None:
        if not self._heap:
            return None
        record = heapq.heappop(self._heap)[-1]
        if record.state_at is None:
            root = record.root_uid or record.session_uid
            self._writes[root].popleft()
            if not self._writes[root]:
                del self._writes[root]
        return record
