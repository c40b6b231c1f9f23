from functools import partial

from fastmcp import Client, FastMCP

from plugward.adapters import Caller
from plugward.adapters.mcp import PlugwardMiddleware
from tests.adapters.drivers import Run
from tests.support import KEY, gather

PAUSES = False


def seen_by_the_model(result):
    texts = [block.text for block in result.content]
    return not result.is_error, " ".join([*texts, str(result.structured_content or "")])


async def run(host, tools, calls, session=KEY, **options):
    options.setdefault("caller", session and Caller(session, "ann"))
    server = FastMCP("shop", tools=tools.functions)
    server.add_middleware(PlugwardMiddleware(host, **options))
    async with Client(server) as client:
        offered = [tool.name for tool in await client.list_tools()]
        results = await gather(*(partial(client.call_tool_mcp, *call) for call in calls))
    return Run([seen_by_the_model(result) for result in results], offered=offered)
