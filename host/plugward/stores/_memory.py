"""A store that lasts as long as the object does."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Sequence
from itertools import takewhile
from operator import attrgetter

import anyio.lowlevel

from plugward.stores._protocol import ABSENT, Batch, Conflict, LogEntry, Record, Store

_position = attrgetter("position")


class MemoryStore(Store):
    """For tests and scratch work. Hosts on one event loop may share it, and reopen it."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._keys: list[str] = []
        self._log: list[LogEntry] = []
        self._log_by_id: dict[str, list[LogEntry]] = {}
        self._last_position = 0

    def __str__(self) -> str:
        return ":memory:"

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def read_nowait(self, keys: Collection[str]) -> dict[str, Record]:
        return {key: self._records[key] for key in keys if key in self._records}

    async def read(self, keys: Collection[str]) -> dict[str, Record]:
        return self.read_nowait(keys)

    async def scan(self, prefix: str, *, after: str = "", limit: int) -> dict[str, Record]:
        start = max(bisect_left(self._keys, prefix), bisect_right(self._keys, after))
        page = takewhile(lambda key: key.startswith(prefix), self._keys[start : start + limit])
        return {key: self._records[key] for key in page}

    async def commit(self, batch: Batch) -> None:
        # Let other tasks in, as a real store does, so that tests on this one meet real races.
        await anyio.lowlevel.checkpoint()
        if changed := [key for key, seen in batch.expect.items() if self._revision(key) != seen]:
            raise Conflict(changed)
        for key, value in batch.writes.items():
            self._write(key, None if value is None else Record(batch.revision, value))
        self._trim_log(batch.trim_log)
        for id, body in batch.log:
            self._last_position += 1
            entry = LogEntry(self._last_position, id, body)
            self._log.append(entry)
            self._log_by_id.setdefault(id, []).append(entry)

    async def read_log(
        self, *, after: int | None = None, limit: int, newest_first: bool = False
    ) -> list[LogEntry]:
        if newest_first:
            end = len(self._log) if after is None else bisect_left(self._log, after, key=_position)
            return self._log[max(0, end - limit) : end][::-1]
        start = bisect_right(self._log, after or 0, key=_position)
        return self._log[start : start + limit]

    async def find_log(self, ids: Sequence[str]) -> list[LogEntry]:
        return sorted(entry for id in set(ids) for entry in self._log_by_id.get(id, ()))

    async def remove_log(self, ids: Sequence[str]) -> None:
        for id in ids:
            for entry in self._log_by_id.pop(id, ()):
                del self._log[bisect_left(self._log, entry.position, key=_position)]

    async def reclaim(self, *, scrub: bool = False) -> None:
        pass

    def _revision(self, key: str) -> int:
        record = self._records.get(key)
        return record.revision if record else ABSENT

    def _write(self, key: str, record: Record | None) -> None:
        if record is not None:
            if key not in self._records:
                insort(self._keys, key)
            self._records[key] = record
        elif self._records.pop(key, None):
            del self._keys[bisect_left(self._keys, key)]

    def _trim_log(self, through: int) -> None:
        end = bisect_right(self._log, through, key=_position)
        for entry in self._log[:end]:
            siblings = self._log_by_id[entry.id]
            del siblings[0]
            if not siblings:
                del self._log_by_id[entry.id]
        del self._log[:end]
