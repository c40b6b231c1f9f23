"""The proxy's relay between the SDK's client and server. `test_mcp_proxy` adds the processes."""

from contextlib import asynccontextmanager
from functools import partial

import anyio
from mcp import Client
from mcp.client._memory import InMemoryTransport
from mcp.server import MCPServer
from mcp.shared.memory import create_client_server_memory_streams

from plugward.adapters._checker import Caller, Checker
from plugward.adapters._mcp_calls import McpCalls
from plugward.adapters._mcp_relay import Relay
from tests.adapters.drivers import Run
from tests.support import KEY, gather

PAUSES = False


@asynccontextmanager
async def relayed(calls, server):
    async with (
        InMemoryTransport(server) as behind,
        create_client_server_memory_streams() as (client_end, relay_end),
        anyio.create_task_group() as group,
    ):
        group.start_soon(Relay(calls, relay_end, behind).run)
        yield client_end
        group.cancel_scope.cancel()


async def run(host, tools, calls, session=KEY, caller=None, wait=30, hide_tools=False, **options):
    server = MCPServer("shop")
    for function in tools.functions:
        server.add_tool(function)
    caller = caller or (lambda _: session and Caller(session, "ann"))
    guard = McpCalls(Checker(host, caller, "", wait=wait, **options), hide_tools)
    async with Client(relayed(guard, server)) as client:
        offered = [tool.name for tool in (await client.list_tools()).tools]
        results = await gather(*(partial(client.call_tool, *call) for call in calls))
    return Run([(not r.is_error, r.model_dump_json()) for r in results], offered=offered)
