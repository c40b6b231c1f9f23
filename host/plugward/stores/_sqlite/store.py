"""The SQLite store: reads on the event loop, commits on a thread of their own."""

import logging
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from plugward._concurrency import WorkerThread
from plugward.sdk import StoreError
from plugward.stores import _refusals
from plugward.stores._protocol import Batch, LogEntry, Record, prefix_end
from plugward.stores._sql import rows
from plugward.stores._sql.store import LAST_POSITION, SqlStore, Statement, Table
from plugward.stores._sqlite import commits, file, schema, space
from plugward.stores._sqlite.commits import LISTED, as_json
from plugward.stores._sqlite.handle import Handle
from plugward.stores._sqlite.locks import WriteLock

T = TypeVar("T")

logger = logging.getLogger("plugward")

_READ_PATIENCE = 5.0

# Without the columns' names, so that these also read a store of format 1.
_RECORDS = "SELECT * FROM records"
_LOG = "SELECT * FROM log"
# A list of keys is first put into a temporary table, which takes longer than reading a few.
_READ_FEW = {n: " UNION ALL ".join([f"{_RECORDS} WHERE key = ?"] * n) for n in range(1, 9)}
_READ_MANY = f"{_RECORDS} WHERE key IN {LISTED}"


class SqliteStore(SqlStore):
    """One file in WAL mode with `synchronous=FULL`, for any number of processes on one machine.

    Without `upgrade`, a store of format 1 is left as it is, and can only be read.
    """

    _LOOKUP = """
        SELECT position FROM log_labels INDEXED BY log_by_{column}
        WHERE {column} = coalesce(?, ?) AND position > ? AND position < ?
        ORDER BY position {order} LIMIT ?
    """

    def __init__(self, path: str | os.PathLike[str], *, upgrade: bool = True) -> None:
        self.path = Path(path).expanduser().resolve()
        self._upgrades = upgrade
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
        self._thread, self._needs_upgrade = (
            WorkerThread("plugward-sqlite"),
            not self._open.was_current,
        )
        if self._upgrades:
            await self._upgrade_or_close()

    async def close(self) -> None:
        handle, self._open = self._open, None
        if handle is not None and not handle.inherited:
            thread = self._thread
            try:
                await thread.run(partial(handle.close, self._scrub if self._upgrades else None))
            finally:
                thread.close()

    def read_nowait(self, keys: Collection[str]) -> dict[str, Record] | None:
        found = self._select_nowait(*_read_query(keys))
        return None if found is None else rows.records(found)

    async def read(self, keys: Collection[str]) -> dict[str, Record]:
        return rows.records(await self._select(*_read_query(keys)))

    async def scan(self, prefix: str, *, after: str = "", limit: int) -> dict[str, Record]:
        lower = "key > ?" if after >= prefix else "key >= ?"
        upper = prefix_end(prefix) or b""  # in SQLite, every text sorts before any blob
        query = f"{_RECORDS} WHERE {lower} AND key < ? ORDER BY key LIMIT ?"
        return rows.records(await self._select(query, (max(after, prefix), upper, limit)))

    async def commit(self, batch: Batch) -> None:
        if self._needs_upgrade:
            raise _refusals.not_upgraded(self)
        await self._write(Handle.write, partial(commits.commit, batch))

    async def read_log(
        self, *, after: int | None = None, limit: int, newest_first: bool = False
    ) -> list[LogEntry]:
        if newest_first:
            query = f"{_LOG} WHERE position < ? ORDER BY position DESC LIMIT ?"
            start = LAST_POSITION if after is None else after
        else:
            query = f"{_LOG} WHERE position > ? ORDER BY position LIMIT ?"
            start = after or 0
        return rows.entries(await self._select(query, (start, limit)))

    async def find_log(self, ids: Sequence[str]) -> list[LogEntry]:
        query = f"{_LOG} WHERE id IN {LISTED} ORDER BY position"
        return rows.entries(await self._select(query, (as_json(ids),)))

    async def remove_log(self, ids: Sequence[str]) -> None:
        positions = f"SELECT position FROM log WHERE id IN {LISTED}"
        await self._change(
            (f"DELETE FROM log_labels WHERE position IN ({positions})", [as_json(ids)]),
            (f"DELETE FROM log WHERE id IN {LISTED}", [as_json(ids)]),
        )

    async def reclaim(self, *, scrub: bool = False) -> None:
        """A scrub rewrites the whole file, so it waits until the last host closes the store."""
        if scrub:
            await self._change(("UPDATE upkeep SET scrub = true", []))
        while await self._write(Handle.maintain, space.shrink):  # noqa: ASYNC110
            await anyio.sleep(0.001)  # for other processes' commits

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

    async def _change(self, *statements: Statement) -> int:
        return await self._write(Handle.write, partial(commits.run, statements))

    def _as_table(self, rows: Sequence[object], types: Sequence[str]) -> Statement:
        columns = ", ".join(f"json_extract(value, '$[{number}]')" for number in range(len(types)))
        return f"SELECT {columns} FROM json_each(?) WHERE true", [as_json(rows)]

    async def _reshape(self) -> None:
        await self._write(Handle.write, schema.reshape)

    async def _add_checksums(self, table: Table, after: object) -> tuple[object, int]:
        return await self._write(Handle.write, partial(schema.add_checksums, table, after))

    async def _compact(self) -> None:
        def once(connection: sqlite3.Connection) -> None:
            if not space.can_shrink(connection):
                self._if_there_is_room(space.rewrite, connection, "pruning will not shrink it")

        await self._write(Handle.maintain, once)

    def _scrub(self, connection: sqlite3.Connection) -> None:
        if not self._needs_upgrade:
            self._if_there_is_room(space.scrub_if_asked, connection, "erased bytes may remain")

    def _if_there_is_room(
        self,
        rewrite: Callable[[sqlite3.Connection], None],
        connection: sqlite3.Connection,
        or_else: str,
    ) -> None:
        """A rewrite needs twice the file's size. The store works without it."""
        try:
            rewrite(connection)
        except sqlite3.Error as error:
            if file.is_busy(error) and self._open is not None:
                raise  # to be tried again; a first release's worker takes no turns with us
            logger.warning("the store %s was not rewritten (%s), so %s", self, error, or_else)

    async def _write(
        self, how: Callable[[Handle, Any], Any], work: Callable[[sqlite3.Connection], T]
    ) -> T:
        handle = self._handle()
        try:
            # On the loop, because the thread would have to wait for the GIL after each look.
            handle.watch.check_all()
            result: T = await self._thread.run(partial(how, handle, work))
            if handle is self._open:
                handle.watch.check_all()
            return result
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
        give_up, query = time.monotonic() + _READ_PATIENCE, query.replace("{schema}.", "")
        while (found := self._select_nowait(query, values)) is None:
            if time.monotonic() > give_up:
                raise StoreError(f"the store {self} is locked by another process", code="busy")
            await anyio.sleep(0.005)
        return found


def _open_or_create(path: Path) -> Handle:
    file.create_if_missing(path)
    return Handle(path)


def _read_query(keys: Collection[str]) -> tuple[str, tuple[str, ...]]:
    if query := _READ_FEW.get(len(keys)):
        return query, tuple(keys)
    return _READ_MANY, (as_json(list(keys)),)
