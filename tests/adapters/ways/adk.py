from google.adk.agents import LlmAgent
from google.adk.plugins import BasePlugin
from google.adk.tools import FunctionTool, LongRunningFunctionTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import Workflow
from google.genai.types import Behavior

from tests.adapters.drivers import Run
from tests.adapters.drivers.adk import THREADS, PlugwardPlugin, Scripted, converse, live


class Wrapping(BasePlugin):
    async def after_tool_callback(self, *, result, **_):
        return {"wrapped": result}


def _agent(name, tools, call=("pay", {"amount": 3})):
    return LlmAgent(name=name, model=Scripted(calls=[call], seen=Run()), tools=tools)


async def _run(host, agent, *earlier, root=None):
    await converse(root or agent, [*earlier, PlugwardPlugin(host)], Run())
    return agent.model.seen.results


async def _delegating(host, tools, **options):
    clerk = _agent("clerk", tools.functions)
    boss = _agent("boss", [AgentTool(clerk, **options)], ("clerk", {"request": "go"}))
    return await _run(host, clerk, root=boss)


async def _live(host, tool, *earlier, config=None):
    async with live([tool], [*earlier, PlugwardPlugin(host)], config) as model:
        model.call("pay", {"amount": 3})
        return await model.result()


def _yielding(tools):
    async def pay(amount: int):
        """Pay."""
        yield await tools.functions[0](amount)

    return pay


async def function(host, tools):
    return await _run(host, _agent("clerk", tools.functions))


async def long_running(host, tools):
    return await _run(host, _agent("clerk", [LongRunningFunctionTool(tools.functions[0])]))


async def toolset(host, tools):
    class Shop(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [FunctionTool(tools.functions[0])]

    return await _run(host, _agent("clerk", [Shop()]))


async def agent_tool(host, tools):
    return await _delegating(host, tools)


async def agent_tool_without_plugins(host, tools):
    return await _delegating(host, tools, include_plugins=False)


async def behind_a_plugin_that_answers_first(host, tools):
    return await _run(host, _agent("clerk", tools.functions), Wrapping("wrapping"))


async def workflow_node(host, tools):
    def order():
        return {"amount": 3}

    def receipt(node_input):
        outputs.append(node_input)

    outputs, edges = [], [("START", order, FunctionTool(tools.functions[0]), receipt)]
    await converse(Workflow(name="flow", edges=edges), [PlugwardPlugin(host)], Run())
    return outputs


async def generator(host, tools):
    return await _run(host, _agent("clerk", [_yielding(tools)]))


async def live_function(host, tools):
    return await _live(host, tools.functions[0])


async def live_without_blocking(host, tools):
    tool = FunctionTool(tools.functions[0])
    tool.behavior = Behavior.NON_BLOCKING
    return await _live(host, tool)


async def live_in_a_thread(host, tools):
    return await _live(host, tools.functions[0], config=THREADS)


async def live_in_a_thread_behind_a_plugin(host, tools):
    return await _live(host, tools.functions[0], Wrapping("wrapping"), config=THREADS)


async def live_stream(host, tools):
    return await _live(host, _yielding(tools))


async def live_stream_behind_a_plugin(host, tools):
    return await _live(host, _yielding(tools), Wrapping("wrapping"))
