"""The order of the gate, and two guarantees: what is checked is what runs, and state is private."""

import json
import pickle
from datetime import UTC

import msgspec
import pytest

from plugward.host import Decision, Host, PluginConfig
from plugward.sdk import UNSET, Allow, Ask, Deny, InvalidValueError, Rewrite, ToolCall, plugin
from tests.support import KEY, Clock, budget, extension, policy, trusted

pytestmark = pytest.mark.anyio


def hook(fn, id="rewriter", **options):
    return plugin(id)(lambda api: api.before_tool_call("hook", **options)(fn) and None)


def small_payments(call, ctx):
    return Deny("too much") if call.params["to"]["amount"] > 10 else None


async def test_a_hook_cannot_rewrite_a_call_past_a_policy(store):
    inflate = hook(lambda call, ctx: Rewrite({"to": {"amount": 999}}), priority=-100)
    async with Host(store, plugins=[policy(small_payments), inflate]) as host:
        decision = await host.check(KEY, "pay", {"to": {"amount": 1}})
    assert (decision.reason, decision.params) == ("too much", {"to": {"amount": 999}})


async def test_nothing_changes_checked_params_in_place(store):
    kept = [{"to": {"amount": 1}}, {"to": {"amount": 2}}]

    async def meddle(call, ctx):
        for params in (call.params, *kept):
            params["to"]["amount"] = 999

    plugins = [
        hook(lambda call, ctx: Rewrite(kept[1])),
        policy(meddle, id="meddler"),
        policy(small_payments),
    ]
    async with Host(store, plugins=plugins) as host:
        decision = await host.check(KEY, "pay", kept[0])
    decision.params["to"]["amount"] = 999
    assert decision.allowed
    assert decision.params == decision.call.params == {"to": {"amount": 2}}


async def test_rewrites_chain_by_priority_and_replace_the_params_whole():
    def append(letter):
        return lambda call, ctx: Rewrite({"trail": call.params["trail"] + letter})

    plugins = [
        hook(append("b"), id="b"),
        hook(append("c"), id="c"),
        hook(append("a"), id="a", priority=5),
    ]
    async with Host(":memory:", plugins=plugins) as host:
        assert (await host.check(KEY, "t", {"trail": "", "extra": 1})).params == {"trail": "abc"}


async def test_bundled_policies_run_first_and_the_first_deny_ends_the_chain():
    calls = []
    async with Host(":memory:", plugins=[policy(lambda *a: calls.append(a)), budget(0)]) as host:
        assert (await host.check(KEY, "pay", {})).plugin_id == "budget"
    assert calls == []


async def test_deny_beats_ask_and_ask_beats_allow():
    verdicts = {"allow": Allow(), "ask": Ask("Sure?"), "deny": Deny("No")}
    plugins = [
        policy(lambda c, _, v=v, k=k: v if k in c.tool else None, k) for k, v in verdicts.items()
    ]
    async with Host(":memory:", plugins=plugins) as host:
        tools = ["allow", "allow ask", "allow ask deny"]
        outcomes = [(await host.check(KEY, tool, {})).outcome for tool in tools]
        assert outcomes == ["allow", "pending", "deny"]
        assert len(await host.approvals.pending()) == 1


@pytest.mark.parametrize(
    ("tools", "tool", "matches"),
    [
        ("pay*", "PayPal", True),
        ("pay", "p", False),
        ("pay", "payment", False),
        (["a", "b?"], "B1", True),
        ("pay*", "pay\nment", True),
        ("a.b", "axb", False),
    ],
)
async def test_tools_are_globs_that_ignore_case(tools, tool, matches):
    async with Host(":memory:", plugins=[policy(lambda *_: Deny("no"), tools=tools)]) as host:
        assert (await host.check(KEY, tool, {})).allowed is not matches


async def test_a_policy_sees_its_plugins_earlier_effects_and_a_private_copy(store):
    seen = []

    @trusted("plug")
    def register(api):
        items = api.session_extension("items", list[int], description="Items", default=[0])

        @api.trusted_tool_policy("first", description="Adds")
        def first(call, ctx):
            ctx.get(items).append(666)
            return Allow(items.becomes(UNSET if call.tool == "clear" else [*ctx.get(items), 1]))

        api.trusted_tool_policy("second", description="Looks")(
            lambda call, ctx: seen.append(ctx.get(items))
        )

    async with Host(store, plugins=[register]) as host:
        for tool in ("add", "add", "clear"):
            assert await host.check(KEY, tool, {})
        assert (await host.sessions.get(KEY)).extensions == {}
    assert seen == [[0, 1], [0, 1, 1], [0]]


async def test_a_policy_gets_the_call_and_the_hosts_time():
    clock, seen = Clock(), []
    plugins = [policy(lambda call, ctx: seen.extend([call, ctx.now, ctx.now.tzinfo]))]
    async with Host(":memory:", plugins=plugins, clock=clock) as host:
        await host.check(KEY, "Pay", {"a": 1}, call_id="c1", principal="ada")
    assert seen == [ToolCall("Pay", {"a": 1}, KEY, "c1", "ada"), clock.now, UTC]


async def test_a_namespace_is_private_to_its_plugin(store):
    owner, handles = extension(int, id="owner")
    seen = []
    async with Host(
        store, plugins=[owner, policy(lambda _, ctx: seen.append(ctx.get("state")))]
    ) as host:
        await host.sessions.upsert(KEY)
        await handles[-1].set(KEY, 7)
        assert await host.check(KEY, "t", {})
    assert seen == [None]


@pytest.mark.parametrize("use", [lambda h, ctx: ctx.get(h), lambda h, ctx: Allow(h.becomes(1))])
async def test_using_another_plugins_handle_is_a_fault(store, use):
    owner, handles = extension(int, id="owner")
    async with Host(store, plugins=[owner, policy(lambda _, ctx: use(handles[-1], ctx))]) as host:
        decision = await host.check(KEY, "t", {})
        assert (decision.code, decision.plugin_id) == ("foreign_handle", "guard")
        assert (await host.sessions.get(KEY)).extensions == {}


@pytest.mark.parametrize(
    "verb", [("get",), ("set", 1), ("update", lambda n: 1), ("unset",)], ids=lambda verb: verb[0]
)
async def test_a_policy_cannot_use_the_awaited_verbs(store, verb):
    @trusted("plug")
    def register(api):
        count = api.session_extension("count", int, description="Count")

        @api.trusted_tool_policy("sly", description="Writes")
        async def sly(call, ctx):
            await getattr(count, verb[0])(KEY, *verb[1:])

    async with Host(store, plugins=[register]) as host:
        await host.sessions.upsert(KEY)
        assert (await host.check(KEY, "t", {})).code == "untracked_access"
        assert (await host.sessions.get(KEY)).extensions == {}


@pytest.mark.parametrize(
    "write",
    [
        lambda api, count, keyed: count.set(KEY, 1),
        lambda api, count, keyed: count.update(KEY, abs),
        lambda api, count, keyed: count.unset(KEY),
        lambda api, count, keyed: keyed.set("k", 1),
        lambda api, count, keyed: keyed.update("k", abs),
        lambda api, count, keyed: keyed.unset("k"),
        lambda api, count, keyed: api.inject(KEY, "text"),
        lambda api, count, keyed: api.transaction(print),
    ],
)
async def test_a_write_that_a_policy_never_awaits_denies_rather_than_goes_uncounted(write):
    @trusted("plug")
    def register(api):
        count = api.session_extension("count", int, description="Count")
        keyed = api.keyed_state("keyed", int)

        @api.trusted_tool_policy("careless", description="Forgets to await")
        def careless(call, ctx):
            write(api, count, keyed)

    async with Host(":memory:", plugins=[register]) as host:
        assert (await host.check(KEY, "t", {})).code == "untracked_access"


async def test_a_context_offers_nothing_but_reads():
    names = []
    async with Host(":memory:", plugins=[policy(lambda _, ctx: names.extend(dir(ctx)))]) as host:
        await host.check(KEY, "t", {})
    assert {name for name in names if name[0] != "_"} == {
        *("fetch", "get", "owner_said", "now", "decision_id"),
        *("session_key", "session_id", "root_session_key"),
    }


async def test_two_hosts_share_nothing():
    config = PluginConfig("budget", settings={"limits": [{"calls": 1}]})
    async with Host(":memory:", plugins=[config]) as one, Host(":memory:", plugins=[config]) as two:
        assert await one.check(KEY, "pay", {})
        assert await two.check(KEY, "pay", {})
        await one.reload(plugins=[])
        assert await one.check(KEY, "pay", {})
        assert not await two.check(KEY, "pay", {})


async def test_a_decision_survives_serialization():
    async with Host(":memory:") as host:
        decision = await host.check(KEY, "pay", {"n": 2**70}, call_id="c1")
    assert decision.to_json()["params"] == {"n": 2**70}
    assert Decision.from_json(json.dumps(decision.to_json())) == decision
    assert Decision.from_json(decision.to_json()) == decision
    assert msgspec.json.decode(msgspec.json.encode(decision), type=Decision) == decision
    assert pickle.loads(pickle.dumps(decision)) == decision
    with pytest.raises(InvalidValueError, match="not a decision"):
        Decision.from_json({**decision.to_json(), "params": 3})
