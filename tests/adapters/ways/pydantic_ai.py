import asyncio
from contextlib import asynccontextmanager

import anyio
from fastmcp import FastMCP
from pydantic_ai import Agent, CombinedToolset, FunctionToolset, Tool
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, Toolset
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.realtime.codec import RealtimeConnection, ToolCall, ToolResult
from pydantic_ai.realtime.lifecycle import InferredLifecycle
from pydantic_ai.realtime.model import RealtimeModel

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


class Voice(RealtimeModel, RealtimeConnection):
    model_name = system = "scripted"

    def __init__(self):
        self.lifecycle, self.results = InferredLifecycle(), asyncio.Queue()

    @asynccontextmanager
    async def connect(self, **_):
        yield self

    async def send(self, content):
        with self.lifecycle.sending(content):
            if isinstance(content, ToolResult):
                self.results.put_nowait(content.output)
        return self.lifecycle.take_pending()

    async def frames(self):
        yield self.lifecycle.frame_for([ToolCall("c0", tool_name="pay", args='{"amount": 3}')])
        await anyio.sleep_forever()


async def _realtime(host, *others, **options):
    agent, model = Agent(capabilities=[*others, PlugwardCapability(host)], **options), Voice()
    async with agent.realtime(model, conversation_id=KEY).session() as session:
        await session.send("go")
        with anyio.fail_after(20):
            return await model.results.get()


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


async def streamed(host, tools):
    async def stream(messages, info):
        if len(messages) == 1:
            yield {0: DeltaToolCall("pay", '{"amount": 3}', tool_call_id="c0")}
        else:
            yield messages[-1].parts[0].model_response_str()

    model, gate = FunctionModel(stream_function=stream), PlugwardCapability(host)
    agent = Agent(model, tools=tools.functions, capabilities=[gate])
    async with agent.run_stream("go", conversation_id=KEY) as run:
        return await run.get_output()


async def realtime(host, tools):
    return await _realtime(host, tools=tools.functions)


async def realtime_wrapper_toolset(host, tools):
    return await _realtime(host, Adding(tools))
