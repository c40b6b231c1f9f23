"""One use of a store's file: its connections, with the locks and checks that keep them safe."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from plugward.sdk import StoreError
from plugward.stores._sqlite import file, forks, locks, schema
from plugward.stores._sqlite.watch import Watch

T = TypeVar("T")

_WRITE_PATIENCE = 0.25  # seconds; then the caller hears `busy` and decides whether to go on

_inherited_in_use: list["Handle"] = []
"""In a forked child: what could not be closed. Held here, so that it never is."""


class Handle:
    """`select` is for one thread and `write` for another. Only `select` never blocks."""

    def __init__(self, path: Path) -> None:
        if any(handle.path == path for handle in _inherited_in_use):
            message = f"this process was forked while {path} was busy, and cannot open it safely"
            raise StoreError(f'{message}; start it with the "spawn" method')
        self.path: Path = path
        self.inherited = False
        """Whether this process is a fork of the one that opened the file."""
        self.in_use = self._reading, self._writing = threading.Lock(), threading.Lock()
        self._connections, self._locks = ExitStack(), ExitStack()
        self._is_open = False
        forks.register(self)
        with self._writing:
            try:
                self._open()
            except BaseException:
                self._close()
                raise

    def select(self, query: str, values: Sequence[object]) -> list[Any] | None:
        """The rows, or `None` if the query should be tried again."""
        failure = rows = None
        with self._reading:
            before = self._pins.checkpoints()
            try:
                # Always fetch all: an unfinished cursor would pin its snapshot for later reads.
                rows = self.reader.execute(query, values).fetchall()
            except sqlite3.Error as error:
                failure = error
            # Had the reader lost its lock, a checkpoint could have changed pages under it.
            if self.watch.check_database() != before:
                return None
        if failure is None or file.is_busy(failure):  # busy only during another's recovery
            return rows
        raise failure

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` in a transaction. It is rolled back unless `work` commits."""
        with self._writing:
            locks.acquire(self.path, self._begin, _WRITE_PATIENCE)
            try:
                return work(self.writer)
            finally:
                try:
                    self.writer.rollback()
                finally:
                    self._write_lock.release()

    def maintain(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Like `write`, for statements that cannot be in a transaction."""
        with self._writing:
            locks.acquire(self.path, self._write_lock.try_once, _WRITE_PATIENCE)
            try:
                return work(self.writer)
            finally:
                self._write_lock.release()

    @contextmanager
    def long_read(self) -> Iterator[sqlite3.Connection]:
        """For a read that is too long to try again. No checkpoint happens until `close`."""
        with self._reading:
            self._pins.pause_checkpoints()
            self.reader.execute(f"PRAGMA busy_timeout = {file.OPEN_PATIENCE * 1000:.0f}")
            yield self.reader

    def close(self, if_last: Callable[[sqlite3.Connection], None] | None = None) -> None:
        """`if_last` runs first, if no other handle has the store open."""
        with self._reading, self._writing:
            try:
                # While our pin is in place, SQLite neither checkpoints nor deletes the `-wal`.
                if self._is_open and not self.watch.is_superseded():
                    self._leave(if_last)
            finally:
                self._close()

    def disown(self, *, idle: bool) -> None:
        self.inherited = True
        if not idle:
            _inherited_in_use.append(self)
            if self._is_open:
                self._write_lock.close()  # or it would stay locked if the parent were killed
        elif self._is_open:
            with ExitStack() as own:
                with suppress(OSError, StoreError):  # the parent may drop its pin at any moment
                    own.enter_context(closing(locks.pin(self.path)))
                self._close()

    def _open(self) -> None:
        self._pins = self._locks.enter_context(closing(locks.pin(self.path)))
        self.writer = self._connections.enter_context(closing(file.connect(self.path)))
        if not file.uses_wal(self.writer):  # as after `VACUUM INTO`, or a restore from a dump
            self._locks.close()
            file.switch_to_wal(self.path, self.writer)
            self._close()
            return self._open()
        self.reader = self._connections.enter_context(closing(file.connect(self.path)))
        self.was_current = schema.is_current(self.reader)
        self._pins.pin_index()
        self._write_lock = self._locks.enter_context(closing(locks.WriteLock(self.path)))
        if self._pins.checkpoints().unfinished:  # as after a crash, and it would blind the watch
            self._try_checkpoint()
        self.watch = Watch(self.path, self._pins)
        self._is_open = True
        return None

    def _leave(self, if_last: Callable[[sqlite3.Connection], None] | None) -> None:
        # In turn, or two that leave together could each count on the other to tidy up.
        with suppress(StoreError):
            locks.acquire(self.path, self._write_lock.try_once, _WRITE_PATIENCE)
            self._locks.callback(self._write_lock.release)
            if if_last is not None and self._pins.is_alone():
                self.watch.check_all()
                if_last(self.writer)
        self._pins.hand_back()

    def _close(self) -> None:
        self._is_open = False
        with self._locks:
            self._connections.close()

    def _begin(self) -> None:
        self._write_lock.try_once()
        try:
            self.writer.execute("BEGIN IMMEDIATE")
        except BaseException:
            self._write_lock.release()
            raise

    def _try_checkpoint(self) -> None:
        with suppress(BlockingIOError, sqlite3.Error):
            self._write_lock.try_once()
            self.writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._write_lock.release()
