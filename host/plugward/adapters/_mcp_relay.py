"""The middle of `plugward mcp-proxy`: it relays JSON-RPC messages, and stops only tool calls.

It is neither a client nor a server, so the two ends agree on a protocol version and capabilities
between themselves, and methods that it has never heard of work.
"""

import itertools
import uuid
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from plugward.adapters._guard import Guard, logger, needs_extra
from plugward.adapters._mcp_calls import Json, McpCalls

with needs_extra("mcp", "plugward mcp-proxy", "mcp"):
    from mcp.shared.message import SessionMessage
    from mcp.types import (
        CONNECTION_CLOSED,
        INTERNAL_ERROR,
        INVALID_REQUEST,
        ErrorData,
        JSONRPCError,
        JSONRPCMessage,
        JSONRPCNotification,
        JSONRPCRequest,
        JSONRPCResponse,
        RequestId,
    )

MAX_IN_FLIGHT = 1000
_GRACE = 2.0  # seconds for answers that are under way when the client closes its input
_CANCELLED = "notifications/cancelled"
_CHECKED = ("name", "arguments")


class _Sink(Protocol):
    async def send(self, item: SessionMessage, /) -> None: ...


Peer = tuple[AsyncIterable[SessionMessage | Exception], _Sink]


class RemoteError(Exception):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: ErrorData) -> None:
        super().__init__(error.message)
        self.error = error


class _Reply:
    def __init__(self) -> None:
        self.arrived = anyio.Event()
        self.value: Json | ErrorData = ErrorData(
            code=CONNECTION_CLOSED, message="the server exited"
        )


class Relay:
    def __init__(self, guard: Guard[None], client: Peer, server: Peer) -> None:
        self._calls = McpCalls(guard)
        self._client, self._server = client, server
        self._in_flight: dict[RequestId, anyio.CancelScope] = {}
        self._replies: dict[RequestId, _Reply] = {}
        # Our own ids: an answer that comes after a cancellation is known, and never gets out.
        self._prefix = f"plugward-{uuid.uuid4().hex[:8]}-"
        self._numbers = itertools.count(1)
        self._server_left = False
        self._leaving = anyio.Event()

    async def run(self) -> bool:
        """Relay until either side leaves. True if that was the client."""
        async with anyio.create_task_group() as group:
            group.start_soon(self._from_server)
            group.start_soon(self._from_client, group)
            await self._leaving.wait()
            client_left = not self._server_left
            with anyio.move_on_after(_GRACE):
                await self._drain()
            group.cancel_scope.cancel()
        return client_left

    async def _drain(self) -> None:
        while self._in_flight:  # noqa: ASYNC110 - once, at the end
            await anyio.sleep(0.01)

    async def _from_client(self, group: TaskGroup) -> None:
        async for item in self._client[0]:
            match item.message if isinstance(item, SessionMessage) else None:
                case None:
                    pass  # not JSON-RPC; the transport has answered it
                case JSONRPCRequest(method="tools/call") as request:
                    await self._begin(group, request, self._call_tool)
                case JSONRPCRequest(method="tools/list") as request if self._calls.guard.offered:
                    await self._begin(group, request, self._list_tools)
                case JSONRPCNotification(method="tools/call"):
                    logger.warning("dropped a tools/call that has no id")
                case JSONRPCNotification(
                    method="notifications/cancelled", params={"requestId": int(id) | str(id)}
                ) if id in self._in_flight:
                    self._in_flight[id].cancel()
                case message:
                    await _send(self._server, message)
        self._leaving.set()

    async def _from_server(self) -> None:
        async for item in self._server[0]:
            match item.message if isinstance(item, SessionMessage) else None:
                case None:
                    pass
                case JSONRPCResponse(id=str(id), result=value) if id.startswith(self._prefix):
                    self._deliver(id, value)
                case JSONRPCError(id=str(id), error=error) if id.startswith(self._prefix):
                    self._deliver(id, error)
                case message:
                    await _send(self._client, message)
        self._server_left = True
        for reply in self._replies.values():
            reply.arrived.set()
        self._leaving.set()

    def _deliver(self, id: str, value: Json | ErrorData) -> None:
        if reply := self._replies.pop(id, None):
            reply.value = value
            reply.arrived.set()

    async def _begin(
        self, group: TaskGroup, request: JSONRPCRequest, handle: Callable[[Json], Awaitable[Json]]
    ) -> None:
        async def answer(scope: anyio.CancelScope) -> None:
            with scope:
                await _send(self._client, await _response(request, handle))
            del self._in_flight[request.id]

        if request.id in self._in_flight or len(self._in_flight) >= MAX_IN_FLIGHT:
            why = f"this id is in use, or {MAX_IN_FLIGHT:,} tool calls are under way"
            await _send(self._client, _error(request, ErrorData(code=INVALID_REQUEST, message=why)))
        else:
            self._in_flight[request.id] = anyio.CancelScope()
            group.start_soon(answer, self._in_flight[request.id])

    async def _call_tool(self, params: Json) -> Json:
        # Some JSON decoders ignore case, and would take "Arguments" for what was checked.
        rest = {key: part for key, part in params.items() if key.casefold() not in _CHECKED}

        async def run(arguments: Json) -> Json:
            checked = {"name": params["name"], "arguments": arguments}
            return await self._ask("tools/call", rest | checked)

        return await self._calls.call(None, params, run)

    async def _list_tools(self, params: Json) -> Json:
        page, offered = await self._ask("tools/list", params), self._calls.guard.offered
        tools = [tool for tool in page.get("tools", ()) if tool.get("name") not in offered]
        if page.get("nextCursor") is None:
            tools += [
                {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
                for tool in offered.values()
            ]
        return page | {"tools": tools}

    async def _ask(self, method: str, params: Json) -> Json:
        id = f"{self._prefix}{next(self._numbers)}"
        self._replies[id] = reply = _Reply()
        try:
            if not self._server_left:
                request = JSONRPCRequest(jsonrpc="2.0", id=id, method=method, params=params)
                await _send(self._server, request)
                await reply.arrived.wait()
        except anyio.get_cancelled_exc_class():
            notice = JSONRPCNotification(jsonrpc="2.0", method=_CANCELLED, params={"requestId": id})
            with anyio.move_on_after(_GRACE, shield=True):
                await _send(self._server, notice)
            raise
        finally:
            self._replies.pop(id, None)
        if isinstance(reply.value, ErrorData):
            raise RemoteError(reply.value)
        return reply.value


async def _response(
    request: JSONRPCRequest, handle: Callable[[Json], Awaitable[Json]]
) -> JSONRPCMessage:
    try:
        result = await handle(request.params or {})
        response = JSONRPCResponse(jsonrpc="2.0", id=request.id, result=result)
        response.model_dump_json()  # here a value that cannot be sent fails one call, not the link
    except RemoteError as remote:
        return _error(request, remote.error)
    except Exception as error:
        logger.exception("the proxy failed on %s", request.method)
        why = f"the proxy failed with {type(error).__name__}"
        return _error(request, ErrorData(code=INTERNAL_ERROR, message=why))
    return response


def _error(request: JSONRPCRequest, error: ErrorData) -> JSONRPCError:
    return JSONRPCError(jsonrpc="2.0", id=request.id, error=error)


async def _send(peer: Peer, message: JSONRPCMessage) -> None:
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # its reader will notice
        await peer[1].send(SessionMessage(message))
