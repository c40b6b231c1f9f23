"""The child's process: it confines itself, loads the plugin, and then answers the host."""

import io
import os
import signal
import socket
import sys
import threading
import time

import anyio

from plugward.host._plugins.isolation.child.calls import Calls
from plugward.host._plugins.isolation.child.link import Link

_STACK = 2 * 2**20  # each thread's counts against the memory cap


def main(descriptor: int, host: int, backend: str) -> None:
    _die_with(host)
    del sys.argv[1:]
    threading.stack_size(_STACK)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    anyio.run(_serve, socket.socket(fileno=descriptor), backend=backend)


async def _serve(sock: socket.socket) -> None:
    link = Link(sock)
    await link.serve(Calls(link))


def _die_with(host: int) -> None:
    """The end of the channel is not enough: a plugin that is stuck would never see it."""

    def watch() -> None:
        while os.getppid() == host:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":
        from plugward.host._plugins.isolation.confinement.libc import signal_at_parents_death

        signal_at_parents_death(signal.SIGKILL)
    else:
        threading.Thread(target=watch, daemon=True).start()
    if os.getppid() != host:
        os._exit(1)
