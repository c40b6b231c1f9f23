"""Putting back in its place a decision whose record was logged late. No I/O.

A decision that changes nothing is buffered, so its record can follow that of a write which it never
saw. Replayed after that write, it would seem to change under the very same configuration.
"""

import heapq
from collections import deque
from datetime import datetime

from plugward.host._model.records import DecisionRecord, Logged

WINDOW = 4096
"""A record is moved up by at most this many places."""


Entry = tuple[str, Logged]
"""With its id."""


class Window:
    def __init__(self) -> None:
        self._heap: list[tuple[int, bool, int, Entry]] = []
        self._writes: dict[str, deque[tuple[int, datetime]]] = {}
        """For each root session, the position and time of its writes that are in the window."""

    @property
    def full(self) -> bool:
        return len(self._heap) >= WINDOW

    def push(self, position: int, id: str, logged: Logged) -> None:
        place = position
        if root := _root_written_by(logged):
            self._writes.setdefault(root, deque()).append((position, logged.at))
        elif isinstance(logged, DecisionRecord) and logged.state_at is not None:
            for earlier, written_at in reversed(self._writes.get(_root_of(logged), ())):
                if written_at <= logged.state_at:
                    break
                place = earlier
        heapq.heappush(self._heap, (place, place == position, position, (id, logged)))

    def pop(self) -> Entry | None:
        if not self._heap:
            return None
        entry = heapq.heappop(self._heap)[-1]
        if root := _root_written_by(entry[1]):
            self._writes[root].popleft()
            if not self._writes[root]:
                del self._writes[root]
        return entry


def _root_written_by(logged: Logged) -> str | None:
    if isinstance(logged, DecisionRecord):
        return _root_of(logged) if logged.session_id and logged.state_at is None else None
    return logged.wrote


def _root_of(record: DecisionRecord) -> str:
    return record.root_uid or record.session_uid or ""
