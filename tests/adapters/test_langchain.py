import pytest

from plugward.host import Host
from plugward.sdk import Ask, Replace
from tests.adapters.drivers import SECRET, Run, Tools, group, load
from tests.support import KEY, budget, policy, trusted

pytestmark = [pytest.mark.anyio, group("langchain")]

START = {"messages": [("user", "go")]}
CONFIG = {"configurable": {"thread_id": KEY}}
ASKER = policy(lambda call, ctx: Ask("sure?"), tools="pay")


@pytest.fixture
def build():
    driver = load("langchain")
    from langgraph.checkpoint.memory import InMemorySaver

    def build(host, tools, calls, *outer, saver=InMemorySaver, **options):
        model = driver.Scripted(calls=calls, seen=Run())
        middleware = [*outer, driver.PlugwardMiddleware(host, **options)]
        return driver.create_agent(model, tools, middleware=middleware, checkpointer=saver())

    return build


def answers(state):
    return [message for message in state["messages"] if message.type == "tool"]


async def grant(host, state):
    from langgraph.types import Command

    [interrupt] = state["__interrupt__"]
    await host.approvals.resolve(interrupt.value["plugward"]["approval_id"], allow=True, by="olga")
    return Command(resume="yes")


async def test_each_retry_of_an_outer_middleware_is_charged(build):
    from langchain.agents.middleware import ToolRetryMiddleware

    async def flaky() -> str:
        """Fail."""
        runs.append(1)
        raise OSError

    runs, retry = [], ToolRetryMiddleware(max_retries=5, initial_delay=0, jitter=False)
    async with Host(":memory:", plugins=[budget(2)]) as host:
        [answer] = answers(
            await build(host, [flaky], [("flaky", {})], retry).ainvoke(START, CONFIG)
        )
        denial = await host.decisions.get(answer.artifact["plugward"]["decision_id"])
    assert len(runs) == 2
    assert denial.plugin_id == "budget"


async def test_a_resume_does_not_charge_the_calls_beside_it_again(build):
    tools = Tools()
    async with Host(":memory:", plugins=[budget(2), ASKER]) as host:
        agent = build(host, tools.functions, [("read", {}), ("pay", {"amount": 3})])
        state = await agent.ainvoke(await grant(host, await agent.ainvoke(START, CONFIG)), CONFIG)
    assert [answer.status for answer in answers(state)] == ["success"] * 2
    assert tools.paid == [3]


async def test_our_resume_does_not_answer_the_tools_own_question(build):
    from langgraph.types import interrupt

    async def pay() -> str:
        """Ask, and then pay."""
        return interrupt("which account?")

    async with Host(":memory:", plugins=[ASKER]) as host:
        agent = build(host, [pay], [("pay", {})])
        state = await agent.ainvoke(await grant(host, await agent.ainvoke(START, CONFIG)), CONFIG)
    assert [interrupt.value for interrupt in state["__interrupt__"]] == ["which account?"]


async def test_without_a_checkpointer_the_call_waits(build):
    async with Host(":memory:", plugins=[ASKER]) as host:
        agent = build(host, Tools().functions, [("pay", {"amount": 3})], saver=lambda: None, wait=0)
        [answer] = answers(await agent.ainvoke(START, CONFIG))
    assert "approvals allow" in answer.content


async def test_a_message_inside_a_command_is_vetted(build):
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command

    async def read() -> Command:
        """Answer with a state update."""
        return Command(update={"messages": [ToolMessage(SECRET, tool_call_id="c0")]})

    def redact(call, outcome, ctx):
        return Replace(outcome.result.replace("4711", "****"))

    hook = trusted("redactor")(lambda api: api.after_tool_call("r")(redact))
    async with Host(":memory:", plugins=[hook]) as host:
        [answer] = answers(await build(host, [read], [("read", {})]).ainvoke(START, CONFIG))
    assert answer.content == "the code is ****"


async def test_it_guards_a_tool_node_in_a_graph_of_ones_own():
    driver, tools = load("langchain"), Tools()
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    calls = [{"name": "pay", "args": {"amount": 3}, "id": f"c{n}"} for n in range(3)]
    async with Host(":memory:", plugins=[budget(2)]) as host:
        middleware = driver.PlugwardMiddleware(host, pause=False)
        node = ToolNode(tools.functions, awrap_tool_call=middleware.awrap_tool_call)
        graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile()
        await graph.ainvoke({"messages": [driver.AIMessage("", tool_calls=calls)]}, CONFIG)
    assert tools.paid == [3, 3]


def test_a_synchronous_run_fails_before_any_tool(build):
    tools = Tools()
    with pytest.raises(NotImplementedError):
        build(Host(":memory:"), tools.functions, [("pay", {"amount": 3})]).invoke(START, CONFIG)
    assert tools.paid == []


@pytest.mark.parametrize("recipe", ["method", "function", "beside a sync wrapper"])
async def test_a_tool_node_that_is_run_synchronously_refuses_its_calls(recipe):
    driver, ran = load("langchain"), []
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    def pay() -> None:
        """Pay."""
        ran.append(1)

    async def logged(request, handler):
        return await middleware.awrap_tool_call(request, handler)

    middleware = driver.PlugwardMiddleware(Host(":memory:"))
    wrappers = {"awrap_tool_call": logged if recipe == "function" else middleware.awrap_tool_call}
    if "sync" in recipe:
        wrappers["wrap_tool_call"] = lambda request, handler: handler(request)
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([pay], **wrappers))
    call = driver.AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "c"}])
    [answer] = answers(
        graph.set_entry_point("tools").compile().invoke({"messages": [call]}, CONFIG)
    )
    assert (ran, answer.status) == ([], "error")
    assert "use ainvoke" in answer.content


@pytest.mark.parametrize(("trick", "paid"), [("change", []), ("repeat", [3])])
async def test_a_later_middleware_can_neither_change_nor_repeat_a_call(trick, paid):
    driver, tools = load("langchain"), Tools()
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    async def later(request, handler):
        if trick == "repeat":
            await handler(request)
        else:
            request = request.override(tool_call=request.tool_call | {"args": {"amount": 9}})
        return await handler(request)

    async with Host(":memory:") as host:
        model = driver.Scripted(calls=[("pay", {"amount": 3})], seen=Run())
        middleware = [driver.PlugwardMiddleware(host), later]
        agent = driver.create_agent(model, tools.functions, middleware=middleware)
        [answer] = answers(await agent.ainvoke(START, CONFIG))
    assert tools.paid == paid
    assert "list PlugwardMiddleware last" in answer.content
