"""The SQLite store: reads on the event loop, commits on a thread of their own."""

import os
import random
import sqlite3
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import msgspec

from plugward._concurrency import WorkerThread
from plugward.sdk import StoreError
from plugward.stores import _sqlite_file as file
from plugward.stores._protocol import Batch, Conflict, LogEntry, Record, Store, prefix_end

_LOCK_PATIENCE = 0.25  # seconds; then the caller hears `busy` and decides whether to go on
_READ_PATIENCE = 5.0
_ROWS_A_STATEMENT = 64
_LAST_POSITION = 2**63 - 1

_RECORDS = "SELECT key, revision, value FROM records"
_LOG = "SELECT position, id, body FROM log"
_LISTED = "(SELECT value FROM json_each(?))"
_READ_ONE = f"{_RECORDS} WHERE key = ?"
_READ_MANY = f"{_RECORDS} WHERE key IN {_LISTED}"
_CHANGED = """
    SELECT expected.key FROM json_each(?) AS expected LEFT JOIN records USING (key)
    WHERE coalesce(records.revision, 0) != expected.value
"""
_UPSERT = """
    INSERT INTO records VALUES {}
    ON CONFLICT (key) DO UPDATE SET revision = excluded.revision, value = excluded.value
"""


class SqliteStore(Store):
    """One file in WAL mode with `synchronous=FULL`, for any number of processes on one machine."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._open: _Connections | None = None

    def __str__(self) -> str:
        return str(self.path)

    async def open(self) -> None:
        if self._open is not None:
            raise StoreError(f"the store {self} is already open; give each host its own")
        try:
            self._open = await anyio.to_thread.run_sync(_Connections, self.path)
        except (OSError, sqlite3.Error) as error:
            raise file.explain(self.path, error) from error

    async def close(self) -> None:
        connections, self._open = self._open, None
        if connections is not None:
            try:
                await connections.thread.run(connections.close)
            finally:
                connections.thread.close()

    def read_nowait(self, keys: Collection[str]) -> dict[str, Record] | None:
        rows = self._select_nowait(*_read_query(keys))
        return None if rows is None else _records(rows)

    async def read(self, keys: Collection[str]) -> dict[str, Record]:
        return _records(await self._select(*_read_query(keys)))

    async def scan(self, prefix: str, *, after: str = "", limit: int) -> dict[str, Record]:
        lower = "key > ?" if after >= prefix else "key >= ?"
        upper = prefix_end(prefix) or b""  # in SQLite, every text sorts before any blob
        query = f"{_RECORDS} WHERE {lower} AND key < ? ORDER BY key LIMIT ?"
        return _records(await self._select(query, (max(after, prefix), upper, limit)))

    async def commit(self, batch: Batch) -> None:
        connections = self._connections()
        try:
            await connections.thread.run(lambda: _commit(connections.writer, batch))
        except sqlite3.Error as error:
            raise file.explain(self.path, error) from error

    async def read_log(
        self, *, after: int | None = None, limit: int, newest_first: bool = False
    ) -> list[LogEntry]:
        if newest_first:
            query = f"{_LOG} WHERE position < ? ORDER BY position DESC LIMIT ?"
            start = _LAST_POSITION if after is None else after
        else:
            query = f"{_LOG} WHERE position > ? ORDER BY position LIMIT ?"
            start = after or 0
        return [LogEntry(*row) for row in await self._select(query, (start, limit))]

    async def find_log(self, ids: Sequence[str]) -> list[LogEntry]:
        query = f"{_LOG} WHERE id IN {_LISTED} ORDER BY position"
        return [LogEntry(*row) for row in await self._select(query, (_json(ids),))]

    async def verify(self) -> None:
        def first_problem() -> str:
            with closing(file.connect(self.path)) as connection:
                [(verdict,)] = connection.execute("PRAGMA integrity_check(1)")
                return str(verdict)

        try:
            verdict = await anyio.to_thread.run_sync(first_problem)
        except sqlite3.Error as error:
            raise file.explain(self.path, error) from error
        if verdict != "ok":
            raise file.damaged(self.path, " ".join(verdict.split()))

    def _connections(self) -> "_Connections":
        if self._open is None:
            raise StoreError(f"the store {self} is not open")
        return self._open

    def _select_nowait(self, query: str, values: Sequence[object]) -> list[Any] | None:
        """A WAL reader waits for no writer. It is turned away only during another's recovery."""
        try:
            # Always fetch all: an unfinished cursor would pin its snapshot for later reads.
            return self._connections().reader.execute(query, values).fetchall()
        except sqlite3.Error as error:
            if file.is_busy(error):
                return None
            raise file.explain(self.path, error) from error

    async def _select(self, query: str, values: Sequence[object]) -> list[Any]:
        give_up = time.monotonic() + _READ_PATIENCE
        while (rows := self._select_nowait(query, values)) is None:
            if time.monotonic() > give_up:
                raise StoreError(f"the store {self} is locked by another process", code="busy")
            await anyio.sleep(0.005)
        return rows


class _Connections:
    """`reader` belongs to the event loop, and `writer` to `thread`."""

    def __init__(self, path: Path) -> None:
        file.create_if_missing(path)
        self.writer = file.connect(path)
        try:
            self.reader = file.connect(path)
        except BaseException:
            self.writer.close()
            raise
        self.thread = WorkerThread("plugward-sqlite")

    def close(self) -> None:
        self.reader.close()
        self.writer.close()


def _read_query(keys: Collection[str]) -> tuple[str, tuple[str, ...]]:
    if len(keys) == 1:
        return _READ_ONE, tuple(keys)
    return _READ_MANY, (_json(list(keys)),)


def _records(rows: list[Any]) -> dict[str, Record]:
    return {key: Record(revision, value) for key, revision, value in rows}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _commit(connection: sqlite3.Connection, batch: Batch) -> None:
    _lock(connection)
    try:
        _apply(connection, batch)
        try:
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            # A commit that was not written is certainly lost. After any other failure, a failed
            # flush for one, recovery may still find it in the journal.
            if error.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
                raise
            message = f"a commit failed midway ({error}) and may have been applied"
            raise StoreError(message, code="commit_unknown") from error
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def _lock(connection: sqlite3.Connection) -> None:
    """Take the write lock, trying at an even pace.

    SQLite's own busy handler waits longer after each miss, which starves whoever came first.
    """
    give_up = time.monotonic() + _LOCK_PATIENCE
    while True:
        try:
            connection.execute("BEGIN IMMEDIATE")
            return
        except sqlite3.OperationalError as error:
            if not file.is_busy(error) or time.monotonic() > give_up:
                raise
        time.sleep(random.uniform(0.0001, 0.001))


def _apply(connection: sqlite3.Connection, batch: Batch) -> None:
    if batch.expect and (
        changed := connection.execute(_CHANGED, (_json(batch.expect),)).fetchall()
    ):
        raise Conflict([key for (key,) in changed])
    if deleted := [key for key, value in batch.writes.items() if value is None]:
        connection.execute(f"DELETE FROM records WHERE key IN {_LISTED}", (_json(deleted),))
    if batch.trim_log:
        connection.execute("DELETE FROM log WHERE position <= ?", (batch.trim_log,))
    rows = [
        (key, batch.revision, value) for key, value in batch.writes.items() if value is not None
    ]
    _insert(connection, _UPSERT, "(?,?,?)", rows)
    _insert(connection, "INSERT INTO log (id, body) VALUES {}", "(?,?)", batch.log)


def _insert(
    connection: sqlite3.Connection, statement: str, row: str, rows: Sequence[Sequence[object]]
) -> None:
    """Insert many rows a statement: `executemany` would wait for the GIL after each row."""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        chunk = rows[start : start + _ROWS_A_STATEMENT]
        connection.execute(statement.format(",".join([row] * len(chunk))), [*chain(*chunk)])
