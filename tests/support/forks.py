"""`python -m MODULE` in a real process, without the wait for Python to start and import.

A server does the imports once, and forks for each run. It never runs anything itself, so a fork
shares no state with the test or with another fork. A fork ends as any Python program does, up to
and including its exit handlers.
"""

import atexit
import gc
import importlib
import io
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

WANTED = not os.environ.get("PLUGWARD_TEST_NO_FORKS")

_PIPE = subprocess.PIPE
# The exit handler that is registered first runs last.
_SERVER = f"""
import atexit
atexit.register(lambda: forks.leave())
import {__name__} as forks
forks.serve()
"""
_starting, _status = threading.Lock(), None


def _read_at_start(env):
    """The variables that a running interpreter cannot take up."""
    wanted = re.compile("PYTHON(?!DONTWRITEBYTECODE)|LC_|LD_|LANG$|TZ$")
    return {name: env[name] for name in env if wanted.match(name)}


_USUAL = _read_at_start(os.environ)


def start(module, *words, family, cwd, env=None, imports=(), unbuffered=False, stderr=None):
    """Like `Popen` with pipes of text. Running `module` must amount to calling its `main()`.

    Each `family` has a server, which keeps the `imports` of all its runs. With no family, the
    process is a new interpreter.
    """
    env, words = dict(os.environ if env is None else env), [str(word) for word in words]
    if not family or not WANTED or _read_at_start(env) != _USUAL:
        command = [sys.executable, *["-u"] * unbuffered, "-m", module, *words]
        pipes = {"stdin": _PIPE, "stdout": _PIPE, "stderr": stderr}
        return subprocess.Popen(command, cwd=cwd, env=env, encoding="utf-8", **pipes)
    return _PipedFork(family, [*imports, module], words, cwd, env, unbuffered, stderr)


def finish(process, input=""):
    """Run a process that `start` gave to its end."""
    with process:
        try:
            out, err = process.communicate(input, timeout=120)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


class Fork:
    """The part of `Popen` that the tests use. It runs the last of the `modules`."""

    def __init__(self, family, modules, words, cwd, env, streams, unbuffered=False):
        self.args, self.returncode = [modules[-1], *words], None
        self._line, its_line = socket.socketpair()
        with its_line:
            socket.send_fds(_server(family), [b"."], [its_line.fileno(), *streams])
        order = [modules, env, words, str(Path(cwd).absolute()), unbuffered]
        self._line.sendall(json.dumps(order).encode() + b"\n")
        self.pid = self._number()

    def _number(self):
        data = self._line.recv(4, socket.MSG_WAITALL)
        assert data, "the server that forks has ended"
        return int.from_bytes(data, signed=True)

    def wait(self, timeout=None):
        if self.returncode is None:
            (ending := select.poll()).register(self._line, select.POLLIN)
            if not ending.poll(timeout and timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._line:
                self.returncode = self._number()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


class _PipedFork(Fork):
    def __init__(self, family, modules, words, cwd, env, unbuffered, stderr):
        (its_in, to_it), (from_it, its_out) = os.pipe(), os.pipe()
        errors, its_errors = os.pipe() if stderr == _PIPE else (None, os.dup(2))
        self.stdin, self.stdout = _text(to_it, "w"), _text(from_it, "r")
        self.stderr = errors and _text(errors, "r")
        streams = its_in, its_out, its_errors
        super().__init__(family, modules, words, cwd, env, streams, unbuffered)
        for descriptor in streams:
            os.close(descriptor)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for stream in filter(None, (self.stdout, self.stderr, self.stdin)):
            with suppress(BrokenPipeError):
                stream.close()
        self.wait()

    def communicate(self, input="", timeout=None):
        def write():
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input)

        with ThreadPoolExecutor(3) as threads:
            threads.submit(write)
            texts = [
                stream and threads.submit(stream.read) for stream in (self.stdout, self.stderr)
            ]
            try:
                self.wait(timeout)
            finally:
                self.kill()
        return tuple(text and text.result() for text in texts)


def _text(descriptor, mode):
    return os.fdopen(descriptor, mode, encoding="utf-8")


def _server(family):
    with _starting:
        return _start_server(family)


@cache
def _start_server(family):
    """It ends when its input closes, which also happens if the tests are killed."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-c", _SERVER]
        env = dict(os.environ.items() - _read_at_start(os.environ).items()) | _USUAL
        process = subprocess.Popen(command, cwd=Path(__file__).parents[2], env=env, stdin=theirs)
    atexit.register(lambda: (ours.close(), process.kill(), process.wait()))
    return ours


def serve():
    gc.disable()  # all that the server makes is imports, which stay
    _become(*_fork_for_each_order())


def _fork_for_each_order():
    """Return only in a fork, with its order and its three streams."""
    with socket.socket(fileno=os.dup(0)) as orders:
        while descriptors := socket.recv_fds(orders, 1, 4)[1]:
            with socket.socket(fileno=descriptors[0]) as line, line.makefile("rb") as reader:
                order = json.loads(reader.readline())
                os.environ.clear()
                os.environ.update(order[1])
                for name in order[0]:
                    with suppress(ImportError):  # a fork that needs it will say so
                        importlib.import_module(name)
                gc.freeze()
                sys.stdout.flush()
                if os.fork() == 0:
                    orders.close()
                    _fork_and_watch(line, descriptors[1:])
                    return order, descriptors[1:]
            for descriptor in descriptors[1:]:
                os.close(descriptor)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    sys.exit()


def _fork_and_watch(line, streams):
    """Only a parent can learn how a process ended, so each run has one that waits for it."""
    if (pid := os.fork()) == 0:
        return
    try:
        for descriptor in streams:
            os.close(descriptor)
        line.sendall(pid.to_bytes(4, signed=True))
        line.sendall(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]).to_bytes(4, signed=True))
    finally:
        os._exit(0)


def leave():
    """Freeing the server's objects one by one would copy all its memory, and outlast most runs."""
    if isinstance(_status, int):
        with suppress(OSError, ValueError):  # which Python then meets too, and reports its own way
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(_status)


def _become(order, streams):
    global _status
    (*_, module), _, words, cwd, unbuffered = order
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        old, raw = getattr(sys, name), unbuffered and number > 0
        file = os.fdopen(number, "wb" if number else "rb", 0 if raw else -1, closefd=False)
        new = io.TextIOWrapper(file, old.encoding, old.errors, "\n", number == 2, raw)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.chdir(cwd)
    program = importlib.import_module(module)
    sys.path[0], sys.argv[:] = str(Path.cwd()), [program.__file__, *words]
    gc.set_threshold(20_000)
    gc.enable()
    try:
        program.main()
        sys.exit()
    except SystemExit as ending:
        _status = ending.code or 0
        raise
