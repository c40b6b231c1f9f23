"""The SQLite store: reads on the event loop, commits on a thread of their own."""

import os
import sqlite3
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import msgspec

from plugward._concurrency import WorkerThread
from plugward.sdk import StoreError
from plugward.stores import _refusals
from plugward.stores._protocol import Batch, Conflict, LogEntry, Record, Store, prefix_end
from plugward.stores._sqlite import file
from plugward.stores._sqlite.handle import Handle
from plugward.stores._sqlite.locks import WriteLock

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
        self._open: Handle | None = None
        self._thread: WorkerThread

    def __str__(self) -> str:
        return str(self.path)

    @property
    def hazards(self) -> list[str]:
        """What this system leaves the store open to, each as a sentence for the operator."""
        found = []
        if file.has_wal_reset_bug(sqlite3.sqlite_version_info) and not WriteLock.EXISTS:
            found.append(
                f"SQLite {sqlite3.sqlite_version} can lose commits when several processes write;"
                " use a Python with SQLite 3.51.3 or newer"
            )
        if sys.platform not in ("linux", "win32"):
            found.append(
                "on this system a worker loses its locks if any of its code opens the store's"
                " files; keep them out of the folders that tools read"
            )
        return found

    async def open(self) -> None:
        if self._open is not None and not self._open.inherited:
            raise StoreError(f"the store {self} is already open; give each host its own")
        try:
            self._open = await anyio.to_thread.run_sync(_open_or_create, self.path)
        except (OSError, sqlite3.Error) as error:
            raise file.explain(self.path, error) from error
        self._thread = WorkerThread("plugward-sqlite")

    async def close(self) -> None:
        handle, self._open = self._open, None
        if handle is not None and not handle.inherited:
            thread = self._thread
            try:
                await thread.run(handle.close)
            finally:
                thread.close()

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
        handle = self._handle()
        try:
            # On the loop, because the thread would have to wait for the GIL after each look.
            handle.watch.check_all()
            await self._thread.run(partial(handle.write, partial(_commit, batch)))
            if handle is self._open:
                handle.watch.check_all()
        except (OSError, sqlite3.Error) as error:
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
        def check() -> None:
            with closing(Handle(self.path)) as handle, handle.long_read() as connection:
                file.check_integrity(self.path, connection)

        try:
            if self._open is not None:
                self._handle().watch.check_all()
            await anyio.to_thread.run_sync(check)
        except (OSError, sqlite3.Error) as error:
            raise file.explain(self.path, error) from error

    def _handle(self) -> Handle:
        if self._open is None:
            raise StoreError(f"the store {self} is not open")
        if self._open.inherited:
            raise _refusals.inherited(self)
        return self._open

    def _select_nowait(self, query: str, values: Sequence[object]) -> list[Any] | None:
        try:
            return self._handle().select(query, values)
        except (OSError, sqlite3.Error) as error:
            raise file.explain(self.path, error) from error

    async def _select(self, query: str, values: Sequence[object]) -> list[Any]:
        give_up = time.monotonic() + _READ_PATIENCE
        while (rows := self._select_nowait(query, values)) is None:
            if time.monotonic() > give_up:
                raise StoreError(f"the store {self} is locked by another process", code="busy")
            await anyio.sleep(0.005)
        return rows


def _open_or_create(path: Path) -> Handle:
    file.create_if_missing(path)
    return Handle(path)


def _read_query(keys: Collection[str]) -> tuple[str, tuple[str, ...]]:
    if len(keys) == 1:
        return _READ_ONE, tuple(keys)
    return _READ_MANY, (_json(list(keys)),)


def _records(rows: list[Any]) -> dict[str, Record]:
    return {key: Record(revision, value) for key, revision, value in rows}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _commit(batch: Batch, connection: sqlite3.Connection) -> None:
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
