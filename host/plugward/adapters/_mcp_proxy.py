"""The two ends of `plugward mcp-proxy`: this process's standard streams, and the server's.

The SDK's own transports have no limit, and refuse half an emoji, which a server in JavaScript
writes whenever it cuts a text there.
"""

import json
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from plugward._concurrency import WorkerThread
from plugward.adapters._checker import DEFAULT_WAIT, Caller, Checker, logger
from plugward.adapters._frameworks import needs_extra
from plugward.adapters._mcp_calls import McpCalls
from plugward.adapters._mcp_http import Remote, remote
from plugward.adapters._mcp_relay import Relay
from plugward.host import Host
from plugward.sdk import PlugwardError

with needs_extra("mcp", "plugward mcp-proxy", "mcp"):
    from mcp.os.posix.utilities import terminate_posix_process_tree
    from mcp.os.win32 import utilities as windows
    from mcp.shared.message import SessionMessage
    from mcp.types import (
        INVALID_REQUEST,
        PARSE_ERROR,
        ErrorData,
        JSONRPCError,
        JSONRPCNotification,
        jsonrpc_message_adapter,
    )

MAX_MESSAGE_BYTES = 64 * 2**20
_GRACE = 2.0  # seconds for the server to exit once its input is closed
_LAST_GRACE = 1.0  # and after SIGTERM. A client that has sent us one will soon kill us.


async def proxy(
    host: Host,
    command: Sequence[str] | str,
    caller: Caller,
    *,
    wait: float = DEFAULT_WAIT,
    offer_tools: bool = False,
    hide_tools: bool = False,
    headers: Mapping[str, str] | None = None,
) -> int:
    """Enter `host`, and serve `command` through it until the client leaves or a signal comes.

    A string is the URL of a server that speaks streamable HTTP, and gets the `headers`.
    Returns the exit status: 0, or 128 plus the signal's number. Any other end is an error.
    """
    checker = Checker[None](host, caller, "", wait=wait, offer_tools=offer_tools)
    stdin, stdout = _claim_standard_streams()
    reader, writer = WorkerThread("plugward-stdin"), WorkerThread("plugward-stdout")
    client = _Wire(
        partial(reader.run, partial(stdin.readline, MAX_MESSAGE_BYTES + 1)),
        lambda line: writer.run(partial(_write, stdout, line)),
        answers_errors=True,
    )
    stop, problem = _Stop(), None
    far_end: AbstractAsyncContextManager[_Wire | Remote]
    if isinstance(command, str):  # the rest of a URL may hold a secret
        far_end, name = (
            remote(command, headers or {}, MAX_MESSAGE_BYTES),
            urlsplit(command).hostname,
        )
    else:
        far_end, name = _server(command), command[0]
    try:
        async with host, stop.on_signals(), far_end as server:
            if not await Relay(
                McpCalls(checker, hide_tools), (client, client), (server, server)
            ).run():
                problem = f"the server {name!r} exited"
            if client.overran or server.overran:
                problem = f"a message is over the limit of {MAX_MESSAGE_BYTES:,} bytes"
    except* BrokenPipeError:
        pass  # the client has left
    except* OSError as errors:
        problem = f"cannot run {name!r}: {errors.exceptions[0]}"
    finally:
        reader.close()
        writer.close()
    if problem and not stop.signal:
        raise PlugwardError(problem)
    return stop.signal and 128 + stop.signal


class _Stop:
    signal = 0

    @asynccontextmanager
    async def on_signals(self) -> AsyncIterator[None]:
        """Cancel the block. On Windows, the server is in a job that ends with this process."""
        if sys.platform == "win32":
            yield
            return

        async def watch() -> None:
            self.signal = await anext(signals)
            group.cancel_scope.cancel()

        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with anyio.create_task_group() as group:
                group.start_soon(watch)
                yield
                group.cancel_scope.cancel()


@asynccontextmanager
async def _server(command: Sequence[str]) -> AsyncIterator["_Wire"]:
    """Whatever the server started ends with it."""
    process: Any
    with anyio.CancelScope(shield=True):
        if sys.platform == "win32":
            program = windows.get_windows_executable_command(command[0])
            process = await windows.create_windows_process(
                program, [*command[1:]], errlog=sys.stderr
            )
        else:
            process = await anyio.open_process(command, stderr=None, start_new_session=True)
    output = BufferedByteReceiveStream(process.stdout)

    async def read_line() -> bytes:
        try:
            return await output.receive_until(b"\n", MAX_MESSAGE_BYTES) + b"\n"
        except anyio.DelimiterNotFound:
            return output.buffer
        except anyio.IncompleteRead:
            return await output.receive(MAX_MESSAGE_BYTES) if output.buffer else b""

    try:
        yield _Wire(read_line, process.stdin.send)
        with anyio.move_on_after(_GRACE), suppress(OSError, anyio.BrokenResourceError):
            await process.stdin.aclose()
            await process.wait()
    finally:
        with anyio.CancelScope(shield=True):
            if sys.platform == "win32":
                await windows.terminate_windows_process_tree(process)
            else:
                await terminate_posix_process_tree(process, _LAST_GRACE)
                with anyio.move_on_after(_LAST_GRACE), suppress(OSError, anyio.BrokenResourceError):
                    await process.aclose()


def _claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep them for the protocol. From here on, what a plugin prints goes to standard error."""
    stdin, stdout = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    # They stay open to the end: a thread may still be blocked on either.
    return os.fdopen(stdin, "rb", closefd=False), os.fdopen(stdout, "wb", closefd=False)


def _write(stream: BinaryIO, line: bytes) -> None:
    stream.write(line)
    stream.flush()


class _Wire:
    """One message to a line. Each is written afresh, so the peer reads only what we have read."""

    def __init__(
        self,
        read_line: Callable[[], Awaitable[bytes]],
        write: Callable[[bytes], Awaitable[None]],
        *,
        answers_errors: bool = False,
    ) -> None:
        self._read_line, self._write, self._answers_errors = read_line, write, answers_errors
        self._writing = anyio.Lock()
        self.overran = False

    async def send(self, item: SessionMessage) -> None:
        text = json.dumps(item.message.model_dump(by_alias=True, exclude_unset=True))
        async with self._writing:
            await self._write(text.encode() + b"\n")

    async def __aiter__(self) -> AsyncIterator[SessionMessage]:
        while line := await self._read_line():
            if len(line) > MAX_MESSAGE_BYTES:
                self.overran = True
                return
            if not (text := line.decode("utf-8-sig", errors="replace").strip()):
                continue
            if isinstance(message := _parse(text), SessionMessage):
                yield message
            elif self._answers_errors:
                await self.send(SessionMessage(message))
            else:
                logger.warning("dropped a line from the server: %s", message.error.message)


def _parse(text: str) -> SessionMessage | JSONRPCError:
    """The message, or the answer to a line that is none."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        error = ErrorData(code=PARSE_ERROR, message="it is not JSON")
        return JSONRPCError(jsonrpc="2.0", id=None, error=error)
    with suppress(ValueError):
        message = jsonrpc_message_adapter.validate_python(data, by_name=False)
        if not (isinstance(message, JSONRPCNotification) and "id" in data):
            return SessionMessage(message)
    id = data.get("id") if isinstance(data, dict) and "method" in data else None
    error = ErrorData(code=INVALID_REQUEST, message="it is not a single JSON-RPC message")
    return JSONRPCError(jsonrpc="2.0", id=id if type(id) in (int, str) else None, error=error)
