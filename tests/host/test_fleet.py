"""Halting, reloading and seeing all the hosts on one store, and the record of operators' acts."""

import json
import time

import anyio
import pytest

from plugward.host import Host, Remember
from plugward.sdk import Allow, Ask, NotFoundError, UsageError
from plugward.stores import MemoryStore
from tests.support import KEY, budget, cli, extension, gather, policy, trusted
from tests.support.probe import until

pytestmark = pytest.mark.anyio

TAINT = '[plugins.taint.settings]\nsources = "read"\nsinks = "send"\n'
BUDGET = "[plugins.budget.settings]\nlimits = [{{ calls = {} }}]\n"


@trusted("slow")
def slow(api):
    used = api.session_extension("used", int, description="Calls", default=0)

    @api.trusted_tool_policy("count", description="Count", tools="slow")
    async def count(call, ctx):
        await anyio.lowlevel.checkpoint()
        return Allow(used.becomes(ctx.get(used) + 1))


@pytest.mark.parametrize("tool", ["read", "pay", "slow"])
async def test_no_call_that_starts_after_a_halt_is_allowed_on_a_busy_worker(store, tool):
    plugins, busy, state = [budget(10**6, tools="pay"), slow], anyio.Event(), {"halted": False}

    async def call_until_late():
        while True:
            is_late = state["halted"]
            decision = await worker.check(KEY, tool, {})
            busy.set()
            if is_late:
                return decision.code, decision.reason

    async def halt():
        await busy.wait()
        await operator.fleet.halt("A leak", by="ada")
        state["halted"] = True

    async with Host(store, plugins=plugins) as worker, Host(store) as operator:
        _, *late = await gather(halt, *[call_until_late] * 24)
        assert set(late) == {("halted", "an operator has halted this call: A leak")}
        await operator.fleet.resume(by="ada")
        assert await worker.check(KEY, tool, {})


async def test_a_halt_covers_the_calls_that_match_all_that_it_names():
    async def halted(tool, **about):
        return (await host.check(KEY, tool, {}, **about)).code == "halted"

    async with Host(":memory:") as host:
        first = await host.fleet.halt("a", by="ada", tools="PAY*", attrs={"org": {"id": "7"}})
        await host.fleet.halt("b", by="ada", principal="eve")
        assert await halted("pay", attrs={"org": {"id": 7}, "plan": "free"})
        assert await halted("gpt", principal="eve", kind="model")
        assert not await halted("pay", attrs={"org": {"id": 8}}, principal="ann")
        assert not await halted("read", attrs={"org": {"id": 7}})
        assert await host.fleet.resume(first.id, by="ada") == [first]
        assert [halt.scope for halt in await host.fleet.halts()] == ["every call by eve"]
        with pytest.raises(NotFoundError, match="no halt"):
            await host.fleet.resume(first.id, by="ada")
        with pytest.raises(UsageError, match="needs a reason"):
            await host.fleet.halt(" ", by="ada")


async def test_a_halt_beats_a_grant_spends_nothing_and_does_not_upset_a_replay():
    plugins = [policy(lambda call, ctx: Ask("sure?")), budget(2)]
    async with Host(":memory:", plugins=plugins) as host:
        held = await host.check(KEY, "pay", {})
        await host.approvals.resolve(
            held.approval_id, allow=True, by="a", remember=Remember(calls=1)
        )
        await host.fleet.halt("wait", by="ada")
        assert (await host.check(KEY, "pay", {})).code == "halted"
        await host.fleet.resume(by="ada")
        assert [bool(await host.check(KEY, "pay", {})) for _ in range(3)] == [True, True, False]
        async with host.decisions.replay(plugins) as replayed:
            assert [each async for each in replayed if each.changed] == []


async def test_a_halt_costs_a_check_no_trip_of_its_own():
    class Counting(MemoryStore):
        trips = 0

        def read_nowait(self, keys):
            self.trips += 1
            return super().read_nowait(keys)

    async with Host(store := Counting(), background=False) as host:
        await host.check(KEY, "read", {})
        before = store.trips
        assert await host.check(KEY, "read", {})
        assert store.trips == before + 1


async def test_each_worker_reads_its_own_config_again_and_says_how_it_went(durable_store, tmp_path):
    good, bad = (tmp_path / name for name in ("good.toml", "bad.toml"))
    for path in (good, bad):
        path.write_text(BUDGET.format(0) + TAINT)
    async with (
        Host.from_config(good, store=durable_store) as first,
        Host.from_config(bad, store=durable_store) as second,
        Host(durable_store, background=False) as operator,
    ):
        good.write_text("check_timeout = 9\n" + BUDGET.format(5))
        bad.write_text("[plugins.bugdet]")
        results = {r.worker.config: r for r in await operator.fleet.reload(by="ada", timeout=60)}
        took, failed = results[str(good)], results[str(bad)]
        assert (took.status, took.needs_restart) == ("reloaded", ["check_timeout"])
        assert "taint/sinks" in took.removed_guards
        assert took.worker.fingerprint == first.fingerprint != second.fingerprint
        assert failed.status == "failed" and "did you mean" in failed.error
        assert await first.check(KEY, "pay", {}) and not await second.check(KEY, "pay", {})
    async with Host(durable_store, background=False) as operator:
        assert await operator.workers() == []


async def test_a_slot_stays_until_the_last_worker_that_fills_it_has_reloaded(store):
    options = {"plugins": ["taint"], "settings": {"taint": {"sources": "read", "sinks": "send"}}}
    async with Host(store, **options) as first, Host(store, **options) as second:
        await first.check(KEY, "read", {})
        await first.reload(plugins=[])
        assert "taint" in (await second.sessions.get(KEY)).slots
        await second.reload(plugins=[])
        assert (await second.sessions.get(KEY)).slots == {}


async def test_a_crash_in_a_task_group_is_seen_from_another_worker_and_so_is_the_recovery(store):
    crashes = [ValueError("no route, password=hunter2")]

    @trusted("poller")
    def poller(api):
        async def fail():
            raise crashes.pop()

        @api.service("poll")
        async def poll():
            async with anyio.create_task_group() as group:
                if crashes:
                    group.start_soon(fail)

    async with Host(store, plugins=[poller]) as worker, Host(store, background=False) as operator:
        with anyio.fail_after(60):
            while not (health := (await operator.workers())[0].services[0]).recovered:  # noqa: ASYNC110
                await anyio.sleep(0.02)
        assert health.last_message == "ValueError: no route, password=[redacted]"
        assert health.last_error_at and worker.diagnostics == []


async def test_every_act_is_on_record_and_an_erasure_takes_its_subject_out(store):
    @trusted("tools")
    def tools(api):
        api.session_action("poke", description="Poke")(lambda params, ctx: None)

    plugins = [extension(int)[0], policy(lambda call, ctx: Ask("sure?")), tools]
    async with Host(store, plugins=plugins) as host:
        id = (await host.check("of-eve", "pay", {}, principal="eve")).approval_id
        await host.approvals.resolve(id, allow=True, by="ada", remember=Remember())
        await host.approvals.revoke(id, by="bo")
        await host.actions.run("of-eve", "tools", "poke", by="ada")
        await host.sessions.patch_extension("of-eve", "plug", "state", 1, by="ada")
        await host.sessions.reset("of-eve", by="ada")
        await host.sessions.reset("of-eve")
        await host.reload(by="ada")
        await host.fleet.halt("eve is abusing us", by="ada", principal="eve")
        await host.erase("eve", by="cy")
        entries = [entry async for entry in host.audit.stream()][::-1]
        acts = "allow revoke action patch reset reload halt erase"
        assert [entry.act for entry in entries] == acts.split()
        assert (entries[1].by, entries[-1].by) == ("bo", "cy")
        assert await host.audit.list(limit=2, before=entries[2].id) == entries[1::-1]
        kept = repr([entries, await host.fleet.halts()])
        assert "'eve" not in kept and "of-eve" not in kept and " eve" not in kept
        assert (await host.check("new", "pay", {}, principal="eve")).code == "halted"


def test_from_the_command_line(tmp_path):
    def run(*words):
        return cli(*words, cwd=tmp_path)

    (tmp_path / "plugward.toml").write_text(BUDGET.format(5))
    assert "pay*" in run("halt", "A \x1b leak", "--tool", "pay*", "--by", "ada").stdout
    denied = run("check", "pay", "--session", "s")
    assert denied.returncode == 3 and "A \\x1b leak" in denied.stdout
    assert "ada has halted pay*" in run("doctor").stdout
    assert run("resume").stdout == run("halt", "--list").stdout == "Nothing is halted.\n"
    assert run("check", "pay", "--session", "s").returncode == 0
    assert "No worker" in run("reload", "--all").stdout
    run("sessions", "reset", "s")
    entries = json.loads(run("audit", "--json").stdout)
    assert [entry["act"] for entry in entries] == ["reset", "reload", "resume", "halt"]
    assert all(entry["by"] for entry in entries)
    assert len(json.loads(run("audit", "--by", "ada", "--json").stdout)) == 1


async def test_a_halt_on_an_attribute_covers_a_list_that_has_the_value():
    async with Host(":memory:") as host:
        await host.fleet.halt("Phished", by="ada", attrs={"roles": "admin"})
        assert (await host.check(KEY, "t", {}, attrs={"roles": ["dev", "admin"]})).code == "halted"
        assert await host.check(KEY, "t", {}, attrs={"roles": ["dev"]})


async def test_a_childs_halted_call_is_erased_with_its_parent():
    async with Host(":memory:") as host:
        await host.check("chat", "t", {}, principal="bob")
        await host.fleet.halt("Incident", by="ada")
        await host.check("chat/child", "search", {"q": "bob's address"}, parent="chat")
        assert (await host.erase(principal="bob")).decisions == 2
        assert await host.decisions.list() == []


async def test_an_erasure_takes_the_name_out_of_a_halt_that_was_lifted():
    async with Host(":memory:") as host:
        await host.fleet.halt("Abuse", by="ada", principal="zelda")
        await host.fleet.resume(by="ada")
        await host.erase("zelda")
        entries = await host.audit.list()
        assert len(entries) == 3 and "zelda" not in repr(entries)


async def test_an_erasure_by_several_attrs_leaves_others_halts_their_names():
    async with Host(":memory:") as host:
        for user in ({}, {"user": "bob"}, {"user": "carol"}):
            await host.fleet.halt("Why", by="ada", attrs={"tenant": "acme"} | user)
        await host.erase(attrs={"tenant": "acme", "user": "bob"})
        assert [halt.reason for halt in await host.fleet.halts()] == ["Why", "[erased]", "Why"]
        details = [entry.detail for entry in await host.audit.list() if entry.act == "halt"]
        assert [detail == "[erased]" for detail in details] == [False, True, False]


async def test_a_worker_that_falls_silent_is_not_called_stopped_and_reloads_later(tmp_path):
    (config := tmp_path / "plugward.toml").write_text(BUDGET.format(1))
    path, ahead = tmp_path / "plugward.db", [0]
    async with (
        Host(path, background=False, clock=lambda: time.time() + ahead[0]) as operator,
        Host.from_config(config) as worker,
    ):

        async def age_once_it_is_asked():
            await until(lambda: operator.statistics().commits)
            ahead[0] = 1000

        async with anyio.create_task_group() as group:
            group.start_soon(age_once_it_is_asked)
            [result] = await operator.fleet.reload(by="ada", timeout=0.3)
        assert result.status in ("no_answer", "reloaded")
        config.write_text(BUDGET.format(0))
        assert await operator.fleet.reload(by="ada") == []  # it is no longer listed
        await until(lambda: "at most 0" in str(worker.plugins))


async def test_the_answer_to_an_earlier_order_does_not_count_for_the_next(tmp_path):
    (config := tmp_path / "plugward.toml").write_text(BUDGET.format(1))
    worker = Host.from_config(config)
    async with Host(tmp_path / "plugward.db", background=False) as operator:
        config.write_text(BUDGET.format(20))
        await operator.fleet.reload(by="ada")
        async with worker:  # it finds its config stale, and answers that order as it starts
            assert "at most 20" in str(worker.plugins)
            config.write_text("[broken")
            [result] = await operator.fleet.reload(by="ada", timeout=0.01)
            assert result.status in ("no_answer", "failed")
