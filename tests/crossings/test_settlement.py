"""Settlement, pauses and the end of state."""

import pytest

from plugward.host import Host, PluginConfig, Remember, SessionOptions
from tests.crossings.support import ASK, LESS, allow, pay, rules, used
from tests.server.support import AGENT, check, client_for
from tests.support import KEY, Clock, budget

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("end", ["reset", "delete"])
@pytest.mark.parametrize("per", ["session", "principal"])
async def test_a_refund_after_a_reset_takes_back_only_its_own_charge(store, end, per):
    async with Host(store, plugins=[budget(5, per=per, refund_on=["error"])]) as host:
        before = await pay(host)
        await getattr(host.sessions, end)(KEY)
        assert await pay(host)
        await host.report(before, error="declined")
        assert await used(host, principal="ann") == 1


async def test_a_childs_late_report_gives_nothing_to_a_root_that_was_reset(store):
    facts = rules(
        {"tools": "pay", "when": "!has(facts.known)", "action": "deny"},
        remember=[{"name": "known", "tools": "look"}],
    )
    settings = {
        "sources": "read",
        "vouch": [{"tools": "look", "kind": "email"}],
        "sinks": [{"tools": "send", "params": {"to": "email"}}],
    }
    async with Host(store, plugins=[facts, PluginConfig("provenance", settings=settings)]) as host:
        await host.sessions.upsert(KEY)
        looking = await host.check("child", "look", {}, parent=KEY)
        await host.sessions.reset(KEY)
        await host.report(looking, result="bob@acme.org")
        assert await host.check(KEY, "read", {})
        assert (await host.check(KEY, "send", {"to": "bob@acme.org"})).outcome == "pending"
        assert not await pay(host)


async def test_a_refund_after_an_erasure_frees_nothing_of_the_tenants_new_count(store):
    acme = {"attrs": {"tenant": "acme"}}
    async with Host(store, plugins=[budget(5, per="attrs.tenant", refund_on=["error"])]) as host:
        before = await pay(host, **acme)
        await host.erase(**acme)
        assert await pay(host, **acme)
        await host.report(before, error="declined")
        assert await used(host, **acme) == 1


@pytest.mark.parametrize("end", ["reset", "delete", "erase"])
async def test_a_result_is_masked_though_its_session_has_ended(end):
    async with Host(":memory:", plugins=["mask"]) as host:
        running = await pay(host)
        await (host.erase("ann") if end == "erase" else getattr(host.sessions, end)(KEY))
        assert await host.report(running, result="4242 4242 4242 4242") == "[card]"


async def test_an_idle_session_takes_its_grant_and_its_edit_with_it(store):
    clock, idle = Clock(), SessionOptions(idle_days=1)
    plugins = [rules(ASK | {"expires_in": 30 * 86_400})]
    async with Host(store, plugins=plugins, clock=clock, sessions=idle, background=False) as host:
        month = Remember(seconds=30 * 86_400, same=[])
        await allow(host, await pay(host, call_id="c1"), params=LESS, remember=month)
        clock.advance(2 * 86_400)
        assert (await host.tidy()).sessions == 1
        assert await host.approvals.grants() == []
        assert (await pay(host, call_id="c1")).outcome == "pending"


async def test_a_call_that_was_reported_as_done_is_not_refunded_by_a_later_report(store):
    plugins = [budget(1, refund_on=["error"])]
    async with Host(store, plugins=plugins) as host, client_for(host) as client:
        paid = await check(client, "pay")
        # The answer to the first is lost, and the client's `except` reports that as the error.
        for outcome in ({"result": "paid"}, {"error": "ReadTimeout"}):
            await client.post(
                "/v1/report", json={"receipt": paid["receipt"], **outcome}, headers=AGENT
            )
        shown = (await host.decisions.get(paid["id"])).report.status
        assert (shown, (await check(client, "pay"))["outcome"]) == ("ok", "deny")


async def test_nor_are_tokens_that_were_used_as_reserved():
    async with Host(":memory:", plugins=[budget(models="*", tokens=100)]) as host:
        call = KEY, "gpt", {"input_tokens": 60, "max_output_tokens": 40}
        decision = await host.check(*call, kind="model")
        await host.report(decision, result={"input_tokens": 60, "output_tokens": 40})
        await host.report(decision, ran=False)
        assert not await host.check(*call, kind="model")


async def test_a_paused_call_that_was_given_up_and_refunded_is_not_resumed_for_free(store):
    async with Host(store, plugins=[budget(1, refund_on=["cancelled"])]) as host:
        decision = await host.check(KEY, "pay", {})
        await host.running(decision).paused()
        await host.report(decision, cancelled=True)
        assert [(await host.check(KEY, "pay", {})).allowed for _ in range(2)] == [True, False]


@pytest.mark.parametrize("end", ["reset", "delete"])
async def test_the_root_pays_for_what_its_child_really_used(store, end):
    async with Host(store, plugins=[budget(models="*", tokens=1000)]) as host:
        await host.sessions.upsert(KEY)
        asked = {"input_tokens": 10, "max_output_tokens": 10}
        decision = await host.check("child", "gpt", asked, kind="model", parent=KEY)
        await getattr(host.sessions, end)("child")
        await host.report(decision, result={"input_tokens": 990, "output_tokens": 10})
        assert not await host.check(KEY, "gpt", asked, kind="model")


@pytest.mark.parametrize("end", ["reset", "delete"])
async def test_and_gets_its_slot_back(store, end):
    async with Host(store, plugins=[budget(concurrent=1)]) as host:
        await host.sessions.upsert(KEY)
        decision = await host.check("child", "build", {}, parent=KEY)
        await getattr(host.sessions, end)("child")
        await host.report(decision, cancelled=True)
        assert await host.check(KEY, "build", {})


@pytest.mark.parametrize("forget", ["edit", "deploy"])
async def test_a_rule_stops_a_paused_call_also_if_its_tool_ends_a_fact(forget):
    facts = [{"name": "green", "tools": "test", "forget": forget}]
    async with Host(":memory:", plugins=["rules"], settings={"rules": {"remember": facts}}) as host:
        await host.running(await host.check(KEY, "deploy", {}, call_id="c")).paused()
        freeze = [{"tools": "deploy", "action": "deny"}]
        await host.reload(settings={"rules": {"remember": facts, "rules": freeze}})
        assert (await host.check(KEY, "deploy", {}, call_id="c")).code == "denied"


async def test_a_shadow_has_charged_nothing_so_it_can_deny_once_it_is_enforced():
    async with Host(":memory:", plugins=[budget(5, mode="shadow")]) as host:
        await host.running(await host.check(KEY, "deploy", {}, call_id="c")).paused()
        await host.reload(plugins=[budget(0)])
        assert (await host.check(KEY, "deploy", {}, call_id="c")).code == "denied"


GREEN = {
    "remember": [{"name": "green", "tools": "test", "forget": "edit"}],
    "rules": [{"tools": "deploy", "when": "!has(facts.green)", "action": "deny"}],
}


async def test_tests_that_ran_beside_an_unreported_edit_give_no_fact():
    clock = Clock()
    async with Host(":memory:", plugins=["rules"], settings={"rules": GREEN}, clock=clock) as host:
        assert await host.check(KEY, "edit", {})  # it still runs, or its worker was killed
        await host.call_tool(KEY, "test", {}, run=lambda params: "passed")
        assert not await host.check(KEY, "deploy", {})
        clock.advance(60)
        await host.call_tool(KEY, "test", {}, run=lambda params: "passed")
        assert await host.check(KEY, "deploy", {})
