"""Reading a SQLite file that may be in use, without leaving a trace on it.

Even a read-only connection creates or writes the `-shm` and `-wal` files. So a database at rest is
opened as immutable, and watched for changes. One that has a log is read from a private copy.
"""

import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from plugward.openclaw._sources import unreadable
from plugward.sdk import UsageError

_ATTEMPTS = 5
_LOGS = ("-wal", "-journal")
_WAL_HEADER = 32


class Snapshot:
    """Every method blocks. `stack` closes the connection, and removes the copy."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        try:
            self._file = path.resolve()
            self._at_rest: object = self._signature()
            uri = f"{self._file.as_uri()}?immutable=1"
            if any(self._head(log) for log in _LOGS):
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="plugward-")))
                self._at_rest, uri = None, self._copy(folder / "copy").as_uri()
            connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise unreadable(path, error) from None
        self._connection = stack.enter_context(closing(connection))
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda data: data.decode(errors="replace")

    def rows(self, query: str, *parameters: object) -> list[dict[str, Any]]:
        try:
            try:
                return [dict(row) for row in self._connection.execute(query, parameters)]
            finally:
                if self._at_rest not in (None, self._signature()):
                    raise self._changed()
        except (OSError, sqlite3.Error) as error:
            raise unreadable(self.path, error) from None

    def _copy(self, target: Path) -> Path:
        """A checkpoint during the copy writes only pages that the log holds, and that is copied
        last. So the pair is whole unless the log began anew, which changes its header.
        """
        for _ in range(_ATTEMPTS):
            before = [self._head(log) for log in _LOGS]
            signature = self._signature()
            shutil.copyfile(self._file, target)
            for log in _LOGS:
                try:
                    shutil.copyfile(f"{self._file}{log}", f"{target}{log}")
                except FileNotFoundError:
                    Path(f"{target}{log}").unlink(missing_ok=True)
            same_log = before == [self._head(log) for log in _LOGS]
            if same_log and (before[0] or signature == self._signature()):
                return target
        raise self._changed()

    def _head(self, suffix: str) -> bytes:
        try:
            with Path(f"{self._file}{suffix}").open("rb") as file:
                return file.read(_WAL_HEADER)
        except FileNotFoundError:
            return b""

    def _signature(self) -> tuple[int, int]:
        status = self._file.stat()
        return status.st_size, status.st_mtime_ns

    def _changed(self) -> UsageError:
        message = f"{self.path} changed while it was read; run the import again, or stop OpenClaw"
        return UsageError(message, code="source_changed")
