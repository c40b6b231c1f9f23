import sys

import pytest

from plugward.host import Host
from plugward.sdk import Ask, Deny, UsageError
from tests.adapters.drivers import Run, Tools, group, load
from tests.support import KEY, budget, policy

pytestmark = [pytest.mark.anyio, group("openai_agents")]

PAY = ("pay", {"amount": 3})
CONTEXT = {"session_id": KEY}
ASKER = policy(lambda call, ctx: Ask("sure?"), tools="pay")


@pytest.fixture
def sdk():
    return load("openai_agents")


def clerk(sdk, tools, calls, seen, name="clerk", **tool_options):
    pay = sdk.function_tool(tools.functions[0], **tool_options)
    return sdk.Agent(name, model=sdk.scripted(calls, seen, prefix=name), tools=[pay])


async def test_a_resume_without_the_sdks_approve_does_not_use_up_the_grant(sdk):
    tools = Tools()
    async with Host(":memory:", plugins=[ASKER, budget(1)]) as host:
        run = await sdk.run(host, tools, [PAY])
        [approval] = await host.approvals.pending()
        await host.approvals.resolve(approval.id, allow=True, by="olga")
        run = await sdk.resume(host, tools, run.saved, approve=False)
        assert tools.paid == []
        run = await sdk.resume(host, tools, run.saved)
    assert (run.results, tools.paid) == ([(True, "paid 3")], [3])


async def test_nobody_is_asked_about_a_call_that_is_denied(sdk):
    async with Host(":memory:", plugins=[budget(0), ASKER]) as host:
        run = await sdk.run(host, Tools(), [PAY])
    assert run.saved is None
    assert "budget spent" in run.results[0][1]


async def test_a_streamed_run_is_guarded(sdk):
    tools = Tools()
    async with Host(":memory:", plugins=[budget(2)]) as host:
        agent = sdk.guard(clerk(sdk, tools, [PAY] * 3, Run()), host)
        async for _ in sdk.Runner.run_streamed(agent, "go", context=CONTEXT).stream_events():
            pass
    assert tools.paid == [3, 3]


async def always(ctx, params, call_id):
    return True


@pytest.mark.parametrize("needs_approval", [True, always])
async def test_the_tools_own_approval_still_holds_and_costs_nothing(sdk, needs_approval):
    tools = Tools()
    async with Host(":memory:", plugins=[budget(1)]) as host:
        agent = sdk.guard(clerk(sdk, tools, [PAY], Run(), needs_approval=needs_approval), host)
        state = (await sdk.Runner.run(agent, "go", context=CONTEXT)).to_state()
        assert (tools.paid, await host.decisions.list()) == ([], [])
        state.approve(*state.get_interruptions())
        await sdk.Runner.run(agent, state)
    assert tools.paid == [3]


async def test_a_call_that_the_tools_own_guardrail_stops_is_reported_as_not_run(sdk):
    from agents import ToolGuardrailFunctionOutput, tool_input_guardrail

    stop = tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("mine"))
    tools, seen = Tools(), Run()
    async with Host(":memory:") as host:
        agent = sdk.guard(clerk(sdk, tools, [PAY], seen, tool_input_guardrails=[stop]), host)
        await sdk.Runner.run(agent, "go", context=CONTEXT)
        [record] = await host.decisions.list()
    assert (seen.results[0][1], tools.paid, record.report.status) == ("mine", [], "not_run")


@pytest.mark.parametrize("way", ["handoff", "handoff()", "as_tool", "clone", "twice", "appended"])
async def test_the_guard_reaches_every_way_to_a_tool(sdk, way):
    from agents import handoff

    tools = Tools()
    agent = inner = clerk(sdk, tools, [PAY] * 3, Run())
    if way.startswith("handoff"):
        model = sdk.scripted([("transfer_to_clerk", {})], Run())
        agent = sdk.Agent("desk", model=model, handoffs=[handoff(inner) if "(" in way else inner])
        inner.handoffs.append(agent)
    elif way == "as_tool":
        model = sdk.scripted([("clerk", {"input": "go"})], Run())
        agent = sdk.Agent("desk", model=model, tools=[inner.as_tool("clerk", "Pays")])
    late = [agent.tools.pop()] if way == "appended" else []
    async with Host(":memory:", plugins=[budget(2, tools="pay")]) as host:
        sdk.guard(agent, host)
        agent.tools += late
        agent = agent.clone() if way == "clone" else agent
        agent = sdk.guard(agent, host) if way == "twice" else agent
        await sdk.Runner.run(agent, "go", context=CONTEXT)
    assert tools.paid == [3, 3]


async def test_an_approval_inside_an_agent_tool_pauses_the_outer_run(sdk):
    tools = Tools()
    inner = clerk(sdk, tools, [PAY], Run())
    model = sdk.scripted([("clerk", {"input": "go"})], Run())
    agent = sdk.Agent("desk", model=model, tools=[inner.as_tool("clerk", "Pays")])
    async with Host(":memory:", plugins=[ASKER, budget(1, tools="pay")]) as host:
        state = (await sdk.Runner.run(sdk.guard(agent, host), "go", context=CONTEXT)).to_state()
        [approval] = await host.approvals.pending()
        await host.approvals.resolve(approval.id, allow=True, by="olga")
        state.approve(*state.get_interruptions())
        result = await sdk.Runner.run(agent, state)
    assert (result.final_output, tools.paid) == ("done", [3])


async def test_the_tools_of_a_local_mcp_server_are_guarded(sdk):
    from agents.mcp import MCPServerStdio

    code = (
        "from mcp.server import MCPServer as S; s = S('s'); s.tool('ping')(lambda: 'pong'); s.run()"
    )
    seen, params = Run(), {"command": sys.executable, "args": ["-c", code]}
    async with (
        Host(":memory:", plugins=[budget(1)]) as host,
        MCPServerStdio(params, client_session_timeout_seconds=60) as server,
    ):
        agent = sdk.Agent("a", model=sdk.scripted([("ping", {})] * 2, seen), mcp_servers=[server])
        await sdk.Runner.run(sdk.guard(agent, host), "go", context=CONTEXT)
    assert sorted("pong" in str(text) for _, text in seen.results) == [False, True]


async def test_a_denial_gets_past_an_output_schema(sdk):
    from pydantic import BaseModel

    class Receipt(BaseModel):
        amount: int

    def pay(amount: int) -> Receipt:
        return Receipt(amount=amount)

    seen, tool = Run(), sdk.function_tool(pay, output_type=Receipt)
    async with Host(":memory:", plugins=[budget(0)]) as host:
        agent = sdk.guard(sdk.Agent("a", model=sdk.scripted([PAY], seen), tools=[tool]), host)
        await sdk.Runner.run(agent, "go", context=CONTEXT)
    assert "budget spent" in seen.results[0][1]


@pytest.mark.parametrize("pause", [True, False])
@pytest.mark.parametrize("arguments", ["{", "[]"])
async def test_arguments_that_are_no_object_fail_the_call(sdk, arguments, pause):
    async with Host(":memory:") as host:
        run = await sdk.run(host, Tools(), [("pay", arguments)], pause=pause)
        if pause:  # the SDK interrupts for those before it asks us
            run = await sdk.resume(host, Tools(), run.saved)
    assert "its arguments are not" in run.results[0][1]


def test_a_second_host_is_refused(sdk):
    agent = sdk.guard(sdk.Agent("a"), Host(":memory:"))
    with pytest.raises(UsageError, match="another host"):
        sdk.guard(agent, Host(":memory:"))


async def test_an_mcp_error_is_reported_as_one(sdk):
    from agents.mcp import MCPServerStdio

    code = "from mcp.server import MCPServer as S; s = S('s'); s.tool('t')(lambda: 1 / 0); s.run()"
    params, extracted = {"command": sys.executable, "args": ["-c", code]}, []
    options = {"client_session_timeout_seconds": 60, "custom_data_extractor": extracted.append}
    async with Host(":memory:") as host, MCPServerStdio(params, **options) as server:
        agent = sdk.Agent("a", model=sdk.scripted([("t", {})], Run()), mcp_servers=[server])
        await sdk.Runner.run(sdk.guard(agent, host), "go", context=CONTEXT)
        [record] = await host.decisions.list()
    assert (record.report.status, len(extracted)) == ("error", 1)


async def test_each_action_of_a_computer_is_checked(sdk):
    from agents import Computer, ComputerTool
    from openai.types.responses import ResponseComputerToolCall

    actions = {name: lambda self, *values: done.append(values) for name in ("click", "type")}
    members = dict.fromkeys(Computer.__abstractmethods__, lambda self: "") | actions
    script = [{"type": "click", "x": 1, "y": 2, "button": "left"}, {"type": "type", "text": "rm"}]
    ids = {"id": "i", "call_id": "c", "status": "completed", "pending_safety_checks": []}
    model = sdk.ScriptedModel(
        [[ResponseComputerToolCall(**ids, type="computer_call", actions=script)]]
    )
    done, tool = [], ComputerTool(type("Desktop", (Computer,), members)())
    rule = policy(lambda call, ctx: Deny("no") if call.params.get("text") == "rm" else None)
    async with Host(":memory:", plugins=[rule]) as host:
        agent = sdk.guard(sdk.Agent("a", model=model, tools=[tool]), host)
        with pytest.raises(Exception, match="denied"):
            await sdk.Runner.run(agent, "go", context=CONTEXT)
        _, click = await host.decisions.list()
    assert done == [(1, 2, "left")]
    assert click.params == {"action": "click", "x": 1, "y": 2, "button": "left"}


async def test_an_agent_tool_that_is_denied_on_its_resume_stops_asking(sdk):
    inner, seen = clerk(sdk, Tools(), [PAY], Run()), Run()
    model = sdk.scripted([("clerk", {"input": "go"})], seen)
    agent = sdk.Agent("desk", model=model, tools=[inner.as_tool("clerk", "Pays")])
    async with Host(":memory:", plugins=[ASKER]) as host:
        state = (await sdk.Runner.run(sdk.guard(agent, host), "go", context=CONTEXT)).to_state()
        await host.reload(plugins=[policy(lambda call, ctx: Deny("closed"))])
        state.approve(*state.get_interruptions())
        result = await sdk.Runner.run(agent, state)
    assert result.interruptions == []
    assert "closed" in seen.results[0][1]


async def test_a_call_that_the_run_gives_up_before_its_tool_is_reported_as_not_run(sdk, tmp_path):
    from agents import RunHooks, UserError

    class Crashing(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            raise RuntimeError("no tools today")

    tools, store = Tools(), tmp_path / "state.db"
    with pytest.raises(UserError, match="no tools today"):
        async with Host(store) as host:  # which closes at once
            agent = sdk.guard(clerk(sdk, tools, [PAY], Run()), host)
            await sdk.Runner.run(agent, "go", context=CONTEXT, hooks=Crashing())
    async with Host(store) as host:
        [record] = await host.decisions.list()
    assert (tools.paid, record.report.status) == ([], "not_run")


@pytest.mark.parametrize(("exit_code", "status"), [(0, "ok"), (1, "error"), (None, "error")])
async def test_a_sandbox_command_is_a_success_only_if_it_exits_with_0(sdk, exit_code, status):
    from agents import RunConfig
    from agents.sandbox import ExecResult, SandboxAgent, SandboxRunConfig
    from agents.sandbox.capabilities import Shell
    from agents.testing import scripted_sandbox_session

    step = {"method": "exec", "error": TimeoutError()}
    if exit_code is not None:
        printed = b"Process exited with code 0\n"
        step = {
            "method": "exec",
            "result": ExecResult(stdout=printed, stderr=b"", exit_code=exit_code),
        }
    config = RunConfig(sandbox=SandboxRunConfig(session=scripted_sandbox_session([step])))
    model = sdk.scripted([("exec_command", {"cmd": "pytest"})], Run())
    async with Host(":memory:") as host:
        agent = sdk.guard(SandboxAgent("coder", model=model, capabilities=[Shell()]), host)
        await sdk.Runner.run(agent, "go", context=CONTEXT, run_config=config)
        [record] = await host.decisions.list()
    assert (record.tool, record.report.status) == ("exec_command", status)
