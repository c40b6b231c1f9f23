"""What a child prints. It goes to the host's log, under the plugin's name."""

import logging
import socket
import time
from collections.abc import Callable

from plugward._concurrency import when_readable
from plugward.host._model.redaction import Redactor
from plugward.sdk.text import visible

logger = logging.getLogger("plugward")

MAX_BYTES, WINDOW = 2**20, 10.0
_CHUNK = 2**14
_LEAST = 256  # what a write counts as, since each becomes a record in the log
_KEPT = 2000


class Output:
    def __init__(
        self, sock: socket.socket, name: str, redactor: Redactor, on_flood: Callable[[str], None]
    ) -> None:
        sock.setblocking(False)
        self._socket, self._name, self._redactor, self._on_flood = sock, name, redactor, on_flood
        self._since, self._count = time.monotonic(), 0
        self.last_words = ""
        self._stop: Callable[[], object] | None = when_readable(sock, self._read)

    def close(self) -> None:
        """Once the process has ended, so that what it said last is there to be read."""
        while self._stop is not None and self._read():
            continue
        self._mute()
        self._socket.close()

    def _read(self) -> bool:
        try:
            chunk = self._socket.recv(_CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            chunk = b""
        if (now := time.monotonic()) > self._since + WINDOW:
            self._since, self._count = now, 0
        self._count += max(len(chunk), _LEAST)
        if not chunk or self._count > MAX_BYTES:
            self._mute()
            if chunk:
                self._on_flood(f"printed more than {MAX_BYTES:,} bytes in {WINDOW:g} s")
            return False
        text = self._redactor.scrubber(()).text(chunk.decode(errors="replace"))
        self.last_words = (self.last_words + text)[-_KEPT:]
        if lines := [visible(line) for line in text.split("\n") if line.strip()]:
            logger.warning("plugin %s printed: %s", self._name, "\n    ".join(lines))
        return True

    def _mute(self) -> None:
        if self._stop is not None:
            self._stop()
            self._stop = None
