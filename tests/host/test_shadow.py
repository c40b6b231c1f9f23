"""A shadow plugin's verdicts are recorded, and never enforced."""

from collections import Counter
from functools import partial

import anyio
import pytest

from plugward.host import Host, Withheld
from plugward.sdk import Allow, Ask, Deny, Replace, Rewrite, StoreError
from tests.support import KEY, after, budget, gather, policy, trusted
from tests.support.stores import Meddled, raising

pytestmark = pytest.mark.anyio


async def verdicts(host, plugin_id):
    return [
        step.verdict
        async for record in host.decisions.stream()
        for step in record.steps
        if step.plugin_id == plugin_id
    ]


async def test_a_shadow_budget_shows_when_it_would_have_tripped(store):
    async with Host(store, plugins=[budget(3, mode="shadow")]) as host:
        assert all(await gather(*[partial(host.check, KEY, "pay", {})] * 10))
        assert sorted(await verdicts(host, "budget")) == ["allow"] * 3 + ["deny"] * 7
        tripped = await host.decisions.list(plugin_id="budget")
        assert [(r.outcome, r.steps[0].shadow) for r in tripped] == [("allow", True)] * 7


@pytest.mark.parametrize("per", ["session", "principal"])
async def test_shadow_state_is_kept_apart_from_the_real(store, per):
    async def spend(mode, count):
        await host.reload(plugins=[budget(2, mode=mode, per=per)])
        for _ in range(count):
            await host.check(KEY, "pay", {}, principal="ada")

    async with Host(store) as host:
        await spend("shadow", 1)
        assert (await host.sessions.get(KEY)).extensions == {}
        await spend("enforce", 3)
        await spend("shadow", 2)
        expected = ["allow", "allow", "allow", "deny", "allow", "deny"]
        assert await verdicts(host, "budget") == expected


async def test_a_shadow_after_hook_lets_no_unvetted_result_past_a_real_one():
    @trusted("watcher", mode="shadow")
    def watcher(api):
        api.after_tool_call("look")(lambda call, outcome, ctx: None)

    store, scrub = Meddled(":memory:"), after(lambda call, outcome, ctx: Replace("clean"))
    async with Host(store, plugins=[watcher, scrub]) as host:
        decision = await host.check(KEY, "read", {})
        store.before_read = raising(StoreError("down"))
        result = await host.report(decision, result="private")
        store.before_read = None
        assert isinstance(result, Withheld)


async def test_its_effects_commit_only_when_both_it_and_the_gate_allow(store):
    seen = []

    @trusted("watcher", mode="shadow")
    def watcher(api):
        count = api.session_extension("count", int, description="N", default=0, slot_key="count")

        @api.trusted_tool_policy("count", description="Count")
        def counting(call, ctx):
            seen.append(ctx.get(count))
            return Allow(count.becomes(seen[-1] + 1))

        api.trusted_tool_policy("no", description="No", tools="its_deny")(lambda *_: Deny("no"))
        api.trusted_tool_policy("ask", description="Ask", tools="its_ask")(lambda *_: Ask("?"))
        api.trusted_tool_policy("bug", description="Bug", tools="its_bug")(lambda *_: 1 / 0)

    real = policy(lambda call, ctx: {"deny": Deny("no"), "ask": Ask("?")}.get(call.tool))
    async with Host(store, plugins=[watcher, real]) as host:
        for tool in ("fine", "deny", "ask", "its_deny", "its_ask", "its_bug", "fine"):
            await host.check(KEY, tool, {})
        assert seen[-1] == 1
        assert (await host.sessions.get(KEY)).slots == {}


async def test_its_after_hooks_change_nothing_for_a_call_that_it_would_have_stopped():
    seen = []

    @trusted("watcher", mode="shadow")
    def watcher(api):
        count = api.session_extension("count", int, description="N", default=0)
        api.trusted_tool_policy("no", description="No", tools="bad")(lambda *_: Deny("no"))

        @api.after_tool_call("count")
        def counting(call, outcome, ctx):
            seen.append(ctx.get(count))
            return count.becomes(seen[-1] + 1)

    async with Host(":memory:", plugins=[watcher]) as host:
        for tool in ("fine", "bad", "fine"):
            await host.report(await host.check(KEY, tool, {}))
    assert seen == [0, 1, 1]


def leave(call, ctx):
    raise SystemExit


async def hang(call, ctx):
    await anyio.sleep_forever()


@pytest.mark.parametrize(
    ("fn", "verdict"),
    [
        (lambda call, ctx: Deny("no"), "deny"),
        (lambda call, ctx: Ask("May I?"), "ask"),
        (lambda call, ctx: 1 / 0, "fault"),
        (lambda call, ctx: False, "fault"),
        (lambda call, ctx: Allow("no effect"), "fault"),
        (leave, "fault"),
    ],
)
async def test_it_never_denies_or_asks_even_on_a_fault(fn, verdict):
    @trusted("watcher", mode="shadow")
    def watcher(api):
        api.trusted_tool_policy("check", description="Under test")(fn)

    async with Host(":memory:", plugins=[watcher, policy(lambda *_: Allow())]) as host:
        decision = await host.check(KEY, "pay", {})
        record = await host.decisions.get(decision.id)
        assert (decision.outcome, decision.code, record.fault) == ("allow", None, False)
        assert [(s.shadow, s.verdict) for s in record.steps] == [(True, verdict), (False, "allow")]
        assert await host.approvals.pending() == []


async def test_a_shadow_that_hangs_leaves_the_real_gate_its_time():
    @trusted("watcher", mode="shadow")
    def watcher(api):
        api.trusted_tool_policy("check", description="Slow")(hang)

    async with Host(":memory:", plugins=[watcher, budget(1)], check_timeout=0.5) as host:
        decision = await host.check(KEY, "pay", {})
        assert decision.allowed
        assert (await host.decisions.get(decision.id)).steps[-1].code == "plugin_timeout"


async def test_it_never_rewrites_replaces_or_withholds():
    @trusted("watcher", mode="shadow")
    def watcher(api):
        @api.before_tool_call("rewrite")
        def rewrite(call, ctx):
            call.params["amount"] = 999
            return Rewrite(call.params)

        @api.after_tool_call("replace")
        def replace(call, outcome, ctx):
            outcome.result.clear()
            return Replace("other")

        api.before_tool_call("block")(lambda call, ctx: Deny("no"))
        api.after_tool_call("bug")(lambda call, outcome, ctx: 1 / 0)

    real = policy(lambda call, ctx: None if call.params == {"amount": 1} else Deny("changed"))
    async with Host(":memory:", plugins=[watcher, real]) as host:
        decision = await host.check(KEY, "pay", {"amount": 1})
        assert (decision.outcome, decision.params) == ("allow", {"amount": 1})
        assert await host.report(decision, result={"paid": True}) == {"paid": True}
        record = await host.decisions.get(decision.id)
    assert (record.original_params, record.report.withheld) == (None, False)
    steps = [*record.steps, *record.report.steps]
    assert [step.verdict for step in steps] == ["rewrite", "deny", "none", "replace", "fault"]


async def test_its_question_is_no_part_of_a_real_approval():
    @trusted("watcher", mode="shadow")
    def watcher(api):
        api.trusted_tool_policy("ask", description="Ask")(lambda *_: Ask("Shadow", expires_in=1))

    async with Host(":memory:", plugins=[watcher, policy(lambda *_: Ask("Real"))]) as host:
        await host.check(KEY, "pay", {})
        [approval] = await host.approvals.pending()
    assert [ask.title for ask in approval.asks] == ["Real"]
    assert (approval.expires_at - approval.requested_at).total_seconds() == 900


def counting_shadow(wait=None, *, after=False, keyed=True):
    """It counts calls in one record that they all share, and may await before it answers."""

    @trusted("trial", mode="shadow")
    def trial(api):
        seen = api.keyed_state("seen", int)
        own = api.session_extension("own", int, description="N", default=0)

        def count_at_once(*arguments):
            effect = own.becomes(arguments[-1].get(own) + 1)
            return effect if after else Allow(effect)

        async def count(*arguments):
            if keyed:
                effect = seen.at("all").becomes((await arguments[-1].fetch(seen, "all") or 0) + 1)
            await wait()
            return (effect if after else Allow(effect)) if keyed else count_at_once(*arguments)

        declare = (
            api.after_tool_call if after else partial(api.trusted_tool_policy, description="C")
        )
        declare("count", tools="pay")(count if wait else count_at_once)

    return trial


def barrier(count):
    """Lets nobody through until `count` have come, and from then on hangs."""
    full, arrivals = anyio.Event(), []

    async def wait():
        arrivals.append(1)
        if len(arrivals) == count:
            full.set()
        await (full.wait() if len(arrivals) <= count else anyio.sleep_forever())

    return wait


@pytest.mark.parametrize("keyed", [True, False])
async def test_under_contention_its_effects_are_dropped_and_the_real_budget_stays_exact(
    store, keyed
):
    async with Host(store, plugins=[counting_shadow(barrier(40), keyed=keyed), budget(30)]) as host:
        await host.sessions.upsert(KEY)
        decisions = await gather(*[partial(host.check, KEY, "pay", {})] * 40)
        assert Counter(decision.code for decision in decisions) == {None: 30, "denied": 10}
        records = await host.decisions.list(outcome="allow")
    assert {record.steps[-1].verdict for record in records} == {"allow"}
    fates = Counter((bool(record.dropped), len(record.steps[-1].effects)) for record in records)
    assert fates == {(False, 1): 1, (True, 0): 29}


async def test_nor_does_its_after_hook_cost_a_result_under_contention(store):
    masker = trusted("mask")(lambda api: api.after_tool_call("m")(lambda *_: Replace("masked")))
    async with Host(store, plugins=[counting_shadow(barrier(20), after=True), masker]) as host:
        calls = [partial(host.call_tool, f"s{n}", "pay", {}, run=str) for n in range(20)]
        assert await gather(*calls) == ["masked"] * 20
        assert await host.keyed_state("trial", "seen").get("all") == 1


@pytest.mark.parametrize("code", ["store_unavailable", "commit_unknown", "busy"])
async def test_a_store_that_takes_no_writes_denies_no_call_that_only_it_wanted_to_write(
    store, code
):
    meddled = Meddled(store)
    async with Host(meddled, plugins=[counting_shadow()]) as host:
        await host.sessions.upsert(KEY)
        meddled.before_commit = raising(StoreError("no", code=code))
        decision = await host.check(KEY, "pay", {})
        meddled.before_commit = None
        assert decision.allowed
        assert "left out" in (await host.decisions.get(decision.id)).dropped


async def test_a_real_charge_in_doubt_is_not_tried_again_without_it(store):
    meddled = Meddled(store)
    async with Host(meddled, plugins=[counting_shadow(), budget(2)]) as host:
        await host.sessions.upsert(KEY)
        meddled.after_commit = raising(StoreError("no", code="commit_unknown"))
        assert (await host.check(KEY, "pay", {})).code == "commit_unknown"
        meddled.after_commit = None
        assert [bool(await host.check(KEY, "pay", {})) for _ in range(2)] == [True, False]


async def test_its_writes_to_a_session_make_no_real_policy_lose_its_race(store):
    @trusted("slow")
    def slow(api):
        count = api.session_extension("count", int, description="N", default=0)

        @api.trusted_tool_policy("count", description="Count", tools="wire")
        async def counting(call, ctx):
            assert await other.check(KEY, "pay", {})
            return Allow(count.becomes(ctx.get(count) + 1))

    async with (
        Host(store, plugins=[slow], check_timeout=3) as host,
        Host(store, plugins=[counting_shadow()]) as other,
    ):
        await host.sessions.upsert(KEY)
        assert all([await host.check(KEY, "wire", {}) for _ in range(2)])
        assert await host.session_extension("slow", "count").get(KEY) == 2
        assert await other.session_extension("trial", "own").get(KEY) == 2
