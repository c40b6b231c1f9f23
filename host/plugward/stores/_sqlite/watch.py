"""Noticing that an open store was deleted, moved or replaced.

SQLite would carry on with the files that it has open, and every commit would be lost with them.
What a deleted `-wal` held is saved when the last host leaves, unless another was started meanwhile.
"""

import os
from pathlib import Path

from plugward.sdk import StoreError
from plugward.stores._sqlite import file
from plugward.stores._sqlite.inodes import inode_of
from plugward.stores._sqlite.locks import Checkpoints, Pins


class Watch:
    """Once it has seen damage, every check raises: the store must be opened again."""

    def __init__(self, path: Path, pins: Pins) -> None:
        self._path, self._pins = path, pins
        self._database = bytes(path)
        self._side_files = [bytes(file.wal_of(path)), bytes(file.index_of(path))]
        self._inodes = {name: _status(name).st_ino for name in (bytes(path), *self._side_files)}
        self._checkpoints = pins.checkpoints()
        self._modified, self._first_pages = 0, pins.first_pages()
        self._damage: str | None = None
        self._overwritten = False

    def check_database(self) -> Checkpoints:
        """The quick check, for after each read."""
        try:
            status = _status(self._database)
            inode, modified = status.st_ino, status.st_mtime_ns
        except (FileNotFoundError, NotADirectoryError):
            inode, modified = None, 0
        self._expect(self._database, inode)
        checkpoints = self._pins.checkpoints()
        if modified != self._modified or checkpoints != self._checkpoints:
            self._check_content(checkpoints)
            self._modified = modified
        return checkpoints

    def check_all(self) -> None:
        self.check_database()
        for name in self._side_files:
            self._expect(name, inode_of(name))

    def is_superseded(self) -> bool:
        """Whether other data now lies where ours did, so that a checkpoint would mix the two."""
        for name, inode in self._inodes.items():
            try:
                if _status(name).st_ino != inode:
                    return True
            except OSError:
                continue
        return self._overwritten

    def _expect(self, name: bytes, inode: int | None) -> None:
        if self._damage is None and inode != self._inodes[name]:
            how = "deleted or moved" if inode is None else "replaced"
            self._damage = f"{Path(os.fsdecode(name)).name} was {how}"
        if self._damage is not None:
            raise self._error()

    def _check_content(self, checkpoints: Checkpoints) -> None:
        """`cp` writes into the same file. SQLite itself writes there only in a checkpoint."""
        first_pages = self._pins.first_pages()
        untouched = self._pins.checkpoints() == self._checkpoints and not checkpoints.unfinished
        if untouched and first_pages != self._first_pages:
            self._damage, self._overwritten = f"{self._path.name} was overwritten", True
            raise self._error()
        self._checkpoints, self._first_pages = checkpoints, first_pages

    def _error(self) -> StoreError:
        return StoreError(
            f"the store {self._path} is damaged ({self._damage} while it was open); stop every"
            " worker, put its files back or restore a backup, and start them again",
            code="store_damaged",
        )


_status = os.stat  # `Path.stat` takes longer, and this is on the way of every check
