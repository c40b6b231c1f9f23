"""A private database on disk, for work whose notes may not fit in memory."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from plugward.sdk import StoreError


class Scratch:
    """It has one user, so it never waits for a lock or a disk flush."""

    def __init__(self, tables: str) -> None:
        # Without a name SQLite makes a private file, which is gone even after `kill -9`.
        self._connection = sqlite3.connect("", isolation_level=None)
        self._connection.executescript(f"""
            PRAGMA temp_store = FILE;
            PRAGMA journal_mode = OFF;
            PRAGMA synchronous = OFF;
            {tables}
        """)

    def close(self) -> None:
        self._connection.close()

    def run(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            message = f"a scratch file failed ({error}); give it room, or set TMPDIR"
            raise StoreError(message) from error

    def run_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        for row in rows:
            self.run(statement, *row)
