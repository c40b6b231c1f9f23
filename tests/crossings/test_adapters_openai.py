"""The OpenAI Agents SDK, whose agents and local tools are guarded in place."""

from contextlib import nullcontext, suppress

import pytest

from plugward.host import Host
from plugward.sdk import Ask, UsageError
from plugward.sdk.events import ApprovalRequested
from tests.adapters.drivers import Run, Tools, group, load
from tests.crossings.support import only_asyncio
from tests.support import policy, trusted

pytestmark = [pytest.mark.anyio, only_asyncio, group("openai_agents")]

PAY = [("pay", {"amount": 3})]
IDS = {"id": "i", "call_id": "c", "status": "completed"}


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


async def edited(sdk, tool, call, **params):
    """Run one call of a local tool, which an approver gives these params. Returns its report."""

    @trusted("approver")
    def approver(api):
        @api.on(ApprovalRequested)
        async def edit(event):
            await host.approvals.resolve(event.approval_id, allow=True, by="ada", params=params)

    ask = policy(lambda call, ctx: None if "screenshot" in call.params.values() else Ask("?"))
    model = sdk.ScriptedModel([[call], [sdk.assistant_message("done")]])
    async with Host(":memory:", plugins=[ask, approver]) as host:
        agent = sdk.guard(sdk.Agent("a", model=model, tools=[tool]), host, caller="s")
        ends_the_run = tool.name.startswith("computer")  # if it is refused
        with suppress(Exception) if ends_the_run else nullcontext():
            await sdk.Runner.run(agent, "go")
        return (await host.decisions.list(outcome="allow"))[-1].report


async def test_a_patch_does_not_get_a_param_that_the_approver_took_out(sdk):
    from agents import ApplyPatchTool

    class Editor:
        def update_file(self, operation):
            done.append((operation.path, operation.move_to))

    done, operation = [], {"type": "update_file", "path": "a", "diff": "+x"}
    call = {**IDS, "type": "apply_patch_call", "operation": operation | {"move_to": "b"}}
    await edited(sdk, ApplyPatchTool(Editor()), call, **operation | {"path": "c"})
    assert done == [("c", None)]


async def test_a_shell_runs_the_edit_alone_and_its_exit_status_counts(sdk):
    from agents import ShellCallOutcome, ShellCommandOutput, ShellResult, ShellTool

    def run(request):
        done.append((request.data.action.commands, request.data.action.timeout_ms))
        return ShellResult([ShellCommandOutput(outcome=ShellCallOutcome("exit", exit_code=1))])

    done, action = [], {"commands": ["make clean"], "timeout_ms": 5}
    call = {**IDS, "type": "shell_call", "action": action}
    report = await edited(sdk, ShellTool(run), call, commands=["make"])
    assert (done, report.status) == ([(["make"], None)], "error")


@pytest.mark.parametrize(
    ("edit", "clicks", "status"),
    [
        ({"x": 7}, [(7, 2, "left")], "ok"),
        ({"action": "move"}, [], "not_run"),
        ({"keys": ["shift"]}, [], "not_run"),
    ],
)
async def test_a_computer_acts_as_edited_or_not_at_all(sdk, edit, clicks, status):
    from openai.types.responses import ResponseComputerToolCall

    done, place = [], {"x": 1, "y": 2, "button": "left"}
    call = ResponseComputerToolCall(
        **IDS, type="computer_call", pending_safety_checks=[], actions=[{"type": "click", **place}]
    )
    tool = desktop(click=lambda self, *values: done.append(values))
    report = await edited(sdk, tool, call, **{"action": "click"} | place | edit)
    assert (done, report.status) == (clicks, status)
