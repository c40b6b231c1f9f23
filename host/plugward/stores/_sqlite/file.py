"""The SQLite file itself: creating it, connecting to it, and naming what is wrong with it."""

import errno
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from plugward.sdk import StoreError
from plugward.stores import _refusals
from plugward.stores._protocol import FORMAT_VERSION
from plugward.stores._sql import rows
from plugward.stores._sqlite import schema

OPEN_PATIENCE = 10.0
"""Seconds to wait for a lock while opening, which happens off the event loop."""

_KEPT_WAL_BYTES = 16 * 2**20


def wal_of(path: Path) -> Path:
    return path.with_name(path.name + "-wal")


def index_of(path: Path) -> Path:
    return path.with_name(path.name + "-shm")


def create_if_missing(path: Path) -> None:
    """Build the store beside `path` and link it into place.

    No process ever sees a store half made, so a file that is empty is known to be damaged.
    """
    journal = wal_of(path)
    orphaned = journal.exists()
    if path.exists():
        return
    if orphaned:
        raise damaged(path, f"the file is gone but {journal.name} remains")
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with (
        suppress(FileExistsError),  # another process won the race
        drafted(path) as draft,
        closing(sqlite3.connect(draft, isolation_level=None)) as connection,
    ):
        schema.create(connection)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yield an empty file that becomes `path` if all goes well. Nothing is ever overwritten."""
    # mkstemp makes the file readable by its owner only, and SQLite's side files follow it.
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    os.close(descriptor)
    try:
        yield Path(name)
        _publish(Path(name), path)
    finally:
        for suffix in ("", "-journal", "-wal", "-shm"):
            Path(name + suffix).unlink(missing_ok=True)
    _flush_folder(path.parent)


def _publish(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        # A filesystem with no hard links, as on many backup drives. Claim the name, then fill it.
        path.touch(0o600, exist_ok=False)
        draft.replace(path)


def _flush_folder(folder: Path) -> None:
    """Make a new name durable, where the system has a way to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def connect(path: Path) -> sqlite3.Connection:
    """Open a store that is ours and not too new. The connection never waits for a lock."""
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        uri=True,
        timeout=OPEN_PATIENCE,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
    )
    try:
        _check_format(path, connection)
        # Checkpoints come after 4 MB of a new store's pages, as SQLite's default has for its own.
        # A statement of many rows journals each page that it changes, by default in a temporary
        # file. That journal only serves to undo the statement, and recovery never reads it.
        connection.executescript(f"""
            PRAGMA journal_size_limit = {_KEPT_WAL_BYTES};
            PRAGMA wal_autocheckpoint = 2000;
            PRAGMA temp_store = MEMORY;
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA secure_delete = ON;
            PRAGMA busy_timeout = 0;
        """)
    except BaseException:
        connection.close()
        raise
    return connection


def uses_wal(connection: sqlite3.Connection) -> bool:
    return connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]


def switch_to_wal(path: Path, connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA busy_timeout = {OPEN_PATIENCE * 1000:.0f}")
    if connection.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
        raise StoreError(f"the store {path} cannot use WAL mode; put it on a local disk")


def has_wal_reset_bug(version: tuple[int, int, int]) -> bool:
    """It was fixed in 3.51.3, and in two earlier branches."""
    fixed_at = {(3, 44): 6, (3, 50): 7}.get(version[:2])
    return version < (3, 51, 3) if fixed_at is None else version[2] < fixed_at


def check_integrity(path: Path, connection: sqlite3.Connection) -> None:
    [(verdict,)] = connection.execute("PRAGMA integrity_check(1)")
    if verdict != "ok":
        raise damaged(path, " ".join(verdict.split()))
    if not schema.is_current(connection):
        return
    connection.create_function("is_sound", 3, rows.is_sound)
    for what, query in (
        ("record", "SELECT key FROM records WHERE NOT is_sound(key, value, checksum) LIMIT 1"),
        ("log entry", "SELECT id FROM log WHERE NOT is_sound(id, body, checksum) LIMIT 1"),
    ):
        for (name,) in connection.execute(query).fetchall():
            raise damaged(path, rows.mismatch(what, name))


def _check_format(path: Path, connection: sqlite3.Connection) -> None:
    [(pages, application, version)] = connection.execute(
        "SELECT * FROM pragma_page_count, pragma_application_id, pragma_user_version"
    )
    if not pages:
        raise damaged(path, "the file is empty")
    if application != schema.APPLICATION_ID:
        message = f"{path} is a SQLite database, but not a Plugward store; name another file"
        raise StoreError(message, code="store_damaged")
    if version > FORMAT_VERSION:
        raise _refusals.too_new(path, version)
    connection.execute("SELECT (SELECT max(key) FROM records), max(position) FROM log").fetchall()
    if connection.execute("SELECT 1 FROM records WHERE key = ?", [_refusals.COPY_MARK]).fetchall():
        raise _refusals.unfinished_copy(path, "remove its files")


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"the store {path} is damaged ({cause}); restore a backup, or move its files away to"
        " start afresh",
        code="store_damaged",
    )


def is_busy(error: Exception) -> bool:
    busy = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED
    return isinstance(error, BlockingIOError) or _primary_code(error) in busy


def explain(path: Path, error: Exception) -> StoreError:
    if is_busy(error):
        return StoreError(f"the store {path} is locked by another process; try again", code="busy")
    # Our statements are fixed, so a plain SQLITE_ERROR means that the schema is not ours.
    if _primary_code(error) in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
        sqlite3.SQLITE_ERROR,
    ):
        return damaged(path, error)
    return StoreError(f"the store {path} cannot be used ({error}); check its disk and permissions")


def _primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
