"""The tables. A new store is made in format 1 and then reshaped, so all stores end up alike."""

import sqlite3

from plugward.stores._protocol import FORMAT_VERSION
from plugward.stores._sql.rows import checksum

APPLICATION_ID = int.from_bytes(b"Plug")

# A commit writes a whole page for each record that it changes, and most records are small.
_FORMAT_1 = f"""
    PRAGMA page_size = 2048;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA application_id = {APPLICATION_ID};
    BEGIN;
    CREATE TABLE records (key TEXT PRIMARY KEY, revision INTEGER NOT NULL, value BLOB NOT NULL);
    CREATE TABLE log (
        position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, body BLOB NOT NULL
    );
    CREATE INDEX log_by_id ON log (id);
"""
_FORMAT_2 = (
    # Every read and every write of a format 1 worker names this column. Without it, one that is
    # still running can allow nothing.
    "ALTER TABLE records RENAME COLUMN revision TO rev",
    "ALTER TABLE records ADD COLUMN checksum INTEGER",
    "ALTER TABLE log ADD COLUMN checksum INTEGER",
    """CREATE TABLE log_labels (
        position INTEGER PRIMARY KEY, at REAL, outcome INTEGER, tool TEXT,
        session_key INTEGER, principal INTEGER, call_id INTEGER
    )""",
    *(
        f"CREATE INDEX log_by_{label} ON log_labels ({label}) WHERE {label} IS NOT NULL"
        for label in ("session_key", "principal", "call_id")
    ),
    "CREATE INDEX log_by_outcome ON log_labels (outcome)",
    "CREATE INDEX log_by_tool ON log_labels (tool)",
    "CREATE TABLE log_spans (block INTEGER PRIMARY KEY, earliest REAL, latest REAL)",
    "CREATE TABLE upkeep (indexed INTEGER NOT NULL, upgrading NOT NULL, scrub NOT NULL)",
    "INSERT INTO upkeep VALUES (0, true, false)",
)
_PAGE = 2048


def create(connection: sqlite3.Connection) -> None:
    connection.executescript(_FORMAT_1)
    reshape(connection)
    connection.executescript("UPDATE upkeep SET upgrading = false; PRAGMA journal_mode = WAL;")


def is_current(connection: sqlite3.Connection) -> bool:
    return connection.execute("PRAGMA user_version").fetchall() == [(FORMAT_VERSION,)]


def reshape(connection: sqlite3.Connection) -> None:
    """Call this in a transaction, which it commits."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'upkeep'").fetchall():
        for statement in _FORMAT_2:
            connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    connection.execute("COMMIT")


def add_checksums(table: str, after: object, connection: sqlite3.Connection) -> tuple[object, int]:
    """Call this in a transaction, which it commits."""
    name, value = ("key", "value") if table == "records" else ("id", "body")
    # By rowid, which is the order on disk.
    [(last,)] = connection.execute(
        f"SELECT max(rowid) FROM (SELECT rowid FROM {table} WHERE rowid > ? ORDER BY 1 LIMIT ?)",
        (after or 0, _PAGE),
    )
    connection.create_function("checksum_of", 2, checksum)
    changed = connection.execute(
        f"""UPDATE {table} SET checksum = checksum_of({name}, CAST({value} AS BLOB))
        WHERE rowid > ? AND rowid <= ? AND checksum IS NULL""",
        (after or 0, last),
    ).rowcount
    connection.execute("COMMIT")
    return last, changed
