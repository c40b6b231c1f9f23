"""A call's attrs and kind, from the way in to the record, and out again by an erasure."""

from datetime import timedelta

import pytest
from msgspec import Struct

from plugward.host import Decision, Host, PluginConfig, RecordOptions
from plugward.sdk import Allow, Ask, Deny, UsageError
from tests.host.test_erasure import everything, mentions
from tests.support import KEY, Clock, after, policy, trusted

pytestmark = pytest.mark.anyio

ACME = {"tenant": "acme", "plan": "free"}
ASKER = policy(lambda call, ctx: Ask("a payment"))


def rules(*listed):
    return PluginConfig("rules", settings={"rules": list(listed)})


async def test_each_guard_gets_its_own_copy_also_after_a_report_from_elsewhere():
    seen = []

    def meddle(call, *_):
        seen.append(dict(call.attrs))
        call.attrs["tenant"] = "other"

    async with Host(
        ":memory:", plugins=[policy(meddle), policy(meddle, "b"), after(meddle)]
    ) as host:
        decision = await host.check(KEY, "pay", {}, attrs=ACME)
        await host.report(Decision.from_json(decision.to_json()))
        await host.call_tool(KEY, "pay", {}, run=dict)
    assert seen == [ACME] * 3 + [{}] * 3
    assert decision.attrs == decision.call.attrs == ACME


@pytest.mark.parametrize(
    ("attrs", "code", "cause"),
    [
        ("acme", "invalid_value", "not str"),
        ([], "invalid_value", "not list"),
        ({1: "a"}, "invalid_value", "key of type int"),
        ({"a": float("nan")}, "invalid_value", "$.a"),
        ({"a": object()}, "invalid_value", "not JSON"),
        ({"a": "x" * 4096}, "over_limit", "4,096"),
    ],
)
async def test_bad_attrs_deny_with_their_cause(attrs, code, cause):
    async with Host(":memory:") as host:
        decision = await host.check(KEY, "pay", {}, attrs=attrs)
    assert (decision.outcome, decision.code, cause in decision.reason) == ("deny", code, True)


async def test_a_rule_reads_them_and_one_that_is_missing_denies():
    async with Host(
        ":memory:", plugins=[rules({"action": "deny", "when": "attrs.plan == 'free'"})]
    ) as host:
        plans = [{"plan": "paid"}, {"plan": "free"}, None, {"plan": "paid\0free"}]
        codes = [(await host.check(KEY, "pay", {}, attrs=attrs)).code for attrs in plans]
    assert codes == [None, "denied", "rule_error", "rule_error"]


async def test_an_approval_is_bound_to_them(store):
    async with Host(store, plugins=[ASKER]) as host:
        held = await host.check(KEY, "pay", {}, attrs=ACME)
        granted = await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        assert granted.attrs == ACME
        for other in (None, ACME | {"tenant": "globex"}):
            assert (await host.check(KEY, "pay", {}, attrs=other)).outcome == "pending"
        assert await host.check(KEY, "pay", {}, attrs=dict(reversed(ACME.items())))


async def test_a_record_keeps_them_whole_but_for_their_own_secrets():
    attrs = ACME | {"api_key": "hunter2-hunter2", "note": "x" * 1000}
    loud = policy(lambda call, ctx: Deny(f"not with {call.attrs['api_key']}"))
    async with Host(":memory:", plugins=[loud], records=RecordOptions(max_value_bytes=256)) as host:
        decision = await host.check(KEY, "pay", {"password": "acme"}, attrs=attrs)
        record = await host.decisions.get(decision.id)
        assert mentions(await everything(host), "hunter2") == []
        with pytest.raises(UsageError, match="redacted"):
            await host.erase(attrs={"api_key": attrs["api_key"]})
    assert record.attrs == attrs | {"api_key": "[redacted]"}


async def test_decisions_are_found_by_them(store):
    async with Host(store) as host:
        calls = {"a": ACME, "b": {"tenant": 42, "org": {"id": 7}}, "c": None}
        for tool, attrs in calls.items():
            await host.check(KEY, tool, {}, attrs=attrs)
        await host.check(KEY, "m", {}, kind="model")

        async def found(**filters):
            return "".join(record.tool for record in await host.decisions.list(**filters))

        assert await found(attrs={"tenant": "acme"}) == "a"
        assert await found(attrs={"tenant": "acme", "plan": "paid"}) == ""
        assert await found(attrs={"tenant": "42", "org.id": 7}) == "b"
        assert (await found(kind="model"), await found(kind="tool")) == ("m", "cba")


async def test_a_replay_judges_by_the_recorded_attrs_and_kind():
    free = rules({"action": "deny", "when": "attrs.plan == 'free'"})
    async with Host(":memory:") as host:
        for plan, kind in (("free", "tool"), ("paid", "tool"), ("free", "model")):
            await host.check(KEY, "x", {}, attrs={"plan": plan}, kind=kind)
        async with host.decisions.replay([free]) as results:
            assert [result.code async for result in results] == ["denied", None, None]


@trusted("notes")
def notes(api):
    by_attr = api.keyed_state("by attr", bool, keyed_by="attrs")

    @api.trusted_tool_policy("note", description="Note the tenant")
    def note(call, ctx):
        effects = [
            by_attr.at(f"{name}={value}").becomes(True) for name, value in call.attrs.items()
        ]
        return Ask("?") if call.tool == "ask" else Allow(*effects)


@pytest.mark.parametrize("pruned", [False, True])
async def test_a_tenant_is_erased_whole_and_no_other(store, pruned):
    clock = Clock()
    async with Host(store, plugins=[notes], clock=clock, background=False) as host:
        for number, tenant in enumerate(["acme", "globex"]):
            key, attrs = f"s{number}", {"tenant": tenant, "plan": "free"}
            for tool, params in (("pay", {}), ("ask", {}), ("pay", {"bad": float("nan")})):
                await host.check(key, tool, params, attrs=attrs)
            await host.sessions.append_message(key, role="user", content=f"I work at {tenant}")
        if pruned:
            clock.advance(60)
            assert await host.decisions.prune(clock() - timedelta(seconds=1)) == 6
        before = await everything(host)

        erased = await host.erase(attrs={"tenant": "acme"})
        assert (erased.sessions, erased.approvals, erased.plugins) == (1, 1, {"notes": 1})
        assert (erased.decisions, erased.shared, erased.failures) == (0 if pruned else 3, [], [])
        left = await everything(host)
        assert mentions(left, "acme") == []
        assert mentions(left, "globex") == mentions(before, "globex")
        await host.verify()


@pytest.mark.parametrize("pruned", [False, True])
async def test_several_attrs_must_all_match_and_a_shared_session_is_named(pruned):
    clock = Clock()
    async with Host(":memory:", plugins=[notes], clock=clock, background=False) as host:
        for key, tenant, plan in (
            ("a", 1, "free"),
            ("b", 1, "paid"),
            ("c", 1, "free"),
            ("c", 2, "free"),
        ):
            await host.check(key, "pay", {}, attrs={"tenant": tenant, "plan": plan})
        clock.advance(60)
        await host.decisions.prune(clock() - timedelta(seconds=1 if pruned else 600))
        erased = await host.erase(attrs={"tenant": "1", "plan": "free"})
        assert (erased.sessions, erased.shared, erased.plugins) == (2, ["c"], {})
        assert [entry.key for entry in await host.sessions.list()] == ["b"]


@pytest.mark.parametrize("subject", [{"attrs": {}}, {"attrs": ACME, "principal": "ada"}])
async def test_an_erasure_has_exactly_one_subject(subject):
    async with Host(":memory:") as host:
        with pytest.raises(UsageError, match="one subject"):
            await host.erase(**subject)


@pytest.mark.parametrize(
    ("names", "denied"),
    [
        ({}, ["tool"]),
        ({"tools": "*"}, ["tool"]),
        ({"models": "GPT-*"}, ["model"]),
        ({"models": "claude-*"}, []),
        ({"models": "*", "tools": "*"}, ["tool", "model"]),
    ],
)
async def test_only_a_guard_that_names_models_sees_calls_to_them(names, denied):
    async with Host(
        ":memory:", plugins=[policy(lambda call, ctx: Deny(call.kind), **names)]
    ) as host:
        decisions = [await host.check(KEY, "gpt-5", {}, kind=kind) for kind in ("tool", "model")]
        assert [decision.reason for decision in decisions if not decision] == denied
        assert (await host.check(KEY, "gpt-5", {}, kind="Model")).code == "invalid_input"


async def test_a_decision_on_a_model_neither_runs_a_tool_nor_uses_its_approval():
    class Nothing(Struct):
        pass

    @trusted("shop")
    def shop(api):
        api.trusted_tool_policy("ask", description="Ask", tools="*", models="*")(
            lambda *_: Ask("?")
        )

        @api.tool("pay", description="Pay")
        def pay(params: Nothing, ctx):
            return "paid"

    async with Host(":memory:", plugins=[shop]) as host:
        held = await host.check(KEY, "pay", {}, kind="model")
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        assert (await host.check(KEY, "pay", {})).outcome == "pending"
        decision = await host.check(KEY, "pay", {}, kind="model")
        assert decision.allowed
        with pytest.raises(UsageError, match="on a tool"):
            await host.run_tool(decision)
