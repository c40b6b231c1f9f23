"""The two ends of `plugward mcp-proxy`: this process's standard streams, and the server's."""

import io
import os
import sys
from collections.abc import AsyncIterator, Sequence
from typing import Any, BinaryIO

import anyio
import anyio.to_thread

from plugward.adapters._guard import Guard, logger, needs_extra
from plugward.adapters._mcp_relay import Relay

with needs_extra("mcp", "plugward mcp-proxy", "mcp"):
    from mcp.client.stdio import StdioServerParameters, stdio_client
    from mcp.server.stdio import stdio_server

MAX_MESSAGE_BYTES = 64 * 2**20


async def proxy(guard: Guard[None], command: Sequence[str]) -> bool:
    """Serve `command` through the guard until either side leaves. True if that was the client."""
    stdin, stdout = _claim_standard_streams()
    child = StdioServerParameters(command=command[0], args=list(command[1:]), env=dict(os.environ))
    lines: Any = _Lines(stdin)  # the SDK only iterates over it
    async with guard.host, stdio_server(lines, anyio.wrap_file(stdout)) as client:
        try:
            async with stdio_client(child, sys.stderr) as server:
                return await Relay(guard, client, server).run()
        finally:
            lines.stop()
            await client[1].aclose()


def _claim_standard_streams() -> tuple[BinaryIO, io.TextIOWrapper]:
    """Keep them for the protocol. From here on, what a plugin prints goes to standard error."""
    stdin, stdout = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    # They stay open to the end: a thread may still be blocked on the first.
    return (
        os.fdopen(stdin, "rb", closefd=False),
        io.TextIOWrapper(os.fdopen(stdout, "wb", closefd=False), encoding="utf-8", newline="\n"),
    )


class _Lines:
    """The SDK's own reader has no limit, and cannot be stopped while the client is silent."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._reading, self._stopped = stream, anyio.CancelScope(), False

    def stop(self) -> None:
        self._stopped = True
        self._reading.cancel()

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._read():
            if len(line) > MAX_MESSAGE_BYTES:
                logger.error("a message is over the limit of %s bytes", f"{MAX_MESSAGE_BYTES:,}")
                return
            if text := line.decode("utf-8-sig", errors="replace").strip():
                yield text

    async def _read(self) -> bytes:
        if not self._stopped:
            with anyio.CancelScope() as self._reading:
                return await anyio.to_thread.run_sync(
                    self._stream.readline, MAX_MESSAGE_BYTES + 1, abandon_on_cancel=True
                )
        return b""
