"""Locks of our own on a store's files, because SQLite's are too easy to lose.

SQLite uses POSIX locks. A process loses all of those on a file when any of its code closes that
file, as a tool that searches the folder does, and SQLite never finds out. The next connection to
close, in any process, then believes that it is the last, and deletes the live `-wal` file.

The locks here belong to one open descriptor, so no other code can drop them. The offsets are those
of SQLite's file format, https://sqlite.org/walformat.html.
"""

import mmap
import os
import random
import struct
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from plugward.sdk import StoreError
from plugward.stores._sqlite import file

if sys.platform != "win32":
    import fcntl

# The start and length of byte ranges that SQLite locks.
_IN_USE = 2**30 + 2, 510  # of the database: whoever can lock it alone deletes the `-wal`
_INDEX_IN_USE = 128, 1  # of the `-shm`: whoever can lock it alone empties that file
_CHECKPOINT = 123, 1  # of the `-shm`: a checkpoint must lock it alone
# And one that SQLite does not use.
_HOST_IS_HERE = 2**30 + 512, 1  # of the database: each of our handles shares it

_CHECKPOINTS = struct.Struct("=32xQ56xI28xI")
_FLOCK = struct.Struct("hhqqi4x")  # C's `struct flock`
_FIRST_PAGES = 8 * 4096


class Checkpoints(Struct, frozen=True):
    """How far SQLite has come in copying the `-wal` into the database."""

    salt: int
    """Changes whenever the `-wal` starts again from its beginning."""
    copied: int
    attempted: int

    @property
    def unfinished(self) -> bool:
        return self.copied != self.attempted


def acquire(path: Path, try_once: Callable[[], object], patience: float) -> None:
    """Try at an even pace. To wait longer after each miss would starve whoever came first."""
    give_up = time.monotonic() + patience
    while True:
        try:
            try_once()
            return
        except Exception as error:
            if not file.is_busy(error):
                raise
            if time.monotonic() > give_up:
                raise file.explain(path, error) from error
        time.sleep(random.uniform(0.0001, 0.001))


class WriteLock:
    """Lets one of our connections write at a time, in any process.

    Unlike SQLite's own write lock, it also covers the checkpoint at the end of a commit. That rules
    out the "WAL-reset" bug of older SQLite versions, which needs a commit beside a checkpoint. It
    is a lock on the `-wal` file, which SQLite itself never locks.
    """

    EXISTS = sys.platform != "win32"

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(file.wal_of(path), os.O_RDONLY)

    def try_once(self) -> None:
        if sys.platform != "win32":
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def release(self) -> None:
        if sys.platform != "win32":
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._descriptor)


class Pins:
    """Tells every SQLite connection, in any program, that the store's files are in use.

    Only Linux has such locks, so this class does nothing, and `pin` gives the one that does. It
    must not even open the files: closing them again is how SQLite's locks are lost.
    """

    def pin_index(self) -> None:
        """Call this once a connection has made the `-shm` file."""

    def pause_checkpoints(self) -> None:
        """Keep the database file as it is until `close`, for the sake of a long read."""

    def checkpoints(self) -> Checkpoints:
        return Checkpoints(0, 0, 0)

    def first_pages(self) -> bytes:
        """They hold the root of each table and the log's counter, so most commits change them."""
        return b""

    def is_alone(self) -> bool:
        """Whether no other handle, in any process, has the store open. Without locks, assume so."""
        return True

    def hand_back(self) -> None:
        """Leave the files to SQLite's own locks again, so that the last connection can tidy up."""

    def close(self) -> None:
        pass


if sys.platform == "linux":

    class _LinuxPins(Pins):
        """Open file description locks. They conflict with POSIX locks, even this process's."""

        def __init__(self, path: Path) -> None:
            self._path, self._opened = path, ExitStack()
            try:
                self._database = self._open(path)
                self._share(self._database, _IN_USE)
                self._share(self._database, _HOST_IS_HERE)
            except BaseException:
                self.close()
                raise

        def pin_index(self) -> None:
            self._index = self._open(file.index_of(self._path))
            self._share(self._index, _INDEX_IN_USE)
            header = mmap.mmap(self._index, _CHECKPOINTS.size, access=mmap.ACCESS_READ)
            self._header = self._opened.enter_context(header)

        def pause_checkpoints(self) -> None:
            self._share(self._index, _CHECKPOINT)

        def checkpoints(self) -> Checkpoints:
            return Checkpoints(*_CHECKPOINTS.unpack_from(self._header))

        def first_pages(self) -> bytes:
            return os.pread(self._database, _FIRST_PAGES, 0)

        def is_alone(self) -> bool:
            question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, *_HOST_IS_HERE, 0)
            answer = fcntl.fcntl(self._database, fcntl.F_OFD_GETLK, question)
            return bool(_FLOCK.unpack(answer)[0] == fcntl.F_UNLCK)

        def hand_back(self) -> None:
            # Newer versions of SQLite look at both files' locks before they tidy up.
            pins = (self._database, _IN_USE), (self._index, _INDEX_IN_USE)
            with suppress(OSError):  # then the `-wal` stays, which does no harm
                _set_lock(self._database, fcntl.F_UNLCK, _HOST_IS_HERE)
                for descriptor, (start, length) in pins:
                    fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, length, start)
                    _set_lock(descriptor, fcntl.F_UNLCK, (start, length))

        def close(self) -> None:
            self._opened.close()

        def _open(self, path: Path) -> int:
            descriptor = os.open(path, os.O_RDONLY)
            self._opened.callback(os.close, descriptor)
            return descriptor

        def _share(self, descriptor: int, place: tuple[int, int]) -> None:
            lock = partial(_set_lock, descriptor, fcntl.F_RDLCK, place)
            acquire(self._path, lock, file.OPEN_PATIENCE)

    def _set_lock(descriptor: int, kind: int, place: tuple[int, int]) -> None:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, *place, 0))


def pin(path: Path) -> Pins:
    """Call this before connecting, so that there is no moment at which the files are unguarded."""
    if path.is_dir():
        raise StoreError(f"the store {path} is a folder; name a file, such as {path / 'state.db'}")
    if sys.platform == "linux":
        return _LinuxPins(path)
    return Pins()
