"""An isolated plugin's process as a fork, for tests of what it does once it has started."""

import ctypes
import os
import socket
import sys

from plugward.host._plugins.isolation import spawn
from tests.support import ROOT, forks

_M_ARENA_MAX = -8
_IMPORTS = [
    "anyio._backends._asyncio",
    "anyio._backends._trio",
    "cloudpickle",
    "plugward.host._plugins.isolation.child.main",
    "plugward.host._plugins.isolation.confinement.libc",
    "pytest",
]
_started = []


def fork_plugins(monkeypatch):
    if forks.WANTED:
        monkeypatch.setattr(spawn, "spawn", _spawn)


def running():
    """The process ids of the forks that have not ended."""
    _started[:] = [process for process in _started if process.poll() is None]
    return [process.pid for process in _started]


def _spawn(env):
    (channel, its_channel), (output, its_output) = socket.socketpair(), socket.socketpair()
    with its_channel, its_output:
        process = forks.Fork(
            "plugins",
            [*_IMPORTS, __name__],
            ["asyncio" if spawn.on_asyncio() else "trio"],
            cwd=ROOT,
            env={name: os.environ[name] for name in env if name in os.environ},
            streams=[end.fileno() for end in (its_channel, its_output, its_output)],
        )
    _started.append(process)
    return process, channel, output


def main():
    from plugward.host._plugins.isolation.child.main import main

    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # too late for the variable that `spawn` sets
    os.setsid()
    os.chdir("/")
    channel = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    main(channel, os.getppid(), sys.argv[1])
