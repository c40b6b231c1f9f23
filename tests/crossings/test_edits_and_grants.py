"""Edits and standing grants, with each other and with the guards."""

from functools import partial

import pytest

from plugward.host import Host, PluginConfig, Remember
from plugward.sdk import Ask
from tests.compatibility import pins
from tests.compatibility.test_store_v1 import host_on
from tests.crossings.support import ASK, LESS, PAY, allow, calls_left, pay, rules, used
from tests.support import KEY, budget, policy

pytestmark = pytest.mark.anyio


async def test_a_grant_that_is_given_with_an_edit_covers_the_edit_and_not_the_original(store):
    async with Host(store, plugins=[rules(ASK)]) as host:
        held = await pay(host, call_id="c1")
        await allow(host, held, params=LESS, remember=Remember(calls=1))
        assert (await pay(host, call_id="c2")).outcome == "pending"
        assert (await pay(host, call_id="c1")).params == LESS
        assert (await pay(host, call_id="c1")).code == "approval_used"
        assert (await pay(host, LESS, call_id="c3")).grant_id == held.approval_id
        assert (await pay(host, LESS, call_id="c4")).outcome == "pending"


async def test_a_grant_lets_no_original_past_the_edit_of_another_approval():
    async with Host(":memory:", plugins=[rules(ASK)]) as host:
        first, second = await pay(host, call_id="c1"), await pay(host, call_id="c2")
        await allow(host, first, params=LESS)
        await allow(host, second, remember=Remember(calls=1, same=[]))
        assert (await pay(host, call_id="c1")).params == LESS
        assert await calls_left(host) == [1]


async def test_an_edit_with_a_grant_gets_past_no_quorum():
    large = ASK | {"when": "params.amount > 1000", "quorum": 2}
    async with Host(":memory:", plugins=[rules(large, ASK)]) as host:
        more = PAY | {"amount": 5000}
        await allow(host, await pay(host, call_id="c1"), params=more, remember=Remember(same=[]))
        assert (await pay(host, call_id="c1")).outcome == "pending"
        assert (await pay(host, more, call_id="c2")).outcome == "pending"


async def test_a_grant_does_not_stand_in_for_the_votes_that_an_edit_lacks():
    large = ASK | {"when": "params.amount > 300", "quorum": 2}
    async with Host(":memory:", plugins=[rules(large, ASK)]) as host:
        await allow(host, await pay(host, LESS, call_id="c1"), remember=Remember(calls=1))
        await allow(host, await pay(host, call_id="c2"), params=LESS)
        assert (await pay(host, call_id="c2")).outcome == "pending"
        assert await calls_left(host) == [1]


async def test_an_edit_may_not_bring_a_call_under_a_rule_that_allows_no_edits():
    strict = ASK | {"when": "params.to == 'eve'", "allow_edit": False}
    async with Host(":memory:", plugins=[rules(strict, ASK)]) as host:
        await allow(host, await pay(host), params=PAY | {"to": "eve"})
        assert (await pay(host)).code == "edit_not_allowed"


async def test_an_edit_is_refunded_to_the_account_that_it_was_charged_to(store):
    limit = budget(param="amount", total=500, per="params.to", refund_on=["error"])
    async with Host(store, plugins=[limit, rules(ASK)]) as host:
        await allow(host, await pay(host), params={"to": "cy", "amount": 200})
        decision = await pay(host)
        assert [await used(host, params={"to": to}) for to in ("bob", "cy")] == [0, 200]
        await host.report(decision, error="declined")
        assert [await used(host, params={"to": to}) for to in ("bob", "cy")] == [0, 0]


async def test_an_edit_of_a_call_to_a_model_is_what_is_reserved_and_settled():
    plugins = [budget(models="*", tokens=1000), policy(lambda call, ctx: Ask("Dear"), models="*")]
    async with Host(":memory:", plugins=plugins) as host:
        asked = {"input_tokens": 100, "max_output_tokens": 900}
        ask = partial(host.check, KEY, "gpt", asked, kind="model")
        await allow(host, await ask(), params=asked | {"max_output_tokens": 50})
        decision = await ask()
        assert await used(host) == 150
        await host.report(decision, result={"input_tokens": 100, "output_tokens": 20})
        assert await used(host) == 120


async def test_a_grant_for_a_model_does_not_cover_a_tool_of_the_same_name():
    dear = policy(lambda call, ctx: Ask("Dear"), tools="*", models="*")
    async with Host(":memory:", plugins=[dear]) as host:
        call = partial(host.check, KEY, "search", {})
        await allow(host, await call(kind="model", call_id="c1"), remember=Remember())
        assert await call(kind="model", call_id="c2")
        assert (await call(call_id="c3")).outcome == "pending"


async def test_a_call_under_a_grant_is_charged_and_its_refund_does_not_refill_the_grant():
    async with Host(":memory:", plugins=[budget(1, refund_on=["error"]), rules(ASK)]) as host:
        await allow(host, await pay(host, call_id="c1"), remember=Remember(calls=2))
        running = await pay(host, call_id="c2")
        assert (await pay(host, call_id="c3")).plugin_id == "budget"
        await host.report(running, error="declined")
        assert (await used(host), await calls_left(host)) == (0, [1])


async def test_an_approval_of_the_first_release_takes_an_edit_and_a_grant(durable_store, tmp_path):
    pins.load(1, durable_store)
    async with host_on(durable_store, tmp_path) as host:
        [old] = await host.approvals.pending()
        deploy = partial(host.check, old.session_key, old.tool, principal=old.principal)
        edit, once = {"to": "staging"}, Remember(calls=1)
        await host.approvals.resolve(old.id, allow=True, by="ada", params=edit, remember=once)
        assert (await deploy(old.params, call_id=old.call_id)).params == edit
        assert [(await deploy(edit, call_id=id)).outcome for id in "ab"] == ["allow", "pending"]


PROVENANCE = {
    "sources": ["read_inbox"],
    "private": ["read_payroll"],
    "allow": {"email": ["*@example.com"]},
    "sinks": [{"tools": ["send"], "params": {"to": "email"}}],
}


async def test_a_standing_grant_covers_no_value_that_was_not_traced():
    async with Host(":memory:", plugins=[PluginConfig("provenance", settings=PROVENANCE)]) as host:
        for tool in ("read_inbox", "read_payroll"):
            assert await host.check(KEY, tool, {})
        held = await host.check(KEY, "send", {"to": ["bob@example.com"]})
        any_params = Remember(same=[])
        await host.approvals.resolve(held.approval_id, allow=True, by="ada", remember=any_params)
        assert await host.check(KEY, "send", {"to": ["ann@example.com"]})

        for padding in (1, 1000):
            to = ["bob@example.com"] * padding + ["eve@evil.example"]
            assert (await host.check(KEY, "send", {"to": to})).outcome == "pending", padding


LARGE = {"tools": "pay", "when": "params.amount > 100", "action": "ask", "reason": "Large"}
LISTED = {"tools": "pay", "when": "params.to == 'eve'", "action": "ask", "reason": "Sanctioned"}


@pytest.mark.parametrize("names", [({"name": "a"}, {"name": "b"}), ({}, {})], ids=["named", "not"])
async def test_an_approval_does_not_answer_the_rule_that_takes_its_rules_place(names):
    large, listed = LARGE | names[0], LISTED | names[1]
    async with Host(":memory:", plugins=["rules"], settings={"rules": {"rules": [large]}}) as host:
        call = KEY, "pay", {"to": "eve", "amount": 500}
        held = await host.check(*call, call_id="c")
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        await host.reload(settings={"rules": {"rules": [listed, large]}})
        assert (await host.check(*call, call_id="c")).outcome == "pending"
