"""The process and event loop that a host's tasks live in."""

import asyncio
import os
from collections.abc import Callable

from plugward._concurrency._promise import on_asyncio
from plugward.sdk import UsageError


class Home:
    """From anywhere else, a caller would wait for tasks that never run, or never wake it."""

    def __init__(self) -> None:
        self._current_loop: Callable[[], object]
        if on_asyncio():
            self._current_loop = asyncio.get_running_loop
        else:
            import trio

            self._current_loop = trio.lowlevel.current_trio_token
        self._pid, self._loop = os.getpid(), self._current_loop()

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    @property
    def is_here(self) -> bool:
        try:
            return self._current_loop() is self._loop and os.getpid() == self._pid
        except RuntimeError:  # no loop of that kind runs in this thread
            return False

    def require(self) -> None:
        if self.is_here:
            return
        if self.forked:
            raise UsageError(
                "the host was entered before this process was forked; make a new Host in each"
                " worker, after the fork",
                code="forked_host",
            )
        raise UsageError(
            "the host was entered on another event loop; use it from that loop, or give this one"
            " a Host of its own",
            code="wrong_loop",
        )
