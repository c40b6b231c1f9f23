"""A process that has done the imports, and forks a worker for each event."""

import fcntl
import gc
import importlib
import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from plugward.cli._hook import link

assert sys.platform != "win32"

# What a worker would import as it goes. One that is not installed is left out.
_LATER = (
    "anyio._backends._asyncio",
    "cel_expr_python.cel",
    "plugward.stores._postgres.store",
    *(
        f"plugward.plugins.{id}"
        for id in ("budget", "coding", "mask", "provenance", "rules", "taint")
    ),
)
_LOOK_EVERY = 1.0  # seconds


def serve(name: str, idle: float) -> None:
    """Until no event comes for `idle` seconds, the socket is removed, or the code changes."""
    identity, started = link.identity(), time.time_ns()
    os.chdir(link.private_folder())
    with open(f"{name}.lock", "a") as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # of several that start at once, one stays
        if not sys.flags.safe_path:
            del sys.path[0]  # the first client's own folder
        _warm_up()
        code = _Code()
        if max(code.changed_at) < started:
            _listen(name, idle, identity, code, lock.fileno())


def _warm_up() -> None:
    gc.disable()
    for module in ("plugward.cli._hook.worker", *_LATER):
        with suppress(ImportError):
            importlib.import_module(module)
    _rehearse()
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join(1)  # they are on their way out, and a fork must find none
    gc.collect()
    gc.freeze()


def _rehearse() -> None:
    """Judge a made-up call, in memory. In the server, that fills Python's caches. In a worker that
    has nothing to do yet, it gets the copying of shared memory done, which is half of its work."""
    import anyio

    from plugward.host import Host
    from plugward.sdk import PlugwardError

    async def judge() -> None:
        preset = os.path.join(os.path.dirname(__file__), "..", "_presets", "coding.toml")
        async with Host.from_config(preset, store=":memory:", background=False) as host:
            decision = await host.check("s", "Bash", {"command": 'cd "$PWD" && git log | cat *'})
            await host.report(decision, result="")

    with suppress(PlugwardError):  # the extra `coding` is not installed
        anyio.run(judge)


class _Code:
    """Our own modules, and the folders into which an installer puts anything else."""

    def __init__(self) -> None:
        ours = (module for name, module in sys.modules.items() if name.startswith("plugward."))
        files = [file for module in ours if (file := getattr(module, "__file__", None))]
        self._paths = [path for path in (sys.executable, *sys.path, *files) if os.path.exists(path)]
        self.changed_at = self._look()

    def is_current(self) -> bool:
        with suppress(OSError):
            return self._look() == self.changed_at
        return False

    def _look(self) -> list[int]:
        return [os.stat(path).st_ctime_ns for path in self._paths]


def _listen(name: str, idle: float, identity: str, code: _Code, lock: int) -> None:
    """One worker always waits for the next event, so that no client waits for a fork."""
    with suppress(FileNotFoundError):
        os.unlink(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name)
        listener.listen(128)
        while True:
            heard, told = os.pipe()
            if os.fork() == 0:
                try:
                    os.close(lock)
                    os.close(heard)
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _wait_and_work(listener, name, idle, identity, code, told)
                finally:
                    os._exit(0)
            os.close(told)
            has_work = os.read(heard, 1)
            os.close(heard)
            if not has_work:
                break
        with suppress(FileNotFoundError):
            os.unlink(name)


def _wait_and_work(
    listener: socket.socket, name: str, idle: float, identity: str, code: _Code, server: int
) -> None:
    """To end without a word to the server ends that too."""
    from plugward.cli._hook.worker import work

    if not select.select([listener], [], [], 0)[0]:
        _rehearse()
    leave_at, parent = time.monotonic() + idle, os.getppid()
    while not select.select([listener], [], [], min(idle, _LOOK_EVERY))[0]:
        if time.monotonic() >= leave_at or not os.path.exists(name) or os.getppid() != parent:
            return
    client = listener.accept()[0].detach()
    listener.close()
    if code.is_current():
        os.write(server, b".")
        os.close(server)
        os.write(client, b".")
        if (request := link.receive(client))["identity"] == identity:
            work(request, client)
