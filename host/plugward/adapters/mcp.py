"""FastMCP: `server.add_middleware(PlugwardMiddleware(host))`."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from plugward.adapters._arguments import Json, Reader, by_remote_schema, spelling
from plugward.adapters._checker import DEFAULT_WAIT, Caller, Checker, Resolver
from plugward.adapters._frameworks import needs_extra, rely_on
from plugward.adapters._mcp_calls import McpCalls
from plugward.host import Host, SyncHost

with needs_extra("mcp", "The FastMCP adapter", "fastmcp", "mcp"):
    from fastmcp import FastMCP
    from fastmcp.server import server as fastmcp_server
    from fastmcp.server.dependencies import get_access_token, without_injected_parameters
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers.addressing import parse_hashed_backend_name
    from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
    from fastmcp.tools import FunctionTool, InputRequiredToolResult, Tool, ToolResult
    from fastmcp.utilities.versions import VersionSpec
    from mcp.types import CallToolRequestParams, CallToolResult, ListToolsRequest
    from pydantic import BaseModel

    from plugward.adapters._validated import by_signature

__all__ = ["PlugwardMiddleware"]

_Call = MiddlewareContext[CallToolRequestParams]
_Next = CallNext[CallToolRequestParams, ToolResult]


class PlugwardMiddleware(Middleware):
    """Checks each tool call of a server with `host`, and reports its outcome. Add it last.

    `caller` names the session; by default it is `mcp:SUBJECT` for an authenticated client, whose
    subject is the principal, and `mcp:SERVER` over stdio. A call that needs an approval waits for
    `wait` seconds. `offer_tools` adds the plugins' tools to the server's. `hide_tools` leaves out
    of `tools/list` those that the caller can never use.
    """

    def __init__(
        self,
        host: Host | SyncHost,
        *,
        caller: Resolver[_Call] | None = None,
        wait: float = DEFAULT_WAIT,
        offer_tools: bool = False,
        hide_tools: bool = False,
    ) -> None:
        mounted = FastMCPProviderTool.__private_attributes__
        probes = {
            "_message_version": lambda: fastmcp_server._message_version,
            "FastMCPProviderTool._server": lambda: mounted["_server"],
            "FastMCPProviderTool._original_name": lambda: mounted["_original_name"],
        }
        rely_on("fastmcp", probes)
        hint = "authenticate clients, or pass caller to PlugwardMiddleware"
        resolver = _client if caller is None else caller
        self._calls = McpCalls(
            Checker(host, resolver, hint, wait=wait, offer_tools=offer_tools), hide_tools
        )

    async def on_list_tools(
        self,
        context: MiddlewareContext[ListToolsRequest],
        call_next: CallNext[ListToolsRequest, Sequence[Tool]],
    ) -> Sequence[Tool]:
        offered = self._calls.checker.offered
        tools = [
            *(tool for tool in await call_next(context) if tool.name not in offered),
            *(
                Tool(name=tool.name, description=tool.description, parameters=tool.schema)
                for tool in offered.values()
            ),
        ]
        hidden = await self._calls.hidden(cast(_Call, context), [tool.name for tool in tools])
        return [tool for tool in tools if tool.name not in hidden]

    async def on_call_tool(self, context: _Call, call_next: _Next) -> ToolResult:
        own: Any = None
        own_json: Json | None = None

        async def run(arguments: Json) -> Json:
            nonlocal own, own_json
            message = context.message.model_copy(update={"arguments": arguments})
            token = _permit.set(_Permit(self, context, _spelt(message)))
            try:
                own = await call_next(context.copy(message=message))
            finally:
                _permit.reset(token)
            own_json = _as_json(own)
            return own_json

        _watch_the_last_middleware(self, context)
        name, tool = await _find(context)
        reader = (
            None if tool is None or name in self._calls.checker.offered else await _reader(tool)
        )
        request = context.message.model_dump(by_alias=True) | {"name": name}
        answer = await self._calls.call(context, request, reader, run)
        if answer is own_json:
            return own  # type: ignore[no-any-return]
        if "taskId" in answer:
            return own.model_validate(answer)  # type: ignore[no-any-return]
        return ToolResult.from_mcp_result(CallToolResult.model_validate(answer))

    async def on_request(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]
    ) -> Any:
        own = await call_next(context)
        if context.method != "tasks/get":
            return own
        state = _as_json(own)
        return own if (vetted := await self._calls.task_state(state)) is state else vetted


@dataclass
class _Permit:
    """What may reach the tool, once."""

    gate: PlugwardMiddleware
    context: _Call
    call: str | None


_permit: ContextVar[_Permit | None] = ContextVar("plugward_permit", default=None)


def _watch_the_last_middleware(gate: PlugwardMiddleware, context: _Call) -> None:
    """One that comes after ours may change or repeat a call. That is then checked as a new one."""
    server = _server(context)
    if server is None or (last := server.middleware[-1]) is gate or "_plugward" in vars(last):
        return
    own = last.on_call_tool

    async def on_call_tool(context: _Call, call_next: _Next) -> ToolResult:
        async def to_the_tool(context: _Call) -> ToolResult:
            permit = _permit.get()
            if permit and _server(permit.context) is _server(context):
                checked, permit.call = permit.call, None
                if checked != _spelt(context.message):
                    return await permit.gate.on_call_tool(context, call_next)
            return await call_next(context)

        return await own(context, call_next=to_the_tool)

    vars(last).update(on_call_tool=on_call_tool, _plugward=True)


def _spelt(message: CallToolRequestParams) -> str:
    return spelling([message.name, message.arguments or {}])


def _server(context: _Call) -> FastMCP | None:
    return None if context.fastmcp_context is None else context.fastmcp_context.fastmcp


def _client(context: _Call) -> Caller | None:
    # Not `session_id`: it is new on each request, or whenever a client cares to reconnect.
    if token := get_access_token():
        subject = str(token.subject or token.claims.get("sub") or token.client_id)
        return Caller(f"mcp:{subject}", subject)
    server = context.fastmcp_context
    return Caller(f"mcp:{server.fastmcp.name}") if server and server.transport == "stdio" else None


async def _find(context: _Call) -> tuple[str, Tool | None]:
    """An app's tool also answers to a hashed name, which must not slip past a policy's patterns."""
    name = context.message.name
    if (server := _server(context)) is None:
        return name, None
    version = fastmcp_server._message_version(context.message.meta, None)
    tool = await server.get_tool(name, version=version)
    if tool is None and (hashed := parse_hashed_backend_name(name)):
        return hashed[1], await server.get_tool_by_hash(*hashed, version=version)
    return name, tool


async def _reader(tool: Tool) -> Reader:
    if isinstance(tool, FastMCPProviderTool):  # that of a mounted server
        version = VersionSpec(eq=tool.version) if tool.version else None
        own = await tool._server.get_tool(tool._original_name, version=version)
        if own is not None:
            return await _reader(own)
    if isinstance(tool, FunctionTool) and type(tool).run is FunctionTool.run:
        return by_signature(without_injected_parameters(tool.fn))
    return by_remote_schema(tool.parameters)


def _as_json(result: ToolResult | BaseModel | Json) -> Json:
    if isinstance(result, InputRequiredToolResult):
        return result.input_required.model_dump(by_alias=True)
    if isinstance(result, dict):
        return result
    if not isinstance(result, ToolResult):  # the state of a background task
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return CallToolResult(
        content=result.content,
        structured_content=result.structured_content,
        is_error=result.is_error,
        _meta=result.meta,
    ).model_dump(mode="json", by_alias=True, exclude_none=True)
