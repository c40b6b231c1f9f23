"""The few calls of Linux that Python does not wrap."""

import ctypes
import os

_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_CAPABILITIES_V3 = 0x20080522
_FILE_CAPABILITIES = 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH

_libc = ctypes.CDLL(None, use_errno=True)


def syscall(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments))
    return _checked(_libc.syscall(*words))


def forgo_privileges() -> None:
    """Root keeps only its right to others' files, since Python may be installed in their homes."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, sets))
    effective, permitted = sets[0] & _FILE_CAPABILITIES, sets[1] & _FILE_CAPABILITIES
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(effective, permitted)))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def signal_at_parents_death(signal: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal)


def _prctl(option: int, value: int) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
