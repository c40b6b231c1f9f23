"""The process that the agent starts. Whatever goes wrong, it ends with a block.

It uses the built-in halves of `signal`, `socket` and `threading`, whose wrappers take longer to
import than all the rest of this takes to run.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import sys
import time
import zlib

from plugward.cli._hook import link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

AGENTS = ("claude-code", "codex", "gemini")
DEFAULT_DEADLINE = 50.0
MAX_SECONDS = 86_400

_DEFAULT_IDLE = 300.0
_MAX_INPUT = 64 * 2**20 + 1  # the worker refuses an event that is this large
_TEXTS, _SECONDS = ("--session", "--principal", "--config", "--store"), ("--wait", "--deadline")
_FAILED = "error: Plugward could not judge this call: "


def run_if_plain(words: list[str]) -> None:
    """Return only if the words call for help or for an error, which the full parser gives."""
    options: dict[str, Any] = {"attr": []}
    rest = iter(words[1:])
    for word in rest:
        name, equals, joined = word.partition("=")
        if (value := joined if equals else next(rest, None)) is None:
            return
        if name == "--attr":
            options["attr"].append(value)
        elif name in _TEXTS:
            options[name[2:]] = value
        elif name in _SECONDS and (seconds := _as_seconds(value)) is not None:
            options[name[2:]] = seconds
        else:
            return
    if words[:1] and words[0] in AGENTS:
        run(words[0], options)


def run(agent: str, options: "dict[str, Any]") -> "NoReturn":
    client = _Client(options.setdefault("deadline", DEFAULT_DEADLINE))
    try:
        client.ask(agent, options)
    except EOFError:
        client.fail("the process that runs the plugins ended early")
    except BaseException as error:
        client.fail(str(error) or type(error).__name__)


class _Client:
    def __init__(self, deadline: float) -> None:
        self._give_up = time.monotonic() + deadline
        self._late = "standard input did not end before the deadline"
        self._ending = _thread.allocate_lock()
        self._worker: int | None = None
        self._withholding: str | None = None
        """The reply that hides a tool's output. After the tool, a failing status would not."""

    def ask(self, agent: str, options: "dict[str, Any]") -> "NoReturn":
        for name in ("SIGTERM", "SIGHUP"):
            if hasattr(_signal, name):
                _signal.signal(getattr(_signal, name), _stopper(name))
        _thread.start_new_thread(self._watch, ())
        event = _read_input()
        self._late = "there was no answer before the deadline"
        os.umask(umask := os.umask(0o077))
        request = {
            "agent": agent,
            "options": options,
            "event": event,
            "identity": (identity := link.identity()),
            "process": (_folder(), dict(os.environ), sys.path, umask),
        }
        idle = _as_seconds(os.environ.get("PLUGWARD_HOOK_IDLE") or str(_DEFAULT_IDLE))
        socket = f"{zlib.crc32(identity.encode(errors='replace')):08x}"
        if not (idle and (answers := self._from_the_server(socket, request))):
            answers = self._from_a_child(request)
        else:
            idle = None
        status, text = link.receive(answers)
        self._end(status, text, (lambda: _start_server(socket, idle)) if idle else None)

    def fail(self, why: str) -> "NoReturn":
        if self._withholding is None:
            self._end(link.BLOCK, _FAILED + why)
        plain = "".join(c for c in why if " " <= c <= "~" and c not in '"\\')  # to stand in JSON
        self._end(0, self._withholding.replace(link.WHY, plain))

    def _from_the_server(self, socket: str, request: object) -> int | None:
        """`None` if there is none, or it is out of date. Then nothing has been done yet."""
        if sys.platform == "win32":
            return None
        here = _folder()
        try:
            connection = _socket.socket(_socket.AF_UNIX)
            connection.settimeout(1)
            os.chdir(link.private_folder())  # a socket's whole path may be too long to connect to
            connection.connect(socket)
            connection.recv(1)  # a greeting, so that a server that is stuck costs only a second
            connection.settimeout(None)
            descriptor = connection.detach()
            return self._hand_over(descriptor, descriptor, request)
        except (OSError, EOFError):
            return None
        finally:
            os.chdir(here)

    def _from_a_child(self, request: object) -> int:
        if sys.platform == "win32":
            import subprocess

            command = [sys.executable, "-P", "-m", "plugward.cli._hook.worker"]
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert self._child.stdin and self._child.stdout
            self._worker = self._child.pid
            return self._hand_over(self._child.stdin.fileno(), self._child.stdout.fileno(), request)
        ours, theirs = (end.detach() for end in _socket.socketpair())
        self._worker = _forked(lambda: _work(ours, theirs))
        os.close(theirs)
        return self._hand_over(ours, ours, request)

    def _hand_over(self, requests: int, answers: int, request: object) -> int:
        link.send(requests, request)
        self._worker, self._withholding, patience = link.receive(answers)
        if patience is not None:
            self._give_up = min(self._give_up, time.monotonic() + patience)
        return answers

    def _watch(self) -> None:
        while (left := self._give_up - time.monotonic()) > 0:
            time.sleep(min(left, 1))
        self.fail(self._late)

    def _end(self, status: int, text: str, then: "Callable[[], None] | None" = None) -> "NoReturn":
        """Silence would count as consent, so a reply that cannot be delivered is a block."""
        self._ending.acquire()  # it is never released: there is one ending
        try:
            if self._worker is not None:
                _quietly(os.kill, self._worker, getattr(_signal, "SIGKILL", _signal.SIGTERM))
            try:
                _write(sys.stderr if status else sys.stdout, text)
            except (OSError, AttributeError) as error:
                status = link.BLOCK
                _write(sys.stderr, f"{_FAILED}{error}")
            if then:
                _quietly(then)
        finally:
            os._exit(status)


def _as_seconds(text: str) -> float | None:
    try:
        return float(text) if 0 <= float(text) <= MAX_SECONDS else None
    except ValueError:
        return None


def _folder() -> str:
    """The agent may just have deleted the one that we were started in."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.sep


def _read_input() -> bytes:
    data = bytearray()
    while len(data) < _MAX_INPUT and (chunk := os.read(0, 2**16)):
        data += chunk
    return bytes(data)


def _write(stream: "Any", text: str) -> None:
    stream.buffer.write(text.encode(errors="replace") + b"\n")
    stream.flush()


def _stopper(name: str) -> "Callable[..., NoReturn]":
    def stop(*_: object) -> "NoReturn":
        raise SystemExit(f"it was stopped by {name}")

    return stop


def _quietly(action: "Callable[..., object]", *arguments: object) -> None:
    try:  # noqa: SIM105
        action(*arguments)
    except OSError:
        pass


def _forked(work: "Callable[[], None]") -> int:
    assert sys.platform != "win32"
    if (pid := os.fork()) == 0:
        try:
            for name in ("SIGTERM", "SIGHUP"):
                _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
            link.silence()
            work()
        finally:
            os._exit(0)
    return pid


def _work(clients_end: int, descriptor: int) -> None:
    import gc

    os.close(clients_end)
    gc.disable()  # it would go through all that the imports make, again and again
    from plugward.cli._hook.worker import work

    work(link.receive(descriptor), descriptor)


def _start_server(socket: str, idle: float) -> None:
    def serve() -> None:
        assert sys.platform != "win32"
        os.setsid()
        os.closerange(3, 2**16)
        link.silence()
        from plugward.cli._hook.server import serve

        serve(socket, idle)

    if sys.platform != "win32":
        link.private_folder()
        _forked(serve)
