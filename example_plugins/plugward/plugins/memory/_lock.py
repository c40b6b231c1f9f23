"""A lock on a file. It works between tasks as well as processes, and ends with a killed holder."""

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


class FileLock:
    """Not a POSIX lock, which any code of the process would drop by reading the file."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def try_once(self) -> bool:
        try:
            if sys.platform == "win32":
                msvcrt.locking(self._descriptor, msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def close(self) -> None:
        if sys.platform != "win32":  # closing is not enough while a forked child has a copy
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)
