"""Where a replay keeps its state: on disk, since there is no end to the number of sessions."""

from collections.abc import Collection, Mapping

from plugward.host._history.scratch import Scratch
from plugward.stores import Record


class ScratchRecords(Scratch):
    """A source for drafts."""

    def __init__(self) -> None:
        super().__init__("CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID")

    async def read(self, keys: Collection[str], deadline: float) -> dict[str, Record]:
        return {
            key: Record(1, value)
            for key in keys
            for (value,) in self.run("SELECT value FROM records WHERE key = ?", key)
            if value is not None
        }

    def write(self, changes: Mapping[str, bytes | None]) -> None:
        self.run_each("INSERT OR REPLACE INTO records VALUES (?, ?)", changes.items())
