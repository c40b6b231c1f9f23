"""After the gate: `report`, after-hooks, `call_tool` and plugin tools."""

import pickle
from functools import partial

import pytest
from msgspec import Struct

from plugward.host import ApprovalPending, Decision, Host, ToolDenied, Withheld
from plugward.sdk import (
    Allow,
    Ask,
    InvalidValueError,
    NotFoundError,
    Replace,
    StoreError,
    UsageError,
)
from tests.support import KEY, budget, gather, policy, trusted
from tests.support.stores import Meddled, raising

pytestmark = pytest.mark.anyio


def tally(*, inherit=False):
    @trusted("tally")
    def register(api):
        runs = api.session_extension("runs", int, description="Runs", default=0, inherit=inherit)

        @api.after_tool_call("count")
        def count(call, outcome, ctx):
            return [runs.becomes(ctx.get(runs) + 1), Replace(f"<{outcome.result}>")]

    return register


async def state(host, key=KEY):
    return (await host.sessions.get(key)).extensions


async def test_effects_commit_once_for_each_decision_from_any_host(store):
    async with Host(store, plugins=[tally()]) as one, Host(store, plugins=[tally()]) as two:
        decision = Decision.from_json((await one.check(KEY, "t", {})).to_json())
        reports = [partial(host.report, decision, result="x") for host in (one, two) * 3]
        assert await gather(*reports) == ["<x>"] * 6
        assert await state(one) == {"tally": {"runs": 1}}


@pytest.mark.parametrize("end", ["reset", "delete"])
async def test_an_effect_for_an_earlier_session_id_is_dropped_and_recorded(store, end):
    async with Host(store, plugins=[tally()]) as host:
        decision = await host.check(KEY, "t", {})
        await getattr(host.sessions, end)(KEY)
        assert await host.report(decision, result="x") == "<x>"
        assert [entry.extensions for entry in await host.sessions.list()] == [{}] * (end == "reset")
        assert "reset or deleted" in (await host.decisions.get(decision.id)).report.dropped


async def test_an_inherited_effect_is_dropped_when_the_root_was_reset(store):
    async with Host(store, plugins=[tally(inherit=True)]) as host:
        await host.sessions.upsert(KEY)
        early, late = [await host.check("child", "t", {}, parent=KEY) for _ in range(2)]
        await host.report(early)
        assert await state(host) == {"tally": {"runs": 1}}
        await host.sessions.reset(KEY)
        await host.report(late)
        assert await state(host) == {}


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: "not a verdict"])
async def test_a_failing_after_hook_withholds_the_result(store, fail):
    @trusted("filter")
    def broken(api):
        api.after_tool_call("scrub")(lambda call, outcome, ctx: fail())

    async with Host(store, plugins=[broken, tally()]) as host:
        decision = await host.check(KEY, "t", {})
        result = await host.report(decision, result="private")
        assert isinstance(result, Withheld)
        assert (result.plugin_id, result.hook_id) == ("filter", "scrub")
        assert "private" not in str(result)
        assert await state(host) == {"tally": {"runs": 1}}  # the tool did run
        assert (await host.decisions.get(decision.id)).report.withheld


async def test_a_failing_store_withholds_only_what_needs_vetting(store):
    store = Meddled(store)
    async with Host(store, plugins=[tally()]) as host:
        decision = await host.check(KEY, "t", {})
        store.before_commit = raising(StoreError("down"))
        assert (await host.report(decision, result="x")).code == "store_unavailable"
        await host.reload(plugins=[])
        assert await host.report(decision, result="x") == "x"
        store.before_commit = None


async def test_a_shadows_after_hook_counts_only_the_calls_that_it_would_have_allowed():
    @trusted("shade", mode="shadow")
    def shade(api):
        api.trusted_tool_policy("ask", description="Asks", tools="risky")(lambda *_: Ask("Sure?"))
        ran = api.session_extension("ran", list[str], description="Tools", default=[])
        api.after_tool_call("note")(lambda call, _, ctx: ran.becomes([*ctx.get(ran), call.tool]))

    async with Host(":memory:", plugins=[shade]) as host:
        for tool in ("risky", "safe"):
            await host.report(await host.check(KEY, tool, {}))
        assert await host.session_extension("shade", "ran").get(KEY) == ["safe"]


async def test_only_an_allowed_call_can_be_reported():
    async with Host(":memory:", plugins=[budget(0)]) as host:
        with pytest.raises(UsageError, match="allowed"):
            await host.report(await host.check(KEY, "t", {}))


async def test_call_tool_checks_runs_and_reports(store):
    async def run(params):
        return 1 / params["n"]

    async with Host(store, plugins=[budget(2), tally()]) as host:
        assert await host.call_tool(KEY, "divide", {"n": 2}, run=run) == "<0.5>"
        with pytest.raises(ZeroDivisionError):
            await host.call_tool(KEY, "divide", {"n": 0}, run=run)
        with pytest.raises(ToolDenied) as denied:
            await host.call_tool(KEY, "divide", {"n": 0}, run=run)
        assert pickle.loads(pickle.dumps(denied.value)).decision.plugin_id == "budget"
        reports = [record.report for record in await host.decisions.list()]
        assert [report and report.status for report in reports] == [None, "error", "ok"]


async def test_call_tool_does_not_take_a_plain_function_for_a_failed_one():
    async with Host(":memory:") as host:
        assert await host.call_tool(KEY, "count", {"a": 1}, run=len) == 1
        assert (await host.decisions.list())[0].report.status == "ok"


async def test_call_tool_raises_while_an_approval_is_pending():
    async with Host(":memory:", plugins=[policy(lambda *_: Ask("Sure?"))]) as host:
        with pytest.raises(ApprovalPending) as pending:
            await host.call_tool(KEY, "t", {}, run=pytest.fail)
        assert pending.value.decision.approval_id == (await host.approvals.pending())[0].id


class Greeting(Struct):
    name: str
    times: int = 1


@trusted("greeter")
def greeter(api):
    calls = api.session_extension("calls", int, description="Calls", default=0)
    api.trusted_tool_policy("count", description="Counts")(
        lambda call, ctx: Allow(calls.becomes(ctx.get(calls) + 1))
    )

    @api.tool("greet", description="Say hello")
    def greet(params: Greeting, ctx):
        return [params.name * params.times, ctx.get(calls), ctx.call.principal]


async def test_a_plugin_tool_has_typed_params_and_reads_its_own_state(store):
    async with Host(store, plugins=[greeter]) as host:
        [tool] = host.tools
        assert (tool.name, tool.schema["type"], tool.schema["required"]) == (
            "greet",
            "object",
            ["name"],
        )
        params = {"name": "Jo", "times": 2}
        assert await host.call_tool(KEY, "greet", params, principal="p") == ["JoJo", 1, "p"]


async def test_a_malformed_or_unknown_tool_call_is_not_charged():
    async with Host(":memory:", plugins=[greeter]) as host:
        with pytest.raises(InvalidValueError, match="did you mean 'times'"):
            await host.call_tool(KEY, "greet", {"name": "Jo", "tims": 2})
        with pytest.raises(NotFoundError, match="did you mean 'greet'"):
            await host.call_tool(KEY, "great", {})
        assert await host.decisions.list() == []
