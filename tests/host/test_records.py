"""Explained: what a decision's record holds, and how records are read and pruned."""

import logging
from datetime import datetime, timedelta
from functools import partial

import anyio
import pytest

from plugward.host import Host, PluginConfig, RecordOptions
from plugward.sdk import Allow, Ask, Deny, Rewrite, StoreError, UsageError, plugin
from plugward.stores import Batch
from tests.support import KEY, Clock, budget, gather, policy
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio


@plugin("till", version="2.1")
def till(api):
    total = api.session_extension("total", int, description="Total", default=0)
    payees = api.keyed_state("payees", bool)
    api.before_tool_call("round")(lambda call, ctx: Rewrite({"amount": 3}))
    api.trusted_tool_policy("count", description="Count")(
        lambda call, ctx: Ask("Pay?", total.becomes(3), payees.at("bob").becomes(True))
    )
    api.after_tool_call("undo")(lambda call, outcome, ctx: total.becomes(0))


def by_tool(call, ctx):
    if call.tool == "crash":
        raise KeyError("an inner detail")
    return {"rm": Deny("never"), "pay": Ask("May I?")}.get(call.tool, Allow())


async def tools(host, **filters):
    """Both ways of reading must agree."""
    newest_first = await host.decisions.list(**filters)
    assert [record async for record in host.decisions.stream(**filters)] == newest_first[::-1]
    return [record.tool for record in reversed(newest_first)]


async def test_a_record_tells_the_whole_story_in_another_host(store):
    clock = Clock()
    async with Host(store, plugins=[till], trust=["till"], clock=clock) as host:
        await host.sessions.upsert("root")
        call = KEY, "pay", {"amount": 2.9}
        check = partial(host.check, *call, call_id="c1", principal="bob", parent="root")
        held = await check()
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        decision, fingerprint = await check(), host.fingerprint
        assert (await host.decisions.get(decision.id)).report is None
        clock.advance(5)
        await host.report(decision, result="private", error=ValueError("declined"))

    async with Host(store) as host:
        record = await host.decisions.get(decision.id)
        assert await host.decisions.get("nope") is None
    assert (record.original_params, record.params) == ({"amount": 2.9}, {"amount": 3})
    assert (record.call_id, record.principal, record.parent) == ("c1", "bob", "root")
    assert (record.approval_id, record.approver) == (held.approval_id, "ada")
    assert (record.fingerprint, record.session_id) == (fingerprint, decision.session_id)
    assert [(s.kind, s.id, s.plugin_version, s.verdict) for s in record.steps] == [
        ("hook", "round", "2.1", "rewrite"),
        ("policy", "count", "2.1", "ask"),
    ]
    assert record.steps[1].micros > 0
    effects = [(change.namespace, change.key, change.value) for change in record.steps[1].effects]
    assert effects == [("total", None, 3), ("payees", "bob", True)]
    report = record.report
    assert (report.status, report.error) == ("error", "ValueError: declined")
    assert (report.at - record.at, report.steps[0].effects[0].value) == (timedelta(seconds=5), 0)
    assert "private" not in repr(record)


async def test_a_fault_is_told_apart_and_its_traceback_never_reaches_the_model(store, caplog):
    async with Host(store, plugins=[policy(by_tool)]) as host:
        crashed, denied = await host.check(KEY, "crash", {}), await host.check(KEY, "rm", {})
        deliberate, fault = await host.decisions.list()
    assert (denied.code, deliberate.fault, deliberate.steps[0].traceback) == ("denied", False, None)
    assert (fault.code, fault.fault, fault.plugin_id) == ("plugin_error", True, "guard")
    assert "inner detail" not in str(crashed.to_json())
    [logged] = [entry for entry in caplog.records if entry.levelno == logging.ERROR]
    for text in (fault.steps[0].traceback, logged.getMessage()):
        assert "in by_tool" in text
        assert "KeyError: 'an inner detail'" in text


async def test_filters(store):
    clock = Clock()
    start, plugins = clock.now, [policy(by_tool), budget(0, tools="Read_b", mode="shadow")]
    async with Host(store, plugins=plugins, clock=clock) as host:
        everything = ["read_a", "rm", "pay", "crash", "Read_b"]
        for number, tool in enumerate(everything):
            await host.check(f"s{number % 2}", tool, {}, principal="ada" if number < 2 else None)
            clock.advance(60)
        minute = [start + timedelta(minutes=n) for n in range(5)]
        for filters, expected in [
            ({"tool": None}, everything),
            ({"session_key": "s1"}, ["rm", "crash"]),
            ({"tool": "READ_*"}, ["read_a", "Read_b"]),
            ({"outcome": "deny", "fault": False}, ["rm"]),
            ({"fault": True}, ["crash"]),
            ({"plugin_id": "guard"}, ["rm", "pay", "crash"]),
            ({"plugin_id": "budget"}, ["Read_b"]),
            ({"principal": "ada"}, ["read_a", "rm"]),
            ({"code": "approval_required"}, ["pay"]),
            ({"since": minute[1], "until": minute[3]}, ["rm", "pay"]),
        ]:
            assert await tools(host, **filters) == expected, filters
        for bad in [{"outcome": "denied"}, {"since": datetime(2030, 1, 1)}, {"limit": 0}]:  # noqa: DTZ001
            with pytest.raises(UsageError):
                await host.decisions.list(**bad)


async def test_paging_misses_and_repeats_nothing(store):
    async with Host(store) as host:
        for n in range(300):
            await host.report(await host.check(KEY, "rare" if n % 100 == 0 else "common", {"n": n}))
        found, before = [], None
        while page := await host.decisions.list(limit=130, before=before):
            found, before = found + page, page[-1].position
        assert [record.params["n"] for record in found] == list(range(299, -1, -1))
        assert {record.report.status for record in found} == {"ok"}
        rest = host.decisions.stream(after=found[-1].position, tool="rare")
        assert [record.params["n"] async for record in rest] == [100, 200]


async def test_follow_sees_what_another_host_decides(store):
    async with Host(store) as reader, Host(store) as writer:
        await writer.check(KEY, "first", {})
        following = reader.decisions.stream(follow=True, session_key=KEY)
        assert (await anext(following)).tool == "first"

        async def decide():
            await writer.check("other", "unwanted", {})
            await writer.check(KEY, "second", {})

        record, _ = await gather(partial(anext, following), decide)
        assert record.tool == "second"


async def test_a_damaged_record_is_reported():
    async with Host(":memory:") as host:
        await host.store.commit(Batch(revision=1, log=[("bad", b"{")]))
        with pytest.raises(StoreError, match="decision bad") as caught:
            await host.decisions.list()
    assert caught.value.code == "store_damaged"


async def test_large_params_are_cut_in_the_record_but_not_for_the_approver():
    shapes = [
        {"text": "é" * 100_000, "to": "ada"},
        {"items": list(range(50_000))},
        {f"key {n}": n for n in range(5000)},
        {"rows": [["x" * 900] * 30] * 30},
    ]
    async with Host(":memory:", plugins=[policy(by_tool)]) as host:
        for params in shapes:
            decision = await host.check(KEY, "pay", params)
            assert (await host.approvals.get(decision.approval_id)).params == params
            closed = await host.approvals.resolve(decision.approval_id, allow=True, by="ada")
            assert (await host.check(KEY, "pay", params)).params == params
            record = await host.decisions.get(decision.id)
            assert (record.cut, record.redacted, closed.params) == (True, False, record.params)
            assert "[cut]" in str(record.params)
        assert max(len(entry.body) for entry in await host.store.read_log(limit=99)) < 9000
        first = (await host.decisions.list())[-1]
        assert first.params == {"text": "é" * 1024 + "[cut]", "to": "ada"}

        small = await host.check(KEY, "read", {"text": "x" * 8000})
        assert (await host.decisions.get(small.id)).params == small.params


async def test_prune_works_in_small_batches_and_leaves_state_alone(store):
    clock, trims, meddled = Clock(), [], Meddled(store)
    commit = meddled.commit

    async def watch(batch):
        trims.extend([batch.trim_log] if batch.trim_log else [])
        await commit(batch)

    meddled.commit = watch
    async with Host(meddled, plugins=[budget(1, tools="pay")], clock=clock) as host:
        await host.report(await host.check(KEY, "pay", {}))
        for _ in range(600):
            await host.check(KEY, "old", {})
        clock.advance(60)
        await host.check(KEY, "new", {})
        assert await host.decisions.prune(clock.now) == 601
        assert await host.decisions.prune(clock.now) == 0
        assert (await tools(host), len(trims)) == (["new"], 3)
        assert not await host.check(KEY, "pay", {})


async def test_retention_prunes_in_the_background():
    clock = Clock()
    plugins = [PluginConfig("rules", settings={"default": "ask"})]
    options = RecordOptions(retention_days=1)
    async with Host(":memory:", plugins=plugins, clock=clock, records=options) as host:
        old = await host.check("one", "old", {})
        clock.advance(86_000)
        await host.check("two", "recent", {})
        clock.advance(401)
        while await host.approvals.get(old.approval_id):  # noqa: ASYNC110 - nothing signals it
            await anyio.sleep(0.05)
        assert await tools(host) == ["recent"]
