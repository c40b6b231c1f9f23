"""A memo goes from a policy to its own plugin's after-hooks, with the decision or not at all."""

from datetime import timedelta

import pytest

from plugward.host import Decision, Host
from plugward.sdk import Allow, Ask, Deny, Replace
from tests.host.test_erasure import everything, mentions
from tests.support import KEY, Clock, policy, trusted

pytestmark = pytest.mark.anyio


def noting(*verdicts, id="noting", heard=None, **config):
    @trusted(id, **config)
    def register(api):
        for number, verdict in enumerate(verdicts):
            api.trusted_tool_policy(f"p{number}", description="Note")(lambda *_, v=verdict: v)

        @api.after_tool_call("hear")
        def hear(call, outcome, ctx):
            return Replace(outcome.memo) if heard is None else heard.append(outcome.memo)

    return register


async def test_it_reaches_another_host_and_is_not_part_of_the_decision(store):
    plugins = [noting(Allow(memo={"held": "private"}))]
    async with Host(store, plugins=plugins) as host:
        sent = (await host.check(KEY, "pay", {})).to_json()
    assert "private" not in str(sent)
    async with Host(store, plugins=plugins) as other:
        for _ in range(2):
            assert await other.report(Decision.from_json(sent)) == {"held": "private"}
        assert (await other.decisions.get(sent["id"])).steps[0].memo == {"held": "private"}
        await other.verify()


async def test_each_plugin_hears_only_its_own_and_a_shadow_that_objected_none():
    heard = []
    plugins = [
        noting(Allow(memo=0), id="a", heard=heard),
        noting(Allow(), id="b", heard=heard),
        noting(Allow(memo="c"), id="c", heard=heard, mode="shadow"),
        noting(Allow(memo="d"), Deny("no"), id="d", heard=heard, mode="shadow"),
    ]
    async with Host(":memory:", plugins=plugins) as host:
        await host.call_tool(KEY, "pay", {}, run=dict)
    assert heard == [0, None, "c", None]


@pytest.mark.parametrize(
    ("memos", "heard"),
    [([{"a": 1}, None, {"b": (2,)}], {"a": 1, "b": [2]}), ([{"a": 1}, "later"], "later")],
)
async def test_objects_from_several_policies_are_merged(memos, heard):
    async with Host(":memory:", plugins=[noting(*(Allow(memo=m) for m in memos))]) as host:
        assert await host.call_tool(KEY, "pay", {}, run=dict) == heard


async def test_that_of_a_question_commits_when_the_approval_is_used():
    async with Host(":memory:", plugins=[noting(Ask("?", memo="asked"))]) as host:
        held = await host.check(KEY, "pay", {})
        assert await host.store.scan("memo/", limit=1) == {}
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        assert await host.call_tool(KEY, "pay", {}, run=dict) == "asked"


async def test_a_denied_call_leaves_none():
    plugins = [noting(Allow(memo=1)), policy(lambda *_: Deny("no"))]
    async with Host(":memory:", plugins=plugins) as host:
        assert not await host.check(KEY, "pay", {})
        assert await host.store.scan("memo/", limit=1) == {}


@pytest.mark.parametrize(
    ("memo", "code"), [(object(), "invalid_value"), ("x" * 4096, "over_limit")]
)
async def test_a_bad_one_is_the_policys_fault(memo, code):
    async with Host(":memory:", plugins=[noting(Allow(memo=memo))]) as host:
        decision = await host.check(KEY, "pay", {})
    assert (decision.code, decision.policy_id) == (code, "p0")


async def test_its_secrets_stay_out_of_the_record():
    async with Host(":memory:", plugins=[noting(Allow(memo={"token": "hunter2"}))]) as host:
        decision = await host.check(KEY, "pay", {})
        assert (await host.decisions.get(decision.id)).steps[0].memo == {"token": "[redacted]"}
        assert await host.report(decision) == {"token": "hunter2"}


@pytest.mark.parametrize("how", ["prune", "erase"])
async def test_it_goes_with_its_decision(store, how):
    clock = Clock()
    async with Host(store, plugins=[noting(Allow(memo="zelda"))], clock=clock) as host:
        await host.check(KEY, "pay", {})
        clock.advance(60)
        if how == "prune":
            await host.decisions.prune(clock() - timedelta(seconds=1))
        else:
            await host.erase(session_key=KEY)
        assert mentions(await everything(host), "zelda") == []
