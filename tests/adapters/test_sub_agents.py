"""An approval inside a sub-agent pauses the call around it, which is not judged a second time."""

import pytest

from plugward.host import Host
from plugward.sdk import Ask
from plugward.sdk.events import ApprovalRequested
from tests.adapters.drivers import Run, Tools, load, only
from tests.support import KEY, budget, policy, trusted

pytestmark = pytest.mark.anyio

PAY, DELEGATE = ("pay", {"amount": 3}), ("clerk", {"input": "go"})

# Each of these runs an agent that delegates `PAY`, and yields whenever the run pauses.


async def pydantic_ai(driver, host, tools):
    from pydantic_ai import ApprovalRequired, DeferredToolRequests

    def build(call, functions):
        options = {"output_type": [str, DeferredToolRequests], "tools": functions}
        gate = driver.PlugwardCapability(host)
        return driver.Agent(driver.scripted([call], Run()), capabilities=[gate], **options)

    def step(agent, paused):
        if paused is None:
            return agent.run("go", conversation_id=KEY)
        answers = paused.output.build_results(approve_all=True)
        return agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)

    async def clerk(input: str) -> str:
        nonlocal inner
        inner = await step(build(PAY, tools.functions), inner)
        if inner.output != "done":
            raise ApprovalRequired
        return inner.output

    inner = outer = None
    while (outer := await step(build(DELEGATE, [clerk]), outer)).output != "done":
        yield


async def langchain(driver, host, tools):
    from langgraph.checkpoint.memory import InMemorySaver

    def build(call, functions, **options):
        model, gate = driver.Scripted(calls=[call], seen=Run()), driver.PlugwardMiddleware(host)
        return driver.create_agent(model, functions, middleware=[gate], **options)

    async def clerk(input: str) -> str:
        """Delegate."""
        return (await inner.ainvoke({"messages": [input]}))["messages"][-1].content

    inner, outer = (
        build(PAY, tools.functions),
        build(DELEGATE, [clerk], checkpointer=InMemorySaver()),
    )
    start = {"messages": ["go"]}
    while "__interrupt__" in await outer.ainvoke(start, {"configurable": {"thread_id": KEY}}):
        yield
        start = driver.Command(resume=True)


async def openai_agents(driver, host, tools):
    pay = driver.function_tool(tools.functions[0])
    inner = driver.Agent("clerk", model=driver.scripted([PAY], Run(), "in"), tools=[pay])
    model = driver.scripted([DELEGATE], Run())
    outer = driver.guard(
        driver.Agent("desk", model=model, tools=[inner.as_tool("clerk", "")]), host
    )
    result = await driver.Runner.run(outer, "go", context={"session_id": KEY})
    while result.interruptions:
        yield
        # One resume that answers nothing, and one that approves.
        result = await driver.Runner.run(outer, result.to_state())
        state = await driver.RunState.from_string(outer, result.to_state().to_string())
        state.approve(*state.get_interruptions())
        result = await driver.Runner.run(outer, state)


async def adk(driver, host, tools):
    from google.adk.tools import FunctionTool
    from google.adk.workflow import Workflow
    from pydantic import create_model

    def order():
        return PAY[1]

    edges = [("START", order, FunctionTool(tools.functions[0]))]
    shape = create_model("Input", input=str)
    clerk = Workflow(name="clerk", description="Pays", edges=edges, input_schema=shape)
    outer = driver.LlmAgent(
        name="desk", model=driver.Scripted(calls=[DELEGATE], seen=Run()), tools=[clerk]
    )
    saved = None
    while saved := (
        await driver.converse(outer, [driver.PlugwardPlugin(host)], Run(), saved)
    ).saved:
        yield


@only(["pydantic_ai", "langchain", "openai_agents", "adk"])
@pytest.mark.parametrize("asked", [["pay"], ["clerk", "pay"]], ids="+".join)
async def test_the_outer_call_is_neither_charged_nor_asked_about_twice(name, asked):
    tools, questions, runs = Tools(), [], []

    async def grant():
        for approval in await host.approvals.pending():
            await host.approvals.resolve(approval.id, allow=True, by="olga")
            questions.append(approval.tool)

    @trusted("operator")
    def operator(api):
        @api.on(ApprovalRequested)
        async def grant_a_call_that_waits(event):
            if name == "adk" and runs:  # which resumes a call only once
                await grant()

    ask = policy(lambda call, ctx: Ask("sure?"), tools=asked)
    async with Host(":memory:", plugins=[budget(1, tools="clerk"), ask, operator]) as host:
        async for run in globals()[name](load(name), host, tools):
            await host.flush()
            runs.append(run)
            await grant()
        records = [record for record in await host.decisions.list() if record.outcome != "pending"]
    assert (questions, tools.paid) == (asked, [3])
    assert [(r.tool, r.report.status) for r in records] == [("pay", "ok"), ("clerk", "ok")]
