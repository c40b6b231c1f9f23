from fastmcp import FastMCP
from pydantic_ai import Agent, CombinedToolset, FunctionToolset, Tool
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, Toolset
from pydantic_ai.mcp import MCPToolset

from tests.adapters.drivers import Run
from tests.adapters.drivers.pydantic_ai import PlugwardCapability, scripted
from tests.support import KEY


async def _run(host, *others, for_run=None, **options):
    seen, gate = Run(), PlugwardCapability(host)
    capabilities = [*others] if for_run else [*others, gate]
    agent = Agent(scripted([("pay", {"amount": 3})], seen), capabilities=capabilities, **options)
    await agent.run("go", conversation_id=KEY, capabilities=[gate] if for_run else None)
    return seen.results


class Adding(AbstractCapability):
    def __init__(self, tools, position=None):
        super().__init__()
        self.functions, self.position = tools.functions, position

    def get_ordering(self):
        return CapabilityOrdering(position=self.position)

    def get_wrapper_toolset(self, toolset):
        return CombinedToolset([toolset, FunctionToolset(self.functions)])


async def function(host, tools):
    return await _run(host, tools=tools.functions)


async def schema(host, tools):
    shape = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    return await _run(host, tools=[Tool.from_schema(tools.functions[0], "pay", "Pay", shape)])


async def dynamic_toolset(host, tools):
    return await _run(host, toolsets=[lambda ctx: FunctionToolset(tools.functions)])


async def mcp_server(host, tools):
    return await _run(host, toolsets=[MCPToolset(FastMCP("shop", tools=tools.functions))])


async def capability_toolset(host, tools):
    return await _run(host, Toolset(FunctionToolset(tools.functions)))


async def wrapper_toolset(host, tools):
    return await _run(host, Adding(tools))


async def outermost_wrapper(host, tools):
    return await _run(host, Adding(tools, "outermost"))


async def innermost_wrapper(host, tools):
    return await _run(host, Adding(tools, "innermost"))


async def guard_for_one_run(host, tools):
    return await _run(host, Adding(tools), for_run=True)
