from google.adk.agents import LlmAgent
from google.adk.plugins import BasePlugin
from google.adk.tools import FunctionTool, LongRunningFunctionTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import Workflow

from tests.adapters.drivers import Run
from tests.adapters.drivers.adk import PlugwardPlugin, Scripted, converse


def _agent(name, tools, call=("pay", {"amount": 3})):
    return LlmAgent(name=name, model=Scripted(calls=[call], seen=Run()), tools=tools)


async def _run(host, agent, *earlier, root=None):
    await converse(root or agent, [*earlier, PlugwardPlugin(host)], Run())
    return agent.model.seen.results


async def _delegating(host, tools, **options):
    clerk = _agent("clerk", tools.functions)
    boss = _agent("boss", [AgentTool(clerk, **options)], ("clerk", {"request": "go"}))
    return await _run(host, clerk, root=boss)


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
    class Wrapping(BasePlugin):
        async def after_tool_callback(self, *, result, **_):
            return {"wrapped": result}

    return await _run(host, _agent("clerk", tools.functions), Wrapping("wrapping"))


async def workflow_node(host, tools):
    def order():
        return {"amount": 3}

    def receipt(node_input):
        outputs.append(node_input)

    outputs, edges = [], [("START", order, FunctionTool(tools.functions[0]), receipt)]
    await converse(Workflow(name="flow", edges=edges), [PlugwardPlugin(host)], Run())
    return outputs
