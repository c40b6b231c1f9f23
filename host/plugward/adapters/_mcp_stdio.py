"""The two ends of `plugward mcp-proxy`: this process's standard streams, and the server's."""

import io
import os
import sys
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, BinaryIO

import anyio

from plugward._concurrency import WorkerThread
from plugward.adapters._guard import Guard, needs_extra
from plugward.adapters._mcp_relay import Relay
from plugward.sdk import PlugwardError

with needs_extra("mcp", "plugward mcp-proxy", "mcp"):
    from mcp.client.stdio import StdioServerParameters, stdio_client
    from mcp.server.stdio import stdio_server

MAX_MESSAGE_BYTES = 64 * 2**20


async def proxy(guard: Guard[None], command: Sequence[str]) -> None:
    """Serve `command` through the guard until the client leaves. Any other end is an error."""
    stdin, stdout = _claim_standard_streams()
    lines = _Lines(stdin)
    problem = None
    async with guard.host:
        try:
            if not await _relay(guard, command, lines, stdout):
                problem = f"the server {command[0]!r} exited"
        except* BrokenPipeError:
            pass  # the client has left
        except* OSError as errors:
            problem = f"cannot run {command[0]!r}: {errors.exceptions[0]}"
    if lines.overran:
        problem = f"a message is over the limit of {MAX_MESSAGE_BYTES:,} bytes"
    if problem:
        raise PlugwardError(problem)


async def _relay(
    guard: Guard[None], command: Sequence[str], lines: "_Lines", stdout: io.TextIOWrapper
) -> bool:
    child = StdioServerParameters(command=command[0], args=list(command[1:]), env=dict(os.environ))
    stdin: Any = lines  # the SDK only iterates over it
    async with stdio_server(stdin, anyio.wrap_file(stdout)) as client:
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
    """The SDK's own reader has no limit, and keeps the process alive while the client is silent."""

    def __init__(self, stream: BinaryIO) -> None:
        self._next = partial(stream.readline, MAX_MESSAGE_BYTES + 1)
        self._thread = WorkerThread("plugward-stdin")
        self._reading = anyio.CancelScope()
        self._stopped = self.overran = False

    def stop(self) -> None:
        self._stopped = True
        self._reading.cancel()
        self._thread.close()

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._read():
            if len(line) > MAX_MESSAGE_BYTES:
                self.overran = True
                return
            if text := line.decode("utf-8-sig", errors="replace").strip():
                yield text

    async def _read(self) -> bytes:
        if not self._stopped:
            with anyio.CancelScope() as self._reading:
                return await self._thread.run(self._next)
        return b""
