"""Clients that stall, and too many clients. uvicorn would keep them until no file can be opened."""

import asyncio
import sys
import time
from typing import Literal

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_CONNECTIONS = 10_000
ACCEPTED_AT_ONCE = 32
"""asyncio accepts this many before any of them is counted."""

_Awaited = Literal["head", "body", "reading"]
PATIENCE: dict[_Awaited, float] = {"head": 10, "body": 30, "reading": 30}
"""Seconds that a client has for each. They do not start again with each byte that trickles in."""

_SPARE_FILES = 256  # for the store, the plugins, and connections that are not yet counted
_FULL = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n"


def most_connections() -> int:
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(MAX_CONNECTIONS, max(files - _SPARE_FILES, files // 2))


class Connection(H11Protocol):
    _owed: tuple[_Awaited | None, object] = None, None
    _since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._owed, self._since = ("head", None), time.monotonic()
        if len(self.connections) <= most_connections():
            return
        # Whoever has kept us waiting longest makes room, so that stalling shuts nobody else out.
        others = (each for each in self.connections if isinstance(each, Connection))
        idle = [each for each in others if each is not self and each._awaited() == "head"]
        if idle:
            min(idle, key=lambda each: each._since)._drop()
        else:
            transport.write(_FULL)
            transport.close()

    def drop_if_stalled(self, now: float) -> None:
        if (owed := (self._awaited(), self.cycle)) != self._owed:
            self._owed, self._since = owed, now
        elif owed[0] and now - self._since > PATIENCE[owed[0]]:
            self._drop()

    def _awaited(self) -> _Awaited | None:
        """What we need from the client. While it waits for our answer, that is nothing."""
        if self.flow.write_paused or self.transport.is_closing():
            return "reading"
        if self.cycle is None or self.cycle.response_complete:
            return "head"
        return "body" if self.conn.their_state is h11.SEND_BODY else None

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()
