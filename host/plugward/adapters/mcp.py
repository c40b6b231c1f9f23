"""FastMCP: `server.add_middleware(PlugwardMiddleware(host))`."""

from collections.abc import Sequence
from typing import Any

from plugward.adapters._guard import DEFAULT_WAIT, Caller, Guard, Resolver, needs_extra
from plugward.adapters._mcp_calls import Json, McpCalls
from plugward.host import Host

with needs_extra("mcp", "The FastMCP adapter", "fastmcp", "mcp"):
    from fastmcp.server.dependencies import get_access_token
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers.addressing import parse_hashed_backend_name
    from fastmcp.tools import InputRequiredToolResult, Tool, ToolResult
    from mcp.types import CallToolRequestParams, CallToolResult, ListToolsRequest

__all__ = ["PlugwardMiddleware"]

_Call = MiddlewareContext[CallToolRequestParams]


class PlugwardMiddleware(Middleware):
    """Checks each tool call of a server with `host`, and reports its outcome. Add it last.

    `caller` names the session; by default it is `mcp:SUBJECT` for an authenticated client, whose
    subject is the principal, and `mcp:SERVER` over stdio. A call that needs an approval waits for
    `wait` seconds. `offer_tools` adds the plugins' tools to the server's.
    """

    def __init__(
        self,
        host: Host,
        *,
        caller: Resolver[_Call] | None = None,
        wait: float = DEFAULT_WAIT,
        offer_tools: bool = False,
    ) -> None:
        hint = "authenticate clients, or pass caller to PlugwardMiddleware"
        resolver = _client if caller is None else caller
        self._calls = McpCalls(Guard(host, resolver, hint, wait=wait, offer_tools=offer_tools))

    async def on_list_tools(
        self,
        context: MiddlewareContext[ListToolsRequest],
        call_next: CallNext[ListToolsRequest, Sequence[Tool]],
    ) -> Sequence[Tool]:
        offered = self._calls.guard.offered
        return [
            *(tool for tool in await call_next(context) if tool.name not in offered),
            *(
                Tool(name=tool.name, description=tool.description, parameters=tool.schema)
                for tool in offered.values()
            ),
        ]

    async def on_call_tool(
        self, context: _Call, call_next: CallNext[CallToolRequestParams, ToolResult]
    ) -> ToolResult:
        own: Any = None
        own_json: Json | None = None

        async def run(arguments: Json) -> Json:
            nonlocal own, own_json
            message = context.message.model_copy(update={"arguments": arguments})
            own = await call_next(context.copy(message=message))
            own_json = _as_json(own)
            return own_json

        request = context.message.model_dump(by_alias=True) | {"name": await _tool_name(context)}
        answer = await self._calls.call(context, request, run)
        if answer is own_json:
            return own  # type: ignore[no-any-return]
        return ToolResult.from_mcp_result(CallToolResult.model_validate(answer))


def _client(context: _Call) -> Caller | None:
    # Not `session_id`: it is new on each request, or whenever a client cares to reconnect.
    if token := get_access_token():
        subject = str(token.subject or token.claims.get("sub") or token.client_id)
        return Caller(f"mcp:{subject}", subject)
    server = context.fastmcp_context
    return Caller(f"mcp:{server.fastmcp.name}") if server and server.transport == "stdio" else None


async def _tool_name(context: _Call) -> str:
    """An app's tool also answers to a hashed name, which must not slip past a policy's patterns."""
    name, server = context.message.name, context.fastmcp_context
    hashed = parse_hashed_backend_name(name)
    return hashed[1] if hashed and server and not await server.fastmcp.get_tool(name) else name


def _as_json(result: object) -> Json:
    if isinstance(result, InputRequiredToolResult):
        return result.input_required.model_dump(by_alias=True)
    if not isinstance(result, ToolResult):  # the handle of a background task
        return {}
    return CallToolResult(
        content=result.content,
        structured_content=result.structured_content,
        is_error=result.is_error,
        _meta=result.meta,
    ).model_dump(mode="json", by_alias=True, exclude_none=True)
