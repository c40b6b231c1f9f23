"""A place for files that need not reach a disk."""

import os

_FOLDER = "/dev/shm"
_ROOM = 2 * 2**30  # a container's is often 64 MiB


def in_memory():
    """`None` if there is no such folder with room, from which programs may run."""
    if not os.access(_FOLDER, os.W_OK):
        return None
    status = os.statvfs(_FOLDER)
    fit = status.f_bavail * status.f_frsize >= _ROOM and not status.f_flag & os.ST_NOEXEC
    return _FOLDER if fit else None
