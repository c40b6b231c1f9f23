"""Where two features meet under a fault."""

import subprocess
import sys
from functools import partial

import anyio
import pytest

from plugward.host import (
    Host,
    Remember,
    Withheld,
)
from plugward.sdk import Ask, StoreError
from tests.crossings.support import (
    ASK,
    LESS,
    allow,
    only_asyncio,
    pay,
    rules,
    server,
    used,
)
from tests.support import KEY, budget, gather, policy
from tests.support.stores import Meddled, raising

pytestmark = pytest.mark.anyio

DOWN = StoreError("the disk is full")
IN_DOUBT = StoreError("the line went dead", code="commit_unknown")


async def test_an_operators_act_and_its_audit_entry_fail_together(store):
    meddled = Meddled(store)
    async with server(meddled, plugins=[rules(ASK)], background=False) as (host, client):
        held = await pay(host)
        halt = await host.fleet.halt("Stop", by="ada", tools="mail")
        meddled.before_commit = raising(DOWN)
        for path, body in {
            "/v1/halt": {"reason": "Stop"},
            "/v1/resume": {},
            f"/v1/approvals/{held.approval_id}/resolve": {"allow": True, "remember": {}},
        }.items():
            assert (await client.post(path, json=body)).status_code == 503
        meddled.before_commit = None
        assert (await host.fleet.halts(), await host.approvals.grants()) == ([halt], [])
        assert [entry.act for entry in await host.audit.list()] == ["halt"]
        assert (await pay(host)).outcome == "pending"


async def test_a_failed_commit_uses_neither_an_edit_nor_a_grant(store):
    meddled = Meddled(store)
    async with Host(meddled, plugins=[budget(9), rules(ASK)], background=False) as host:
        await allow(host, await pay(host, call_id="c1"), params=LESS, remember=Remember(calls=1))
        calls = partial(pay, host, call_id="c1"), partial(pay, host, LESS, call_id="c2")
        meddled.before_commit = raising(DOWN)
        assert not any(await gather(*calls))
        meddled.before_commit = None
        assert [(d.allowed, d.params) for d in await gather(*calls)] == [(True, LESS)] * 2
        assert await used(host) == 2


@pytest.mark.parametrize(("when", "error"), [("before_commit", DOWN), ("after_commit", IN_DOUBT)])
async def test_a_refund_whose_commit_fails_is_made_once_by_its_repeat(store, when, error):
    meddled, plugins = Meddled(store), [budget(9, refund_on=["error"]), "mask"]
    async with Host(meddled, plugins=plugins, background=False) as host:
        failed, _ = await pay(host), await pay(host)
        setattr(meddled, when, raising(error))
        assert isinstance(await host.report(failed, error="no bob@acme.org"), Withheld)
        setattr(meddled, when, None)
        assert await host.report(failed, error="no bob@acme.org") == "no [email]"
        assert await used(host) == 1


async def test_a_caller_that_leaves_while_its_edit_commits_is_refunded_and_not_in_doubt(store):
    meddled, plugins = Meddled(store), [budget(9, refund_on=["not_run"]), rules(ASK)]
    async with Host(meddled, plugins=plugins, background=False) as host:
        await allow(host, held := await pay(host, call_id="c1"), params=LESS)
        await host.flush()
        begun, release = meddled.hold_next_commit()
        async with anyio.create_task_group() as group:
            group.start_soon(partial(pay, host, call_id="c1"))
            await begun.wait()
            group.cancel_scope.cancel()
        release.set()
    async with Host(store, plugins=plugins) as host:
        assert (await host.approvals.get(held.approval_id)).outcome == "not_run"
        assert ((await pay(host, call_id="c1")).code, await used(host)) == ("approval_used", 0)


@pytest.mark.parametrize("act", ["halt", "revoke", "reset", "erase"])
async def test_a_grant_is_not_spent_by_a_check_that_an_operator_overtakes(store, act):
    judging, done = anyio.Event(), anyio.Event()

    async def slow(call, ctx):
        if call.call_id == "c2":
            judging.set()
            await done.wait()
        return Ask("A payment")

    async def overtake():
        await judging.wait()
        await {
            "halt": partial(other.fleet.halt, "Stop", by="ada"),
            "revoke": partial(other.approvals.revoke, held.approval_id, by="ada"),
            "reset": partial(other.sessions.reset, KEY),
            "erase": partial(other.erase, "ann"),
        }[act]()
        done.set()

    async with Host(store, plugins=[policy(slow)]) as host, Host(store) as other:
        await allow(host, held := await pay(host, call_id="c1"), remember=Remember())
        decision, _ = await gather(partial(pay, host, call_id="c2"), overtake)
        assert not decision


@pytest.mark.parametrize("modes", [("shadow", "enforce"), ("enforce", "shadow")])
async def test_a_refund_across_a_change_of_mode_frees_no_other_charge(store, modes):
    before, after = (budget(9, mode=mode, refund_on=["error"]) for mode in modes)
    async with Host(store, plugins=[before]) as host:
        running = await pay(host)
        await host.reload(plugins=[after])
        assert await pay(host)
        await host.report(running, error="declined")
        assert await used(host) == 1


DIES_IN_THE_TOOL = """
import os, signal, sys
from plugward.host import SyncHost

host = SyncHost.from_config(sys.argv[1], store=sys.argv[2], background=False)
die = lambda params: os.kill(os.getpid(), signal.SIGKILL)
host.call_tool("s", "pay", {"amount": 500}, call_id="c1", run=die)
"""


@only_asyncio
async def test_a_worker_that_dies_in_an_edited_call_leaves_it_charged_and_in_doubt(
    durable_store, tmp_path
):
    (config := tmp_path / "plugward.toml").write_text(
        'plugins.rules.settings.rules = [{ tools = "pay", action = "ask" }]\n'
        'plugins.budget.settings.limits = [{ param = "amount", total = 900, per = "all" }]\n'
    )
    async with Host.from_config(config, store=durable_store) as host:
        call = partial(host.check, "s", "pay", {"amount": 500}, call_id="c1")
        await allow(host, held := await call(), params={"amount": 200}, remember=Remember(same=[]))
        words = [sys.executable, "-c", DIES_IN_THE_TOOL, config, durable_store]
        assert subprocess.run(words, check=False).returncode == -9
        assert (await host.approvals.get(held.approval_id)).in_doubt
        assert ((await call()).code, await used(host)) == ("approval_used", 200)
