"""Hearing of a socket's data without a task's turn, which would double the cost of a round trip."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from socket import socket

import anyio

from plugward._concurrency._promise import on_asyncio
from plugward._concurrency._task import Task


def when_readable(sock: socket, callback: Callable[[], object]) -> Callable[[], object]:
    """Call `callback` whenever there is something to read. Call the result before closing.

    The callback may run outside any task. It can settle promises and ring bells, but start nothing.
    """
    descriptor = sock.fileno()
    if on_asyncio():
        loop = asyncio.get_running_loop()
        loop.add_reader(descriptor, callback)
        return lambda: loop.remove_reader(descriptor)

    import trio

    async def watch() -> None:
        with suppress(anyio.ClosedResourceError):
            while True:
                await anyio.wait_readable(sock)
                callback()

    def stop() -> None:
        task.cancel()
        trio.lowlevel.notify_closing(descriptor)

    task = Task(watch, name="plugward reader")
    return stop
