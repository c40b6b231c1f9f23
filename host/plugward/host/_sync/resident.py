"""Keeping one running `Host` in each process that uses a `SyncHost`."""

import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import Context
from dataclasses import dataclass, field
from typing import TypeVar

from plugward._concurrency import LoopThread, result_of
from plugward.host._host import Host
from plugward.sdk import UsageError

T = TypeVar("T")

_LOCK_AT_IMPORT = threading.Lock


@dataclass
class _Place:
    changing: threading.Lock = field(default_factory=threading.Lock)
    running: tuple[Host, LoopThread] | None = None
    thread: LoopThread | None = None
    """Set already while the host starts."""


class Resident:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._started_in: int | None = None
        self._closed = False
        # By process id. A child keeps what it inherited: to free that would run the cleanup of
        # the parent's tasks, and close what the parent still uses.
        self._places: dict[int, _Place] = {}

    def submit(self, fn: Callable[[Host], Awaitable[T]]) -> Future[T]:
        host, thread = self._place.running or self._start()
        return thread.submit(lambda: fn(host))

    def start(self) -> None:
        self._closed = False
        self._start()

    def close(self) -> None:
        with (place := self._place).changing:
            self._closed = True
            if place.running is None:
                return
            host, thread = place.running
            stopping = thread.submit(host.__aexit__)
            try:
                result_of(stopping, interruptible=False)
            finally:
                place.running = self._started_in = None
                atexit.unregister(self.close)
                thread.close()

    @property
    def _place(self) -> _Place:
        pid = os.getpid()
        place = self._places.get(pid) or self._places.setdefault(pid, _Place())
        if place.thread is not None:
            place.thread.require_outside()
        return place

    def _start(self) -> tuple[Host, LoopThread]:
        if threading.Lock is not _LOCK_AT_IMPORT:  # the host would hang on a mixture of the two
            message = "threads were patched, as by gevent, after Plugward was imported; patch first"
            raise UsageError(message, code="wrong_loop")
        with (place := self._place).changing:
            if self._closed:
                raise UsageError("the host is closed; `start` opens it again", code="not_running")
            if place.running is None:
                if self._started_in not in (None, os.getpid()):
                    self._host = self._host._for_a_child()
                self._started_in = os.getpid()
                place.thread = thread = LoopThread("plugward host")
                _enter(self._host, thread)
                place.running = self._host, thread
                atexit.register(self.close)
            return place.running


def _enter(host: Host, thread: LoopThread) -> None:
    try:
        # The host's own tasks outlive this caller, and must not keep its request's variables.
        result_of(Context().run(thread.submit, host.__aenter__))
    except BaseException:
        thread.close()
        raise
