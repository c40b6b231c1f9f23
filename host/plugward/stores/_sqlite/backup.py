"""A backup of a SQLite store that is in use."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from plugward.sdk import StoreError, UsageError
from plugward.stores import _refusals
from plugward.stores._sqlite import file
from plugward.stores._sqlite.handle import Handle

_PAGES_A_STEP = 2048


def back_up(
    store: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    progress: Callable[[int], object] = lambda size: None,
    check: Callable[[Path], object] = lambda copy: None,
) -> int:
    """Write the SQLite store as it is at one moment to a new file, and return its size in bytes.

    Workers carry on meanwhile. The file appears only once it is whole and verified. This blocks,
    and tells `progress` of each further number of bytes. `check` gets the copy before it appears,
    and may raise.
    """
    source, path = (Path(each).expanduser().resolve() for each in (store, target))
    if not source.exists():
        raise _refusals.no_store(source)
    # SQLite would replay a journal that another database left there.
    for taken in (path, file.wal_of(path)):
        if taken.exists():
            raise UsageError(f"{taken} exists; name a new file", code="target_not_empty")
    try:
        handle = Handle(source)
    except (OSError, sqlite3.Error) as error:
        raise file.explain(source, error) from error
    try:
        with (
            closing(handle),
            handle.long_read() as reader,
            file.drafted(path) as draft,
        ):
            with closing(sqlite3.connect(draft)) as copy:
                _copy_pages(reader, copy, progress)
                file.check_integrity(source, copy)
            check(draft)
        return path.stat().st_size
    except (OSError, sqlite3.Error) as error:
        if (explained := file.explain(source, error)).code != "store_unavailable":
            raise explained from error
        cause = error.strerror if isinstance(error, OSError) else error
        raise StoreError(f"cannot write the backup {path} ({cause})") from error


def _copy_pages(
    reader: sqlite3.Connection, copy: sqlite3.Connection, progress: Callable[[int], object]
) -> None:
    # Without a snapshot held throughout, every commit of a worker would start the backup again.
    reader.executescript("BEGIN; SELECT max(key) FROM records;")
    [(page_size,)] = reader.execute("PRAGMA page_size")
    reported = 0

    def stepped(status: int, remaining: int, total: int) -> None:
        nonlocal reported
        progress((total - remaining - reported) * page_size)
        reported = total - remaining

    reader.backup(copy, pages=_PAGES_A_STEP, progress=stepped)
