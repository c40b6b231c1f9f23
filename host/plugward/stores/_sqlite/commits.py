"""The statements that write. Each function is called in a transaction, and commits it."""

import sqlite3
from collections.abc import Sequence
from itertools import chain

import msgspec

from plugward.sdk import StoreError
from plugward.stores._protocol import Batch, Conflict
from plugward.stores._sql.labels import BLOCK
from plugward.stores._sql.rows import checksum
from plugward.stores._sql.store import Statement

LISTED = "(SELECT value FROM json_each(?))"

_ROWS_A_STATEMENT = 64
_CHANGED = """
    SELECT expected.key FROM json_each(?) AS expected LEFT JOIN records USING (key)
    WHERE coalesce(records.rev, 0) != expected.value
"""
_UPSERT = """
    INSERT INTO records VALUES {}
    ON CONFLICT (key) DO UPDATE
    SET rev = excluded.rev, value = excluded.value, checksum = excluded.checksum
"""
_APPEND = "INSERT INTO log (id, body, checksum) VALUES {}"


def run(statements: Sequence[Statement], connection: sqlite3.Connection) -> int:
    counts = [
        connection.execute(statement.replace("{schema}.", ""), values).rowcount
        for statement, values in statements
    ]
    connection.execute("COMMIT")
    return counts[-1]


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def commit(batch: Batch, connection: sqlite3.Connection) -> None:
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
        changed := connection.execute(_CHANGED, (as_json(batch.expect),)).fetchall()
    ):
        raise Conflict([key for (key,) in changed])
    if deleted := [key for key, value in batch.writes.items() if value is None]:
        connection.execute(f"DELETE FROM records WHERE key IN {LISTED}", (as_json(deleted),))
    if batch.trim_log:
        connection.execute("DELETE FROM log WHERE position <= ?", (batch.trim_log,))
        connection.execute("DELETE FROM log_labels WHERE position <= ?", (batch.trim_log,))
        connection.execute("DELETE FROM log_spans WHERE block < ?", (batch.trim_log // BLOCK,))
    rows = [
        (key, batch.revision, value, checksum(key, value))
        for key, value in batch.writes.items()
        if value is not None
    ]
    _insert(connection, _UPSERT, "(?,?,?,?)", rows)
    _insert(
        connection, _APPEND, "(?,?,?)", [(id, body, checksum(id, body)) for id, body in batch.log]
    )


def _insert(
    connection: sqlite3.Connection, statement: str, row: str, rows: Sequence[Sequence[object]]
) -> None:
    """Insert many rows a statement: `executemany` would wait for the GIL after each row."""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        chunk = rows[start : start + _ROWS_A_STATEMENT]
        connection.execute(statement.format(",".join([row] * len(chunk))), [*chain(*chunk)])
