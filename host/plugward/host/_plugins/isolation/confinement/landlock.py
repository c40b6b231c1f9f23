"""Which files the process can open. See landlock(7)."""

import errno
import os
import stat
import struct
from collections.abc import Iterable

from plugward.host._plugins.isolation.confinement import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1

_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(1, 6))
_MAKE_DIR, _MAKE_REG, _REFER, _TRUNCATE = (1 << bit for bit in (7, 8, 13, 14))

_READ = _READ_FILE | _READ_DIR
# No links, pipes or devices: they would be traps for whoever else uses the folder.
_WRITE = (
    _READ | _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG | _REFER | _TRUNCATE
)
_OF_A_FILE = _READ_FILE | _WRITE_FILE | _TRUNCATE

_RIGHTS_KNOWN = {1: 13, 2: 14, 3: 15, 4: 15}
"""By version. Later ones know 16."""


def restrict(read: Iterable[str], write: Iterable[str]) -> str:
    if len(os.listdir("/proc/self/task")) > 1:  # noqa: PTH208
        raise OSError("a thread is already running, which it would not hold")
    try:
        version = libc.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        cause = "is switched off" if error.errno == errno.EOPNOTSUPP else "is not offered"
        raise OSError(f"it {cause} here; it needs Linux 5.13 or later") from None
    known = (1 << _RIGHTS_KNOWN.get(version, 16)) - 1
    ruleset = libc.syscall(_CREATE_RULESET, struct.pack("=Q", known), 8, 0)
    try:
        for paths, rights in ((read, _READ), (write, _WRITE)):
            for path in paths:
                _allow(ruleset, path, rights & known)
        libc.forgo_privileges()
        libc.syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
    return f"files by Landlock {version}"


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        opened = os.open(path, os.O_PATH)
    except OSError:
        return  # not every system has each of the usual folders
    try:
        if not stat.S_ISDIR(os.fstat(opened).st_mode):
            rights &= _OF_A_FILE
        libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
    finally:
        os.close(opened)
