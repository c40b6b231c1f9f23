"""The middle of `plugward mcp-proxy`: it relays JSON-RPC messages, and stops only tool calls.

A call that runs as a task gives its result later, so the messages about tasks are stopped too.

It is neither a client nor a server, so the two ends agree on a protocol version and capabilities
between themselves, and methods that it has never heard of work.
"""

import itertools
import json
import uuid
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from plugward.adapters._arguments import Json
from plugward.adapters._checker import logger, not_run
from plugward.adapters._frameworks import needs_extra
from plugward.adapters._mcp_calls import McpCalls
from plugward.adapters._mcp_results import failed_result
from plugward.adapters._mcp_schemas import Schemas
from plugward.adapters._running import Failed, as_text

with needs_extra("mcp", "plugward mcp-proxy", "mcp"):
    from mcp.shared.message import SessionMessage
    from mcp.types import (
        CONNECTION_CLOSED,
        INTERNAL_ERROR,
        INVALID_REQUEST,
        METHOD_NOT_FOUND,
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
_NOTICE = 0.5  # seconds to tell a server of a cancellation, should it have stopped reading
_CANCELLED = "notifications/cancelled"
_ABOUT_TASKS = ("tasks/get", "tasks/cancel", "tasks/list")


class _Sink(Protocol):
    async def send(self, item: SessionMessage, /) -> None: ...


Peer = tuple[AsyncIterable[SessionMessage | Exception], _Sink]


class RemoteError(Exception):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: ErrorData) -> None:
        data = "" if error.data is None else f" {as_text(error.data)}"
        super().__init__(error.message + data)  # so that after-hooks see all of it
        self.error = error


class _Reply:
    def __init__(self) -> None:
        self.arrived = anyio.Event()
        self.value: Json | ErrorData = ErrorData(
            code=CONNECTION_CLOSED, message="the server exited"
        )


class Relay:
    def __init__(self, calls: McpCalls[None], client: Peer, server: Peer) -> None:
        self._calls, self._schemas = calls, Schemas(self._page_of_tools)
        self._client, self._server = client, server
        self._in_flight: dict[object, anyio.CancelScope] = {}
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
                case JSONRPCRequest(method="tools/list") as request:
                    await self._begin(group, request, self._list_tools)
                case JSONRPCRequest(method="tasks/result") as request:
                    await self._begin(group, request, self._task_result)
                case JSONRPCRequest(method=method) as request if method in _ABOUT_TASKS:
                    await self._begin(group, request, partial(self._task_states, method))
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
                case (
                    JSONRPCNotification(
                        method="notifications/tasks" | "notifications/tasks/status",
                        params=dict(task),
                    ) as notice
                ):
                    # The answer that names the task may have come in the same read.
                    await anyio.lowlevel.checkpoint()
                    notice.params = await self._calls.task_state(task)
                    await _send(self._client, notice)
                case JSONRPCNotification(method="notifications/tools/list_changed") as notice:
                    self._schemas.forget()
                    await _send(self._client, notice)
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
                response = await _response(request, handle)
            # The client may use the id again as soon as it has the answer.
            self._in_flight[sending := object()] = self._in_flight.pop(request.id)
            if not scope.cancel_called:
                await _send(self._client, response)
            del self._in_flight[sending]

        if request.id in self._in_flight or len(self._in_flight) >= MAX_IN_FLIGHT:
            why = f"this id is in use, or {MAX_IN_FLIGHT:,} requests about tools are under way"
            await _send(self._client, _error(request, ErrorData(code=INVALID_REQUEST, message=why)))
        else:
            self._in_flight[request.id] = anyio.CancelScope()
            group.start_soon(answer, self._in_flight[request.id])

    async def _call_tool(self, params: Json) -> Json:
        async def run(arguments: Json) -> Json:
            request = _without_lookalikes(params, "name", "arguments")
            return await self._ask("tools/call", request | {"arguments": arguments})

        try:
            offered = params.get("name") in list(self._calls.checker.offered)
            reader = None if offered else await self._schemas.reader_for(params)
        except Failed as failure:
            return failed_result(failure)
        return await self._calls.call(None, params, reader, run)

    async def _page_of_tools(self, params: Json) -> Json:
        try:
            return await self._ask("tools/list", params)
        except RemoteError as remote:
            if remote.error.code == METHOD_NOT_FOUND:
                return {}
            why = f"the server did not list its tools: {remote.error.message}"
            raise not_run(why, "unknown_schema") from None

    async def _task_result(self, params: Json) -> Json:
        fetch = partial(self._ask, "tasks/result", _without_lookalikes(params, "taskId"))
        return await self._calls.task_result(params.get("taskId"), fetch)

    async def _task_states(self, method: str, params: Json) -> Json:
        result, state = await self._ask(method, params), self._calls.task_state
        if isinstance(tasks := result.get("tasks"), list):
            return result | {"tasks": [await state(t) for t in tasks if isinstance(t, dict)]}
        return await state(result)

    async def _list_tools(self, params: Json) -> Json:
        self._schemas.forget()  # the client may be about to learn of a change
        page, offered = await self._ask("tools/list", params), self._calls.checker.offered
        if not isinstance(listed := page.get("tools", []), list):
            return page
        tools = [tool for tool in listed if _name_of(tool) not in offered]
        if page.get("nextCursor") is None:
            tools += [
                {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
                for tool in offered.values()
            ]
        hidden = await self._calls.hidden(None, list(map(_name_of, tools)))
        tools = [tool for tool in tools if _name_of(tool) not in hidden]
        return page if tools == listed else page | {"tools": tools}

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
            with anyio.move_on_after(_NOTICE, shield=True):
                await _send(self._server, notice)
            raise
        finally:
            self._replies.pop(id, None)
        if isinstance(reply.value, ErrorData):
            raise RemoteError(reply.value)
        return reply.value


def _name_of(tool: object) -> str:
    return str(tool.get("name", "")) if isinstance(tool, dict) else ""


def _without_lookalikes(params: Json, *names: str) -> Json:
    """Some JSON decoders ignore case, and would take "Arguments" for what was checked."""
    folded = {name.casefold() for name in names}
    return {key: v for key, v in params.items() if key in names or key.casefold() not in folded}


async def _response(
    request: JSONRPCRequest, handle: Callable[[Json], Awaitable[Json]]
) -> JSONRPCMessage:
    try:
        result = await handle(request.params or {})
        response = JSONRPCResponse(jsonrpc="2.0", id=request.id, result=result)
        json.dumps(result)  # here a value that cannot be sent fails one call, not the link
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
