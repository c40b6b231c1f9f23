from fastmcp import Client, Context, FastMCP
from fastmcp.server import create_proxy
from fastmcp.tools import Tool

from tests.adapters.drivers.fastmcp import PlugwardMiddleware, seen_by_the_model
from tests.support import KEY


async def _run(host, server, name="pay"):
    server.add_middleware(PlugwardMiddleware(host, caller=KEY))
    async with Client(server) as client:
        return seen_by_the_model(await client.call_tool_mcp(name, {"amount": 3}))


async def function(host, tools):
    return await _run(host, FastMCP("shop", tools=tools.functions))


async def mounted(host, tools):
    server = FastMCP("mall")
    server.mount(FastMCP("shop", tools=tools.functions))
    return await _run(host, server)


async def proxied(host, tools):
    return await _run(host, create_proxy(FastMCP("shop", tools=tools.functions)))


async def transformed(host, tools):
    pay = Tool.from_tool(Tool.from_function(tools.functions[0], name="raw"), name="pay")
    return await _run(host, FastMCP("shop", tools=[pay]))


async def called_by_another_tool(host, tools):
    async def clerk(amount: int, ctx: Context):
        return await ctx.fastmcp.call_tool("pay", {"amount": amount})

    return await _run(host, FastMCP("shop", tools=[clerk, *tools.functions]), "clerk")
