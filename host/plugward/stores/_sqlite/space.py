"""Giving disk space back, and leaving no trace of what was erased. These need the write lock."""

import sqlite3

_INCREMENTAL = 2
_PAGES_AT_ONCE = 512


def can_shrink(connection: sqlite3.Connection) -> bool:
    """A format 1 file cannot, until it is rewritten."""
    return _pragma(connection, "auto_vacuum") == _INCREMENTAL


def shrink(connection: sqlite3.Connection) -> bool:
    """Give back some free pages, and say whether there may be more."""
    if can_shrink(connection) and _pragma(connection, "freelist_count"):
        connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
        return True
    _pragma(connection, "wal_checkpoint(TRUNCATE)")  # the files get shorter only now
    return False


def rewrite(connection: sqlite3.Connection) -> None:
    """Build the file anew, in one commit. The copy goes to a temporary file, not to memory."""
    try:
        connection.executescript("""
            PRAGMA temp_store = FILE;
            PRAGMA auto_vacuum = INCREMENTAL;
            VACUUM;
            PRAGMA wal_checkpoint(TRUNCATE);
        """)
    finally:
        connection.execute("PRAGMA temp_store = MEMORY")


def scrub_if_asked(connection: sqlite3.Connection) -> None:
    """`secure_delete` zeroes a deleted row, but not the copies that moving it once left behind."""
    if connection.execute("SELECT scrub FROM upkeep").fetchall() == [(1,)]:
        rewrite(connection)
        connection.execute("UPDATE upkeep SET scrub = false")


def _pragma(connection: sqlite3.Connection, name: str) -> object:
    return connection.execute(f"PRAGMA {name}").fetchall()[0][0]
