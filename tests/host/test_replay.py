"""Replaying the record under another configuration."""

import random
from functools import partial

import pytest

from plugward.host import Host, LoadError, PluginConfig, RecordOptions
from plugward.sdk import Allow, Ask, Deny, Rewrite, StoreError, plugin
from plugward.sdk.events import Event
from tests.support import KEY, Clock, budget, policy, trusted
from tests.support.stores import Meddled, raising

pytestmark = pytest.mark.anyio

TAINT = PluginConfig("taint", settings={"sources": "fetch", "sinks": "send"})


def asking(*rules, **rule):
    rules = [*rules, {"tools": "pay", "action": "ask", **rule}]
    return PluginConfig("rules", settings={"rules": rules})


def rewriting(**extra):
    @trusted("rewriter")
    def register(api):
        api.before_tool_call("add")(lambda call, ctx: Rewrite(call.params | extra))

    return register


async def replay(host, *plugins):
    async with host.decisions.replay(plugins) as results:
        return [result async for result in results]


async def outcomes(host, *plugins):
    return " ".join(r.outcome + "!" * r.changed for r in await replay(host, *plugins))


async def doubts(host, *plugins):
    return [result.unfaithful for result in await replay(host, *plugins)]


async def answer(host, decision, allow):
    await host.approvals.resolve(decision.approval_id, allow=allow, by="ada")


async def test_it_shows_which_decisions_would_change_and_writes_nothing(store):
    meddled = Meddled(store)
    async with Host(meddled, plugins=[budget(3)], background=False) as host:
        decisions = [await host.check(KEY, "pay", {}) for _ in range(5)]
        await host.flush()
        meddled.before_commit, commits = raising(AssertionError()), host.statistics().commits

        assert await outcomes(host, budget(3)) == "allow allow allow deny deny"
        assert await outcomes(host, budget(4)) == "allow allow allow allow! deny"
        assert await outcomes(host, budget(0, mode="shadow")) == "allow allow allow allow! allow!"
        [change] = [result for result in await replay(host, budget(2)) if result.changed]
        assert (change.record.id, change.record.outcome) == (decisions[2].id, "allow")
        assert (change.outcome, change.plugin_id, change.unfaithful) == ("deny", "budget", None)
        assert (host.statistics().commits, host.statistics().buffered_records) == (commits, 0)


async def test_the_same_configuration_changes_nothing_in_a_random_history(store):
    dice, clock = random.Random(3), Clock()
    plugins = [
        budget(4, tools=["pay", "send"], window=2000, per="principal", refund_on=["error"]),
        meter(),
        asking(when="params.n > 0"),
        TAINT,
        rewriting(source="agent"),
    ]
    family = {"a": None, "a1": "a", "a11": "a1", "b": None}
    async with Host(store, plugins=plugins, clock=clock, background=False) as host:
        for key, parent in family.items():
            await host.sessions.upsert(key, parent=parent)
        calls = []
        for _ in range(200):
            clock.advance(dice.choice([1, 1, 1, 10, 400]))
            if not calls or dice.random() < 0.4:
                call = dice.choice([*family]), dice.choice(["pay", "send", "fetch", "read"])
                ids = {"call_id": dice.choice([None, str(len(calls))])}
                params = {"n": dice.randrange(3)}
                calls.append(partial(host.check, *call, params, principal=dice.choice("xy"), **ids))
            decision = await dice.choice(calls[-3:])()
            if decision.outcome == "allow" and dice.random() < 0.8:
                await host.report(decision, result="x", error=dice.choice([None, "down"]))
            if dice.random() < 0.04:
                await host.actions.run(dice.choice([*family]), "taint", "clear")
            if dice.random() < 0.4 and (waiting := await host.approvals.pending()):
                await host.approvals.resolve(waiting[-1].id, allow=dice.random() < 0.7, by="ada")
            if dice.random() < 0.04:
                await host.sessions.reset(dice.choice([*family]))
        results = await replay(host, *plugins)
    assert [r for r in results if r.changed or r.unfaithful or r.code != r.record.code] == []
    assert len(results) == 200
    assert {result.code for result in results} >= {
        *(None, "denied", "approval_required", "approval_refused", "approval_used")
    }


async def test_a_decision_that_was_logged_late_is_replayed_in_its_place(store):
    slow, clock = Meddled(store), Clock()
    async with (
        Host(slow, plugins=[TAINT], clock=clock, background=False) as one,
        Host(store, plugins=[TAINT], clock=clock) as two,
    ):
        await two.sessions.upsert(KEY)
        await two.sessions.upsert("child", parent=KEY)
        _, release = slow.hold_next_commit()
        for host, key, tool in [(one, "child", "send"), (two, KEY, "fetch"), (two, KEY, "send")]:
            clock.advance(1)
            await host.check(key, tool, {})
        release.set()
        await one.flush()
        assert (await two.decisions.list(limit=1))[0].session_key == "child"
        assert await outcomes(two, TAINT) == "allow allow pending"


async def test_calls_run_at_their_recorded_times():
    clock = Clock()
    async with Host(":memory:", clock=clock) as host:
        for pause in (0, 30, 31, 30):
            clock.advance(pause)
            await host.check(KEY, "pay", {})
        assert await outcomes(host, budget(1, window=60)) == "allow deny! allow deny!"


async def test_it_follows_resets_deletes_and_parents():
    async with Host(":memory:") as host:
        root = await host.sessions.upsert("root")
        await host.sessions.upsert("silent", parent="root")
        await host.check("child", "pay", {}, parent="silent")
        await host.check("root", "pay", {})
        await host.sessions.reset("child")  # the budget is the root's
        await host.check("child", "pay", {})
        await host.sessions.reset("root")
        await host.check("child", "pay", {})
        await host.sessions.delete("root")
        await host.sessions.upsert("root", session_id=root.session_id)
        await host.check("root", "pay", {})
        assert await outcomes(host, budget(1)) == "allow deny! deny! allow allow"


async def test_it_follows_recorded_approvals():
    clock = Clock()
    async with Host(":memory:", plugins=[asking()], clock=clock) as host:
        for call_id, allow in [("yes", True), ("no", False)]:
            await answer(host, await host.check(KEY, "pay", {}, call_id=call_id), allow)
            clock.advance(100)
            await host.check(KEY, "pay", {}, call_id=call_id)
        await host.check(KEY, "read", {})

        as_recorded = "pending allow pending deny allow"
        assert await outcomes(host, asking(), budget(2)) == as_recorded
        assert await outcomes(host, asking({"tools": "x", "action": "deny"})) == as_recorded
        assert await outcomes(host, asking(), budget(1)) == "pending allow deny! deny deny!"
        assert await outcomes(host, asking(expires_in=60)) == "pending deny! pending deny allow"
        # Nobody was asked these questions, or about these params.
        unanswered = "pending pending! pending deny pending!"
        assert await outcomes(host, asking(), policy(lambda *_: Ask("New"))) == unanswered
        other_params = "pending pending! pending pending! allow!"
        assert await outcomes(host, asking(), rewriting(fee=1)) == other_params
        # With no question there would have been no retry, so each call is charged once.
        assert await outcomes(host, budget(3)) == "allow! allow allow! allow! allow"
        assert await outcomes(host, budget(2)) == "allow! allow allow! allow! deny!"


async def test_a_used_approval_denies_even_when_its_effects_silenced_the_policy():
    @trusted("once")
    def once(api):
        asked = api.session_extension("asked", bool, description="Asked", default=False)
        api.trusted_tool_policy("first", description="Ask once")(
            lambda call, ctx: None if ctx.get(asked) else Ask("First?", asked.becomes(True))
        )

    async with Host(":memory:", plugins=[once]) as host:
        check = partial(host.check, KEY, "pay", {}, call_id="c1")
        await answer(host, await check(), True)
        await check(), await check()
        assert await outcomes(host, once) == "pending allow deny"
        assert await outcomes(host) == "allow! allow allow!"


async def test_hooks_start_from_the_original_params():
    async with Host(":memory:", plugins=[rewriting(fee=1)]) as host:
        await host.check(KEY, "pay", {"amount": 3})
        assert await outcomes(host, rewriting(fee=1)) == "allow"
        [without] = await replay(host)
        [other] = await replay(host, rewriting(api_key="hunter22"))
    assert (without.changed, without.params) == (True, {"amount": 3})
    assert (other.changed, other.params) == (True, {"amount": 3, "api_key": "[redacted]"})


@pytest.mark.parametrize(
    ("cause", "why"),
    [
        (lambda host: host.check(KEY, "read", {"password": "hunter22"}), "secrets were redacted"),
        (lambda host: host.check(KEY, "read", {"text": "x" * 9000}), "were cut"),
        (lambda host: host.cleanup("reset", plugin_id="taint"), "a cleanup wrote"),
    ],
)
async def test_a_session_is_unfaithful_from_its_first_gap_until_a_reset(cause, why):
    async with Host(":memory:", plugins=[TAINT]) as host:
        await host.check(KEY, "fetch", {})
        await cause(host)
        await host.check(KEY, "read", {})
        await host.check("other", "read", {})
        await host.sessions.reset(KEY)
        await host.check(KEY, "read", {})
        before, *gap, other, after = await replay(host, TAINT)
    assert (before.unfaithful, other.unfaithful, after.unfaithful) == (None, None, None)
    assert [result.newly_unfaithful for result in gap] == [True] + [False] * (len(gap) - 1)
    [reason] = {result.unfaithful for result in gap}
    assert why in reason
    assert gap[0].record.id in reason


async def test_doubt_spreads_only_through_state_that_is_shared():
    async with Host(":memory:") as host:
        await host.sessions.upsert("root")
        await host.check("child", "pay", {"token": "hunter22"}, parent="root", principal="ada")
        await host.check("root", "pay", {}, principal="eve")
        await host.check("elsewhere", "pay", {}, principal="ada")
        await host.check("stranger", "pay", {}, principal="bob")
        assert [*map(bool, await doubts(host, asking()))] == [True, False, False, False]
        assert [*map(bool, await doubts(host, budget(9)))] == [True, True, False, False]
        _, _, elsewhere, stranger = await doubts(host, budget(9, per="principal"))
    assert (elsewhere, stranger) == (
        "it read shared state that an unfaithful session had written",
        None,
    )


def meter(version="1"):
    """Denies `pay` once the results have been longer than 5 in all."""

    @plugin("meter", version=version)
    def register(api):
        size = api.session_extension("size", int, description="Size", default=0)

        @api.after_tool_call("add", tools="read")
        def add(call, outcome, ctx):
            return size.becomes(ctx.get(size) + len(outcome.result))

        @api.trusted_tool_policy("cap", description="Cap", tools="pay")
        def cap(call, ctx):
            return Deny("enough") if ctx.get(size) > 5 else None

    return PluginConfig(register, trusted=True)


async def use(host, tool, params=None, key=KEY, **outcome):
    decision = await host.check(key, tool, params or {})
    if decision.outcome == "allow":
        await host.report(decision, **outcome)
    return decision


async def test_the_recorded_effects_of_an_after_hook_are_applied_if_the_plugin_is_the_same(store):
    async with Host(store, plugins=[meter(), budget(1, tools="pay")]) as host:
        for tool in ("pay", "pay", "read", "read", "pay"):
            await use(host, tool, result="abc")
        assert (
            await outcomes(host, meter(), budget(2, tools="pay")) == "allow allow! allow allow deny"
        )
        assert (
            await outcomes(host, meter(), budget(3, tools="pay")) == "allow allow! allow allow deny"
        )
        assert await doubts(host, meter(), budget(3, tools="pay")) == [None] * 5
        *before, after, _ = await doubts(host, meter("2"))
    assert (before, "the after-hook meter/add cannot run" in after) == ([None] * 3, True)


async def test_recorded_effects_on_other_state_or_of_a_call_that_never_ran_are_doubted():
    first = policy(lambda call, ctx: Deny("no") if call.params else None)
    async with Host(":memory:", plugins=[meter()]) as host:
        await use(host, "read", {"first": True}, result="abc")
        await use(host, "read", result="abc")
        await host.reload(plugins=[meter(), first])
        await use(host, "pay")
        assert "rested on other state" in (await doubts(host, meter(), first))[-1]
        await use(host, "read", {"first": True}, "other")
        await use(host, "pay", key="other")
        assert "meter/add cannot run" in (await doubts(host, meter()))[-1]


async def test_refunds_are_made_again_under_the_other_limits(store):
    def limit(calls):
        return budget(calls, refund_on=["error"])

    async with Host(store, plugins=[limit(2)]) as host:
        for error in ("down", None, "down", None, None, None):
            await use(host, "pay", error=error)
        assert await outcomes(host, limit(3)) == "allow allow allow allow allow! deny"
        assert await outcomes(host, limit(1)) == "allow allow deny! deny! deny deny"
        assert await doubts(host, limit(3)) == [None] * 6


@pytest.mark.parametrize(
    "act",
    [
        lambda host: host.actions.run("child", "taint", "clear"),
        lambda host: host.sessions.unset_extension(KEY, "taint", "source"),
    ],
    ids=["action", "patch"],
)
async def test_what_an_operator_did_is_done_again_and_erased_with_the_session(store, act):
    async with Host(store, plugins=[TAINT]) as host:
        await host.check(KEY, "fetch", {})
        await host.check("child", "send", {}, parent=KEY)
        await act(host)
        await host.check(KEY, "send", {})
        assert await outcomes(host, TAINT, budget(9)) == "allow pending allow"
        assert await doubts(host, TAINT, budget(9)) == [None] * 3
        assert len(await host.decisions.list()) == 3
        await host.erase(session_key=KEY)
        assert await host.store.read_log(limit=9) == []


@pytest.mark.parametrize("way", ["owner_said", "transcripts"])
async def test_a_policy_reads_the_transcript_as_it_was(way):
    @trusted("reader", grants=["transcripts"])
    def reader(api):
        @api.trusted_tool_policy("please", description="Only when asked")
        async def please(call, ctx):
            if way == "owner_said":
                said = await ctx.owner_said()
            else:
                said = [m.text for m in await api.transcripts.messages(call.session_key)]
            return None if "please" in said else Deny("nobody asked")

    clock = Clock()
    async with Host(":memory:", plugins=[reader], clock=clock) as host:
        await host.check(KEY, "pay", {})
        clock.advance(way == "transcripts")
        await host.sessions.append_message(KEY, role="user", content="please", owner=True)
        await host.check(KEY, "pay", {})
        assert await outcomes(host, reader, budget(9)) == "deny allow"
        assert await doubts(host, reader, budget(9)) == [None, None]
        await host.sessions.delete(KEY)
        assert all("deleted" in doubt for doubt in await doubts(host, reader, budget(9)))
        assert await outcomes(host, reader) == "deny allow"


async def test_sessions_that_lost_their_start_to_a_prune_are_unfaithful(store):
    clock = Clock()
    async with Host(store, clock=clock) as host:
        check = partial(host.check, tool="pay", params={}, principal="ada")
        await check("old")
        clock.advance(60)
        assert await host.decisions.prune(clock.now) == 1
        await check("new"), await check("old"), await check("child", parent="old")
        await host.sessions.reset("old")
        await check("old")
        new, old, child, reborn = await doubts(host, budget(9))
        assert (new, reborn) == (None, None)
        assert old == child == "the session is older than the record, whose start was pruned"
        assert "calls that were pruned" in (await doubts(host, budget(9, per="principal")))[0]


async def test_it_ends_where_the_log_did_and_stops_if_a_prune_overtakes_it():
    clock = Clock()
    async with Host(":memory:", clock=clock) as host:
        assert await replay(host) == []
        for _ in range(4500):
            await host.check(KEY, "read", {})
            clock.advance(1)
        async with host.decisions.replay([]) as results:
            count = len([await host.check(KEY, "more", {}) async for _ in results])
        assert count == 4500
        async with host.decisions.replay([]) as results:
            await anext(results)
            await host.decisions.prune(clock.now)
            with pytest.raises(StoreError, match="pruned before the replay reached them"):
                [result async for result in results]


async def test_calls_that_were_never_judged_are_skipped_and_faults_are_marked():
    async with Host(":memory:") as host:
        await host.check(KEY, "pay", {"amount": float("nan")})
        await host.check(KEY, "pay", {})
        skipped, crashed = await replay(host, policy(lambda *_: 1 / 0))
    assert (skipped.skipped, skipped.changed, skipped.outcome) == (True, False, "deny")
    assert (crashed.changed, crashed.fault, crashed.code) == (True, True, "plugin_error")


async def test_nothing_but_hooks_and_policies_runs():
    ran = []

    @trusted("busy")
    def busy(api):
        count = api.session_extension("n", int, description="N", default=0, cleanup=ran.append)
        api.on(Event)(ran.append)
        api.after_tool_call("after")(lambda *arguments: ran.append(arguments))
        api.trusted_tool_policy("count", description="Count")(lambda *_: Allow(count.becomes(1)))

        @api.service("poll")
        async def poll():
            ran.append("service")

        @api.tool("pay", description="Pay")
        async def pay(params, ctx):
            ran.append("tool")

    async with Host(":memory:") as host:
        await host.report(await host.check(KEY, "pay", {}))
        await host.sessions.reset(KEY)
        await host.check(KEY, "pay", {})
        assert await outcomes(host, busy) == "allow allow"
        await host.flush()
        assert (ran, (await host.sessions.get(KEY)).extensions) == ([], {})


async def test_a_config_file_brings_its_plugins_and_secrets_but_not_its_store(tmp_path):
    (tmp_path / "add.py").write_text(
        "from plugward.sdk import Rewrite, plugin\n"
        "@plugin('add')\n"
        "def add(api):\n"
        "    api.before_tool_call('add')(lambda call, ctx: Rewrite({'pin': 1, 'iban': 2}))\n"
    )
    config = tmp_path / "new.toml"
    config.write_text('records.redact_keys = ["pin"]\nplugins.add.source = "add.py"\n')
    async with Host(":memory:", records=RecordOptions(redact_keys=("iban",))) as host:
        await host.check(KEY, "pay", {})
        async with host.decisions.replay(config) as results:
            assert (await anext(results)).params == {"pin": "[redacted]", "iban": "[redacted]"}
        with pytest.raises(LoadError, match="budget"):
            await replay(host, budget())
    assert not list(tmp_path.glob("*.db*"))


@pytest.mark.parametrize("looked_up_before", [False, True])
async def test_what_a_reset_kept_from_the_root_is_kept_from_it_again(looked_up_before):
    settings = {
        "remember": [{"name": "seen", "tools": "get", "key": "result"}],
        "rules": [{"tools": "pay", "when": "!('A1' in facts.seen)", "action": "deny"}],
    }
    plugins = [PluginConfig("rules", settings=settings)]
    async with Host(":memory:", plugins=plugins) as host:
        await use(host, "get" if looked_up_before else "read", result="B2")
        running = await host.check("child", "get", {}, parent=KEY)
        await host.sessions.reset("child")
        await host.report(running, result="A1")
        await use(host, "pay")
        assert await outcomes(host, *plugins) == "allow allow deny"
        assert await doubts(host, *plugins) == [None] * 3


async def test_the_refund_of_a_child_that_was_reset_reaches_its_root_again():
    limit = {"tools": "pay", "calls": 1, "refund_on": ["error"]}
    plugins = [PluginConfig("budget", settings={"limits": [limit]})]
    async with Host(":memory:", plugins=plugins) as host:
        await use(host, "read")
        running = await host.check("child", "pay", {}, parent=KEY)
        await host.sessions.reset("child")
        await host.report(running, error="failed")
        assert [(await host.check(KEY, "pay", {})).allowed for _ in range(2)] == [True, False]
        assert await outcomes(host, *plugins) == "allow allow allow deny"
