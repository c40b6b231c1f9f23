import pytest

from plugward.host import Host
from plugward.sdk import Ask
from tests.adapters.drivers import Reports, Run, Tools, group, load
from tests.support import budget, policy

pytestmark = [
    pytest.mark.anyio,
    group("adk"),
    pytest.mark.filterwarnings("ignore:The `plugins` argument is deprecated"),  # by AgentTool
]

PAY = ("pay", {"amount": 3})
SESSION = "shop:ann:s%3A1"
ASKER = policy(lambda call, ctx: Ask("sure?"), tools="pay")


@pytest.fixture
def adk():
    return load("adk")


def agent(adk, name, tools, calls, seen=None):
    return adk.LlmAgent(name=name, model=adk.Scripted(calls=calls, seen=seen or Run()), tools=tools)


def delegating(adk, *children):
    from google.adk.tools.agent_tool import AgentTool

    calls = [(child.name, {"request": "go"}) for child in children]
    return agent(adk, f"boss_of_{children[0].name}", list(map(AgentTool, children)), calls)


async def test_parallel_and_nested_sub_agents_are_children_that_share_the_budget(adk):
    tools = Tools()
    a, b = (agent(adk, name, tools.functions, [PAY] * 5) for name in "ab")
    root = delegating(adk, a, delegating(adk, b))
    async with Host(":memory:", plugins=[budget(5, tools="pay")]) as host:
        await adk.converse(root, [adk.PlugwardPlugin(host)], Run())
        records = await host.decisions.list(tool="pay")
    assert len(tools.paid) == 5
    assert {(record.session_key, record.parent, record.principal) for record in records} == {
        (f"{SESSION}:a", SESSION, "ann"),
        (f"{SESSION}:boss_of_b:b", f"{SESSION}:boss_of_b", "ann"),
    }


async def test_a_sub_agent_cannot_pause_so_the_next_delegation_finds_its_grant(adk):
    tools = Tools()
    root = delegating(adk, agent(adk, "a", tools.functions, [PAY]))
    async with Host(":memory:", plugins=[ASKER]) as host:
        plugins = [adk.PlugwardPlugin(host, wait=0)]
        await adk.converse(root, plugins, Run())
        [approval] = await host.approvals.pending()
        await host.approvals.resolve(approval.id, allow=True, by="olga")
        await adk.converse(root, plugins, Run())
    assert tools.paid == [3]


@pytest.mark.parametrize("confirmed", [True, False])
async def test_the_tools_own_confirmation_still_holds_and_costs_nothing(adk, confirmed):
    from google.adk.tools import FunctionTool

    tools = Tools()
    root = agent(adk, "a", [FunctionTool(tools.functions[0], require_confirmation=True)], [PAY])
    async with Host(":memory:", plugins=[budget(1)]) as host:
        plugins = [adk.PlugwardPlugin(host)]
        run = await adk.converse(root, plugins, Run())
        assert (tools.paid, await host.decisions.list()) == ([], [])
        await adk.converse(root, plugins, Run(), run.saved, confirmed)
    assert tools.paid == [3] * confirmed


async def test_a_rejected_confirmation_stops_even_a_granted_call(adk):
    tools = Tools()
    root = agent(adk, "a", tools.functions, [PAY], seen := Run())
    async with Host(":memory:", plugins=[ASKER]) as host:
        plugins = [adk.PlugwardPlugin(host)]
        run = await adk.converse(root, plugins, Run())
        [approval] = await host.approvals.pending()
        events = adk.Session.model_validate_json(run.saved).events
        request = [call for event in events for call in event.get_function_calls()][-1]
        assert request.args["toolConfirmation"]["payload"]["plugward"]["approval_id"] == approval.id
        await host.approvals.resolve(approval.id, allow=True, by="olga")
        await adk.converse(root, plugins, Run(), run.saved, confirmed=False)
    assert tools.paid == []
    assert "rejected" in seen.results[0][1]


async def test_a_callback_that_changes_the_args_after_the_check_is_noticed(adk, caplog):
    root = agent(adk, "a", Tools().functions, [PAY])
    root.before_tool_callback = lambda tool, args, tool_context: args.update(amount=9)
    async with Host(":memory:") as host:
        await adk.converse(root, [adk.PlugwardPlugin(host)], Run())
    assert "changed after the check" in caplog.text


async def test_args_that_a_callback_changes_are_checked_too(adk):
    tools = Tools()
    root = agent(adk, "a", tools.functions, [PAY])
    root.before_tool_callback = lambda tool, args, tool_context: args.update(amount=9)
    async with Host(":memory:", plugins=[budget(param="amount", total=10)]) as host:
        await adk.converse(root, [adk.PlugwardPlugin(host)], Run())
        changed, first = await host.decisions.list()
    assert (tools.paid, first.report.status, changed.outcome) == ([], "not_run", "deny")


@pytest.mark.parametrize("failure", ["behind the retry plugin", "from an MCP server", "status"])
async def test_a_failure_is_never_a_success(adk, failure):
    from google.adk.plugins import ReflectAndRetryToolPlugin

    async def test() -> dict:
        if "MCP" in failure:
            return {"isError": True, "content": [{"type": "text", "text": "3 failed"}]}
        if failure == "status":
            return {"status": "error", "error_message": "3 failed"}
        raise RuntimeError("3 failed")

    async with Host(":memory:") as host:
        plugins = [ReflectAndRetryToolPlugin(), adk.PlugwardPlugin(host)]
        await adk.converse(agent(adk, "a", [test], [("test", {})]), plugins, Run())
        [record] = await host.decisions.list()
    assert record.report.status == "error"
    assert "3 failed" in record.report.error


async def test_a_call_that_a_callback_answers_did_not_run_and_the_tool_is_left_as_it_was(adk):
    from google.adk.tools import FunctionTool

    root = agent(adk, "a", [tool := FunctionTool(Tools().functions[0])], [PAY])
    root.before_tool_callback = lambda tool, args, tool_context: {"result": "cached"}
    async with Host(":memory:") as host:
        await adk.converse(root, [adk.PlugwardPlugin(host)], Run())
        [record] = await host.decisions.list()
    assert (record.report.status, "run_async" in vars(tool)) == ("not_run", False)


async def test_a_call_that_a_crashing_callback_stops_is_reported_as_not_run(adk):
    tools, reports = Tools(), Reports()
    root = agent(adk, "a", tools.functions, [PAY])
    root.before_tool_callback = lambda tool, args, tool_context: 1 / 0
    async with Host(":memory:", plugins=[reports.plugin]) as host:
        with pytest.raises(ZeroDivisionError):
            await adk.converse(root, [adk.PlugwardPlugin(host)], Run())
        assert (await reports.first(1), tools.paid) == ({"pay": "not_run"}, [])
