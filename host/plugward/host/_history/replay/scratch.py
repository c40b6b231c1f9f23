"""Where a replay keeps its state: on disk, since there is no end to the number of sessions."""

import sqlite3
from collections.abc import Collection, Mapping

from plugward.sdk import StoreError
from plugward.stores import Record


class Scratch:
    """A source for drafts. It has one user, so it never waits for a lock or a disk flush."""

    def __init__(self) -> None:
        # Without a name SQLite makes a private file, which is gone even after `kill -9`.
        self._connection = sqlite3.connect("", isolation_level=None)
        self._connection.executescript("""
            PRAGMA temp_store = FILE;
            PRAGMA journal_mode = OFF;
            PRAGMA synchronous = OFF;
            CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
        """)

    def close(self) -> None:
        self._connection.close()

    async def read(self, keys: Collection[str], deadline: float) -> dict[str, Record]:
        return {
            key: Record(1, value)
            for key in keys
            for (value,) in self._run("SELECT value FROM records WHERE key = ?", key)
            if value is not None
        }

    def write(self, changes: Mapping[str, bytes | None]) -> None:
        for key, value in changes.items():
            self._run("INSERT OR REPLACE INTO records VALUES (?, ?)", key, value)

    def _run(self, statement: str, *values: object) -> list[tuple[bytes | None]]:
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            message = f"the replay's scratch file failed ({error}); give it room, or set TMPDIR"
            raise StoreError(message) from error
