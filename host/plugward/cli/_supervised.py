"""Work that must end by a deadline, whatever the code in it does.

A plugin can hold the interpreter's lock in a regular expression, crash, or exit with any status.
No thread or signal handler outlives all of those, so the work runs in a process of its own.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

from plugward.sdk import PlugwardError

T = TypeVar("T")


def read_input(limit: int, give_up: float) -> bytes:
    """Standard input, or about `limit` bytes of it. `give_up` is a `time.monotonic` reading."""
    data = bytearray()

    def read() -> None:
        while len(data) < limit and (chunk := os.read(0, 2**16)):
            data.extend(chunk)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(max(0, give_up - time.monotonic()))
    if reader.is_alive():
        raise PlugwardError("standard input did not end before the deadline")
    return bytes(data)


def in_child(work: Callable[[], T], give_up: float) -> T:
    """Return what `work` does, or raise a `PlugwardError`. What it prints is dropped."""
    if sys.platform == "linux":  # forking spares the imports, and is safe only here
        context = multiprocessing.get_context("fork")
    else:
        context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run, args=(work, sender))
    child.start()
    try:
        sender.close()
        if not receiver.poll(max(0, give_up - time.monotonic())):
            raise PlugwardError("there was no answer before the deadline")
        try:
            result: T
            result, problem = receiver.recv()
        except EOFError:
            raise PlugwardError("the process that runs the plugins ended early") from None
    finally:
        child.kill()
        child.join(1)
        receiver.close()
    if problem is not None:
        raise PlugwardError(problem)
    return result


def _run(work: Callable[[], object], sender: Connection) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):  # nothing it starts may keep our caller's pipes open either
        os.dup2(nowhere, stream)
    try:
        sender.send((work(), None))
    except PlugwardError as error:
        sender.send((None, str(error)))
    except BaseException as error:
        sender.send((None, f"{type(error).__name__}: {error}"))
