from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, tool
from langgraph.errors import ParentCommand
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from tests.adapters.drivers import Run
from tests.adapters.drivers.langchain import PlugwardMiddleware, Scripted, create_agent
from tests.support import KEY

CONFIG = {"configurable": {"thread_id": KEY}}
START = {"messages": [("user", "go")]}
CALL = {"name": "pay", "args": {"amount": 3}, "id": "c0"}


def _agent(host, tools, *outer):
    model = Scripted(calls=[("pay", {"amount": 3})], seen=Run())
    return create_agent(model, tools, middleware=[*outer, PlugwardMiddleware(host)])


def _graph(node):
    return StateGraph(MessagesState).add_node("node", node).set_entry_point("node").compile()


async def _run(graph, start=START):
    messages = (await graph.ainvoke(start, CONFIG))["messages"]
    return [message.content for message in messages if message.type == "tool"]


def _returning(tools, shape):
    async def pay(amount: int):
        """Pay."""
        return shape(await tools.functions[0](amount))

    return [pay]


async def function(host, tools):
    return await _run(_agent(host, tools.functions))


async def sync_function(host, tools):
    def pay(amount: int) -> str:
        """Pay."""
        tools.paid.append(amount)
        return f"paid {amount}"

    return await _run(_agent(host, [pay]))


async def subclass(host, tools):
    class Pay(BaseTool):
        runs: int = 0

        def _run(self, amount: int):
            self.runs += 1
            tools.paid.append(amount)
            return f"paid {amount}"

    pay = Pay(name="pay", description="Pay")
    answers = await _run(_agent(host, [pay]))
    assert pay.runs == len(tools.paid)
    return answers


async def schema(host, tools):
    shape = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    pay = StructuredTool(name="pay", args_schema=shape, coroutine=tools.functions[0])
    return await _run(_agent(host, [pay]))


async def injected_args(host, tools):
    from langchain.tools import ToolRuntime
    from langchain_core.runnables import RunnableConfig

    async def pay(amount: int, runtime: ToolRuntime, config: RunnableConfig) -> str:
        """Pay."""
        assert (runtime.tool_call_id, config["configurable"]["thread_id"]) == ("c0", KEY)
        return await tools.functions[0](amount)

    return await _run(_agent(host, [pay]))


async def added_by_middleware(host, tools):
    @wrap_tool_call
    async def supply(request, handler):
        return await handler(request.override(tool=tool(tools.functions[0])))

    return await _run(_agent(host, [], supply))


async def streamed(host, tools):
    updates = [update async for update in _agent(host, tools.functions).astream(START, CONFIG)]
    return [update["tools"]["messages"][0].content for update in updates if "tools" in update]


async def tool_node(host, tools):
    node = ToolNode(tools.functions, awrap_tool_call=PlugwardMiddleware(host).awrap_tool_call)
    return await _run(_graph(node), {"messages": [AIMessage("", tool_calls=[CALL])]})


async def subgraph(host, tools):
    return await _run(_graph(_agent(host, tools.functions)))


async def dict_in_a_command(host, tools):
    def shape(text):
        return Command(
            update={"messages": [{"role": "tool", "content": text, "tool_call_id": "c0"}]}
        )

    return await _run(_agent(host, _returning(tools, shape)))


async def list_of_commands(host, tools):
    def shape(text):
        return [Command(update={}), ToolMessage(text, tool_call_id="c0")]

    return await _run(_agent(host, _returning(tools, shape)))


async def command_for_the_parent(host, tools):
    def shape(text):
        update = {"messages": [ToolMessage(text, tool_call_id="c0")]}
        raise ParentCommand(Command(graph=Command.PARENT, update=update))

    return await _run(_graph(_agent(host, _returning(tools, shape))))
