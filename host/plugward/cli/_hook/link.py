"""What the client, the server and a worker agree on. Only built-in modules are imported here."""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BLOCK = 2
"""The one failing status on which no agent runs the tool."""
WHY = "<why>"
"""In the reply that a worker leaves for the case that it fails: where the cause goes."""

# These are read when Python starts, so a server that was started with others will not do.
_START_UP = ("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "OPENSSL_")


def send(descriptor: int, message: object) -> None:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    rest = memoryview(len(body).to_bytes(4) + body)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def receive(descriptor: int) -> "Any":
    """The next message. Both ends are the same user's, and the same installation's."""
    size = int.from_bytes(_exactly(descriptor, 4))
    return marshal.loads(_exactly(descriptor, size))


def _exactly(descriptor: int, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (chunk := os.read(descriptor, min(size - len(data), 2**20))):
            raise EOFError
        data += chunk
    return bytes(data)


def identity() -> str:
    """All that a worker inherits from its server, and that no request can change."""
    spaces = [f"/proc/self/ns/{name}" for name in ("mnt", "net", "pid", "user")]
    return repr(
        (
            (sys.executable, __file__, sys.path[not sys.flags.safe_path :], tuple(sys.flags)),
            sorted(item for item in os.environ.items() if item[0].startswith(_START_UP)),
            [os.readlink(space) for space in spaces if os.path.lexists(space)],
            [] if sys.platform == "win32" else os.getgroups(),
        )
    )


def private_folder() -> str:
    """Where the sockets are. Not in the temporary folder, to which a sandboxed agent can write."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    os.makedirs(folder := os.path.join(state, "plugward", "hook"), mode=0o700, exist_ok=True)
    status = os.lstat(folder)
    if sys.platform == "win32" or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not this user's alone")
    return os.path.abspath(folder)


def silence() -> None:
    """Let go of the agent's pipes, or it would wait for this process, and read what it prints."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
