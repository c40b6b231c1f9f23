"""Starting and ending a child's process, which gets nothing of the host's but two sockets."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from plugward._concurrency import on_asyncio

_BOOT = """\
import gc, sys
sys.path[:] = sys.argv[4:]
gc.disable()  # it would go through all that the imports make, again and again
from plugward.host._plugins.isolation.child.main import main
gc.freeze()
gc.enable()
main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
"""
_TO_START_PYTHON = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "TZ")
_HASH_SEED = str(secrets.randbits(32))
"""Alike for all, so that a plugin that goes through a set declares the same after a restart."""


def spawn(env: Iterable[str]) -> tuple[subprocess.Popen[bytes], socket.socket, socket.socket]:
    """Return the process, its channel and its output. `env` names the variables that it gets."""
    (channel, its_channel), (output, its_output) = socket.socketpair(), socket.socketpair()
    passed = {name: os.environ[name] for name in (*_TO_START_PYTHON, *env) if name in os.environ}
    # -S, because the `.pth` file of a stranger's package would run before any confinement.
    python = [sys.executable, "-S", "-P", "-X", "utf8", *["-B"] * sys.dont_write_bytecode]
    words = [str(its_channel.fileno()), str(os.getpid()), "asyncio" if on_asyncio() else "trio"]
    with its_channel, its_output:
        try:
            process = subprocess.Popen(
                [*python, "-c", _BOOT, *words, *(str(Path(each).absolute()) for each in sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=its_output.fileno(),
                stderr=its_output.fileno(),
                pass_fds=[its_channel.fileno()],
                cwd="/",
                # Each further arena of glibc's would count as 64 MiB against the cap.
                env={"MALLOC_ARENA_MAX": "1", "PYTHONHASHSEED": _HASH_SEED, **passed},
                start_new_session=True,  # Ctrl-C is for the host, which then stops its plugins
            )
        except BaseException:
            channel.close()
            output.close()
            raise
    return process, channel, output


def kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:  # or the number may be another's by now
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


async def reap(process: subprocess.Popen[bytes]) -> int:
    while (status := process.poll()) is None:  # noqa: ASYNC110 - it has been killed
        await anyio.sleep(0.002)
    return status
