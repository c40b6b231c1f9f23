"""Learning which file a name leads to, without asking for the file's times.

Since Linux 6.13, a file whose times were asked for gets exact ones at its next write, and the file
system journals them. A `stat` of the `-wal` between commits would make each a tenth slower.
"""

import os
import struct
import sys
from contextlib import suppress

_AT_FDCWD = -100
_STATX_INO = 0x100
_STATX = struct.Struct("=I28xQ216x")  # C's `struct statx`: which fields were filled, and the inode

_statx = None
if sys.platform == "linux":
    with suppress(ImportError, OSError, AttributeError):  # not every Python can call it
        import ctypes

        _statx = ctypes.CDLL(None).statx


def inode_of(name: bytes) -> int | None:
    """`None` if the name leads nowhere."""
    if _statx is not None:
        status = ctypes.create_string_buffer(_STATX.size)
        if _statx(_AT_FDCWD, name, 0, _STATX_INO, status) == 0:
            filled, inode = _STATX.unpack(status)
            if filled & _STATX_INO:
                return int(inode)
    try:
        return os.stat(name).st_ino  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
