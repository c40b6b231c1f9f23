"""Messages over a socket, each as its length and then its JSON. Neither end ever blocks on it."""

import socket
from collections import deque
from collections.abc import Callable

import anyio
import msgspec

from plugward._concurrency import Bell, Task, when_readable
from plugward.host._plugins.isolation.messages import MAX_MESSAGE
from plugward.sdk import InvalidValueError

_HEADER = 4
_CHUNK = 2**16  # for each turn of the event loop, so that a flood holds up nothing else

encode = msgspec.json.Encoder().encode


class Channel:
    def __init__(
        self,
        sock: socket.socket,
        on_message: Callable[[bytearray], None],
        on_end: Callable[[str | None], None],
    ) -> None:
        """Both functions may be called outside any task. `on_end` gets the rule broken, if any."""
        sock.setblocking(False)
        self._socket, self._on_message, self._on_end = sock, on_message, on_end
        self._received = bytearray()
        self._unsent: deque[memoryview] = deque()
        self._more = Bell()
        self.backlog = 0
        """The bytes that the other end is yet to take."""
        self._open = True
        self._stop_reading = when_readable(sock, self.receive)
        self._sender = Task(self._send_the_rest, name="plugward channel")

    def send(self, message: object) -> None:
        if len(data := encode(message)) > MAX_MESSAGE:
            problem = f"is {len(data):,} bytes, over the limit of {MAX_MESSAGE:,}"
            raise InvalidValueError(f"a message between processes {problem}", code="over_limit")
        frame = len(data).to_bytes(_HEADER) + data
        sent = 0 if self._unsent else self._write(frame)
        if sent < len(frame):
            self._unsent.append(memoryview(frame)[sent:])
            self.backlog += len(frame) - sent
            self._more.ring()

    def receive(self) -> None:
        if not self._open:
            return None
        try:
            chunk = self._socket.recv(_CHUNK)
        except BlockingIOError:
            return None
        except OSError:
            chunk = b""
        if not chunk:
            return self._on_end(None)
        received = self._received
        received += chunk
        while self._open and len(received) >= _HEADER:
            if (size := int.from_bytes(received[:_HEADER])) > MAX_MESSAGE:
                return self._on_end(f"sent a message over the limit of {MAX_MESSAGE:,} bytes")
            if len(received) < _HEADER + size:
                break
            message = received[_HEADER : _HEADER + size]
            del received[: _HEADER + size]
            self._on_message(message)
        return None

    def mute(self) -> None:
        """Hear no more. Unlike `close`, this may be called from `on_message` and `on_end`."""
        if self._open:
            self._open = False
            self._stop_reading()

    async def close(self) -> None:
        self.mute()
        await self._sender.stop()
        self._socket.close()

    def _write(self, data: bytes | memoryview) -> int:
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)  # the other end has gone, which the reader is about to find

    async def _send_the_rest(self) -> None:
        while True:
            await self._more.wait()
            while self._unsent:
                await anyio.wait_writable(self._socket)
                sent = self._write(self._unsent[0])
                self.backlog -= sent
                if rest := self._unsent.popleft()[sent:]:
                    self._unsent.appendleft(rest)
