"""The writer's memory of the records that it last committed."""

from plugward.stores import Record

_MAX_BYTES = 8 * 2**20
_OVERHEAD = 256  # bytes of Python objects for each record, roughly
_PAUSE = 256  # commits for which nothing is remembered, after a conflict


class Recent:
    """Lets a batch skip its read. The commit checks revisions, so a stale one costs a retry."""

    def __init__(self) -> None:
        self.records: dict[str, Record | None] = {}
        self._bytes = 0
        self._paused_for = 0

    def committed(self, records: dict[str, Record | None], read: dict[str, int]) -> None:
        if self._paused_for:
            self._paused_for -= 1
            return
        known = self.records
        for key, record in records.items():
            if key in known:
                old = known[key]
                self._bytes -= len(old[1]) if old else 0
            elif key in read:
                self._bytes += _OVERHEAD + len(key)
            else:
                continue  # what is written without being read is seldom read soon after
            self._bytes += len(record[1]) if record else 0  # `value` raises if it is damaged
            known[key] = record
        if self._bytes > _MAX_BYTES:
            self.records, self._bytes = {}, 0

    def forget(self) -> None:
        """Another process writes here too, or a commit failed. Read afresh for a while."""
        self.records, self._bytes, self._paused_for = {}, 0, _PAUSE
