"""The OpenAI Agents SDK, whose agents and local tools are guarded in place."""

import pytest

from plugward.host import Host
from plugward.sdk import UsageError
from tests.adapters.drivers import Run, Tools, group, load
from tests.crossings.support import only_asyncio

pytestmark = [pytest.mark.anyio, only_asyncio, group("openai_agents")]

PAY = [("pay", {"amount": 3})]


@pytest.fixture
def sdk():
    return load("openai_agents")


def desktop(**actions):
    from agents import Computer, ComputerTool

    members = dict.fromkeys(Computer.__abstractmethods__, lambda self: "") | actions
    return ComputerTool(type("Desktop", (Computer,), members)())


@pytest.mark.parametrize(
    "shared", ["agent", "clone", "handoff", "late handoff", "as_tool", "shell", "computer"]
)
async def test_what_two_users_share_is_not_run_as_the_first_of_them(sdk, shared):
    from agents import Handoff, ShellTool

    clerk, shell, computer = sdk.Agent("clerk"), ShellTool(lambda _: ""), desktop()
    late = Handoff("transfer", "Pays", {}, lambda ctx, text: None, "clerk")
    served = []
    build = {
        "agent": lambda: clerk,
        "clone": lambda: served[0].clone() if served else clerk,
        "handoff": lambda: sdk.Agent("desk", handoffs=[clerk]),
        "late handoff": lambda: sdk.Agent("desk", handoffs=[late]),
        "as_tool": lambda: sdk.Agent("desk", tools=[clerk.as_tool("clerk", "Pays")]),
        "shell": lambda: sdk.Agent("desk", tools=[shell]),
        "computer": lambda: sdk.Agent("desk", tools=[computer]),
    }[shared]

    async def serve(user):
        agent = sdk.guard(build(), host, caller=lambda ctx: user)
        served.append(agent)
        agent.model = sdk.scripted([], Run())
        await sdk.Runner.run(agent, "go")

    async with Host(":memory:") as host:
        await serve("ann")
        await serve("ann")
        with pytest.raises(UsageError, match="another `caller`"):
            await serve("bob")


async def test_a_sub_agent_that_was_guarded_by_itself_keeps_its_own_caller(sdk):
    async with Host(":memory:") as host:
        clerk = sdk.build(host, Tools(), PAY, Run(), caller="clerk's")
        model = sdk.scripted([("clerk", {"input": "go"})], Run(), "out")
        desk = sdk.Agent("desk", model=model, tools=[clerk.as_tool("clerk", "Pays")])
        await sdk.Runner.run(sdk.guard(desk, host, caller="desk's"), "go")
        records = await host.decisions.list()
    assert [record.session_key for record in records] == ["clerk's", "desk's"]
