"""Keeping SQLite's connections from crossing a fork.

SQLite shares what it knows about a file among all connections of a process. A child inherits that
knowledge but none of the locks behind it, so even a new connection there would go unguarded. A fork
therefore waits until no connection is in use, and the child closes those that it inherited.
"""

import os
import sys
import threading
from typing import Protocol
from weakref import WeakSet

_PATIENCE = 5.0  # seconds by which a slow commit or a backup may hold up a fork


class Inheritable(Protocol):
    @property
    def in_use(self) -> tuple[threading.Lock, ...]:
        """Each is held while a thread is inside SQLite."""

    def disown(self, *, idle: bool) -> None:
        """Called in the child. Unless `idle`, a thread that the child lacks was using it."""


_open: WeakSet[Inheritable] = WeakSet()
_changing = threading.Lock()
_paused: dict[Inheritable, list[threading.Lock]] = {}


def register(handle: Inheritable) -> None:
    with _changing:
        _open.add(handle)


def _pause() -> None:
    _changing.acquire()
    for handle in _open:
        _paused[handle] = [lock for lock in handle.in_use if lock.acquire(timeout=_PATIENCE)]


def _resume() -> None:
    while _paused:
        for lock in _paused.popitem()[1]:
            lock.release()
    _changing.release()


def _resume_in_child() -> None:
    inherited = {handle: len(held) == len(handle.in_use) for handle, held in _paused.items()}
    _open.clear()
    _resume()
    for handle, idle in inherited.items():
        handle.disown(idle=idle)


if sys.platform != "win32":
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume_in_child)
