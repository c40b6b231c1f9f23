"""The `Store` itself: each method is a query, handed to a thread."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from plugward._concurrency import WorkerThread
from plugward.sdk import StoreError
from plugward.stores import _refusals
from plugward.stores._postgres import schema
from plugward.stores._postgres.address import Address
from plugward.stores._postgres.commits import Committer
from plugward.stores._postgres.connection import Connection
from plugward.stores._postgres.link import Link
from plugward.stores._postgres.signals import Signals
from plugward.stores._postgres.threads import Readers
from plugward.stores._protocol import FORMAT_VERSION, Batch, LogEntry, Record, prefix_end
from plugward.stores._sql.rows import entries, records
from plugward.stores._sql.store import LAST_POSITION, SqlStore, Statement, Table

T = TypeVar("T")

_READERS = 3

# Without the columns' names, so that these also read a store of format 1.
_RECORDS = "SELECT * FROM {schema}.records"
_LOG = "SELECT * FROM {schema}.log"


class PostgresStore(SqlStore):
    """One schema of one database, for any number of processes on any number of machines."""

    # With `=`, the planner may walk all positions in order instead of using the label's index.
    _LOOKUP = """
        SELECT position FROM {schema}.log_labels
        WHERE {column} BETWEEN ? AND ? AND position > ?::bigint AND position < ?::bigint
        ORDER BY {column} {order}, position {order} LIMIT ?
    """

    def __init__(self, url: str, *, create: bool = True, upgrade: bool = True) -> None:
        self._address, self._create, self._upgrades = Address.parse(url), create, upgrade
        self._open: _Parts | None = None

    def __str__(self) -> str:
        return str(self._address)

    async def open(self) -> None:
        if self._open is not None and not self._open.inherited:
            raise StoreError(f"the store {self} is already open; give each host its own")
        parts = _Parts(self._address)
        prepare = partial(schema.prepare, address=self._address, create=self._create)
        try:
            version = await parts.thread.run(lambda: parts.link.open(prepare))
        except BaseException:
            parts.thread.close(last=parts.close)  # if we were cancelled, it is still opening
            raise
        self._open, self._needs_upgrade = parts, version < FORMAT_VERSION
        if self._upgrades:
            await self._upgrade_or_close()

    async def close(self) -> None:
        parts, self._open = self._open, None
        if parts is not None and not parts.inherited:
            try:
                await parts.thread.run(parts.close)
            finally:
                parts.thread.close()

    async def read(self, keys: Collection[str]) -> dict[str, Record]:
        return await self._parts().readers.read(keys)

    async def scan(self, prefix: str, *, after: str = "", limit: int) -> dict[str, Record]:
        where, bounds = "key > %s" if after >= prefix else "key >= %s", [max(after, prefix)]
        if (end := prefix_end(prefix)) is not None:
            where, bounds = f"{where} AND key < %s", [*bounds, end]
        query = f"{_RECORDS} WHERE {where} ORDER BY key LIMIT %s"
        return records(await self._ask(lambda c: c.run(query, [*bounds, limit])))

    async def commit(self, batch: Batch) -> None:
        parts = self._parts()
        if self._needs_upgrade:
            raise _refusals.not_upgraded(self)
        await parts.thread.run(lambda: parts.committer.commit(batch))

    async def read_log(
        self, *, after: int | None = None, limit: int, newest_first: bool = False
    ) -> list[LogEntry]:
        if newest_first:
            query = f"{_LOG} WHERE position < %s::bigint ORDER BY position DESC LIMIT %s"
            start = LAST_POSITION if after is None else after
            rows = await self._ask(lambda c: c.run(query, [start, limit]))
        else:
            rows = await self._ask(lambda c: _read_forward(c, after or 0, limit))
        return entries(rows)

    async def find_log(self, ids: Sequence[str]) -> list[LogEntry]:
        # Sorted here: with ORDER BY, the planner may walk the whole log in order.
        query = f"{_LOG} WHERE id = ANY (%b::text[])"
        return entries(sorted(await self._ask(lambda c: c.run(query, [[*ids]]))))

    async def remove_log(self, ids: Sequence[str]) -> None:
        statement = """
            WITH gone AS (DELETE FROM {schema}.log WHERE id = ANY (%b::text[]) RETURNING position)
            DELETE FROM {schema}.log_labels WHERE position = ANY (array(SELECT * FROM gone))
        """
        await self._change((statement, [[*ids]]))

    async def reclaim(self, *, scrub: bool = False) -> None:
        """The server's own vacuuming does this."""

    async def wait_for_signal(self, seen: int | None) -> int:
        return await self._parts().signals.wait(seen)

    async def verify(self) -> None:
        await self._ask(lambda connection: schema.verify(connection, self._address))

    async def _select(self, query: str, values: Sequence[object]) -> list[Any]:
        return await self._ask(lambda c: c.run(query.replace("?", "%s"), list(values)))

    async def _change(self, *statements: Statement) -> int:
        def run(connection: Connection) -> int:
            return [connection.change(sql.replace("?", "%s"), [*v]) for sql, v in statements][-1]

        return await self._ask(run)

    def _as_table(self, rows: Sequence[object], types: Sequence[str]) -> Statement:
        # As JSON, which is far quicker to make than psycopg's arrays.
        columns = ", ".join(f"(item ->> {number})::{kind}" for number, kind in enumerate(types))
        query = f"SELECT {columns} FROM jsonb_array_elements(?::jsonb) AS item"
        return query, [msgspec.json.encode(rows).decode()]

    async def _reshape(self) -> None:
        await self._ask(lambda connection: schema.reshape(connection, self._address))

    async def _add_checksums(self, table: Table, after: object) -> tuple[object, int]:
        return await self._ask(lambda connection: schema.add_checksums(connection, table, after))

    def _parts(self) -> "_Parts":
        if self._open is None:
            raise StoreError(f"the store {self} is not open")
        if self._open.inherited:
            raise _refusals.inherited(self)
        return self._open

    async def _ask(self, question: Callable[[Connection], T]) -> T:
        parts = self._parts()
        return await parts.readers.run(lambda: parts.link.ask(question))


class _Parts:
    """What an open store holds. Commits have their own thread, so no read waits for one."""

    def __init__(self, address: Address) -> None:
        self.thread = WorkerThread("plugward-postgres-commit")
        self.link = Link(address, _READERS + 1)
        self.committer = Committer(self.link)
        self.readers = Readers(_READERS, partial(_fetch, self.link))
        self.signals = Signals(address)
        self._pid = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork, which has none of the threads and shares the sockets."""
        return self._pid != os.getpid()

    def close(self) -> None:
        self.readers.close()
        self.signals.close()
        self.link.close()


def _fetch(link: Link, keys: list[str]) -> dict[str, Record]:
    if len(keys) == 1:
        return records(link.ask(lambda c: c.run(f"{_RECORDS} WHERE key = %s", keys)))
    return records(link.ask(lambda c: c.run(f"{_RECORDS} WHERE key = ANY (%b::text[])", [keys])))


def _read_forward(connection: Connection, after: int, limit: int) -> list[tuple[Any, ...]]:
    """Positions are handed out before their commits end, so a gap may yet be filled.

    Whoever could fill one took its position before the last row was seen. Once those commits have
    ended, the log is final up to that row.
    """
    query = f"{_LOG} WHERE position > %s::bigint AND position <= %s::bigint ORDER BY 1 LIMIT %s"
    rows = connection.run(query, [after, LAST_POSITION, limit])
    if not rows or rows[-1][0] == after + len(rows):
        return rows
    connection.run("SELECT {schema}.await_appends()")
    # If a trim has taken all of those rows meanwhile, an empty page would pass for the end.
    return connection.run(query, [after, rows[-1][0], limit]) or _read_forward(
        connection, rows[-1][0], limit
    )
