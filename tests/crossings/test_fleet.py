"""Halts, reloads, operators and the audit, mostly over HTTP."""

from datetime import timedelta
from functools import partial

import anyio
import pytest

from plugward.host import Host, PluginConfig, Remember
from plugward.sdk import events
from tests.crossings.support import (
    ASK,
    LESS,
    PAY,
    allow,
    bearer,
    calls_left,
    pay,
    rules,
    server,
    used,
)
from tests.host.test_erasure import everything, mentions
from tests.server.support import AGENT, check, client_for, failure
from tests.support import Clock, budget, gather, policy, trusted

pytestmark = pytest.mark.anyio


async def test_a_halt_keeps_an_edit_a_grant_and_a_pause_and_lets_reports_in(store):
    async with server(store, plugins=[budget(concurrent=9), rules(ASK)]) as (host, client):
        await allow(host, await pay(host, call_id="c1"), params=LESS, remember=Remember(calls=3))
        running = await pay(host, LESS, call_id="c2")
        await host.running(paused := await pay(host, LESS, call_id="c3")).paused()
        calls = [partial(pay, host, p, call_id=id) for p, id in ((PAY, "c1"), (LESS, "c3"))]

        await client.post("/v1/halt", json={"reason": "Stop"})
        assert {d.code for d in await gather(*calls, partial(pay, host, LESS))} == {"halted"}
        await host.report(running, result="paid")
        assert (await used(host), await calls_left(host)) == (1, [1])

        await client.post("/v1/resume", json={})
        edited, resumed = await gather(*calls)
        assert (edited.allowed, edited.params, resumed.id) == (True, LESS, paused.id)


async def test_a_check_that_waits_is_stopped_by_a_halt_on_another_server(store):
    @trusted("bell")
    def bell(api):
        @api.on(events.ApprovalRequested)
        async def ring(event):
            asked.set()

    async def halt_and_allow():
        await asked.wait()
        await other.post("/v1/halt", json={"reason": "Stop", "tools": ["PAY"]})
        [held] = await host.approvals.pending()
        await other.post(f"/v1/approvals/{held.id}/resolve", json={"allow": True})

    asked, plugins = anyio.Event(), [rules(ASK), bell]
    async with server(store, plugins=plugins) as (host, client), server(store) as (_, other):
        call = partial(check, client, "pay", PAY, call_id="c1")
        answer, _ = await gather(partial(call, wait=60), halt_and_allow)
        assert (answer["code"], answer["receipt"]) == ("halted", None)
        await other.post("/v1/resume", json={})
        assert (await call())["outcome"] == "allow"


@pytest.mark.parametrize("beside", ["nothing", "an async policy", "a shadow"])
async def test_a_halt_and_a_resume_reach_a_host_that_remembers_its_last_commit(store, beside):
    async def slow(call, ctx): ...

    others = {
        "nothing": [],
        "an async policy": [policy(slow)],
        "a shadow": [PluginConfig(policy(slow).plugin, trusted=True, mode="shadow")],
    }
    plugins = [budget(99, when="params.amount > 300"), *others[beside]]
    async with Host(store, plugins=plugins) as host, Host(store) as other:
        for params in (PAY, LESS):  # one that writes, and one that does not
            assert all(await gather(*[partial(pay, host)] * 8))
            await other.fleet.halt("Stop", by="ada")
            assert {d.code for d in await gather(*[partial(pay, host, params)] * 8)} == {"halted"}
            await other.fleet.resume(by="ada")
        assert await used(host) == 16


async def test_only_an_admin_steers_the_fleet_and_the_audit_has_the_verified_name(store):
    async with server(store) as (host, client), server(store) as (other, _):
        ada = bearer(await other.operators.add("ada", admin=True))
        bob = bearer(await other.operators.add("bob"))
        acts = {"halt": {"reason": "Stop"}, "resume": {}, "reload/all": {"timeout": 0.01}}
        for path, body in acts.items():
            post = partial(client.post, f"/v1/{path}")
            for headers, more in ((AGENT, {}), (bob, {}), (ada, {"by": "bob"})):
                assert failure(await post(json=body | more, headers=headers)) == (403, "forbidden")
            assert (await post(json=body, headers=ada)).status_code == 200
        assert failure(await client.get("/v1/audit", headers=AGENT)) == (403, "forbidden")
        entries = (await client.get("/v1/audit", headers=bob)).json()["items"]
        assert [(e["act"], e["by"]) for e in entries] == [
            (act, "ada") for act in ("reload", "resume", "halt")
        ]
        await other.operators.remove("ada")
        assert (await client.post("/v1/halt", json=acts["halt"], headers=ada)).status_code == 401
        assert await host.fleet.halts() == []


async def test_a_quorum_on_two_servers_agrees_to_one_edit_and_each_vote_is_audited(store):
    plugins = [rules(ASK | {"approvers": ["role:manager"], "quorum": 2, "not_requester": True})]
    async with server(store, plugins=plugins) as (host, one), server(store) as (_, two):
        names = "ann", "ada", "bob"
        tokens = {name: await host.operators.add(name, roles=["manager"]) for name in names}
        path = f"/v1/approvals/{(await pay(host)).approval_id}/resolve"
        for client, name, more, status in [
            (one, "ann", {"params": LESS}, 403),
            (one, "bob", {}, 200),
            (two, "ada", {"params": LESS}, 200),
            (one, "ada", {"revision": 1}, 409),
            (one, "bob", {}, 409),
        ]:
            vote = await client.post(
                path, json={"allow": True, **more}, headers=bearer(tokens[name])
            )
            assert (vote.status_code, (await pay(host)).outcome) == (status, "pending"), name
        await two.post(path, json={"allow": True, "revision": 1}, headers=bearer(tokens["bob"]))
        assert (await pay(host)).params == LESS
        assert sorted(entry.by for entry in await host.audit.list()) == ["ada", "bob", "bob"]


async def test_a_halt_outlasts_a_prune_and_an_erasure_which_hides_its_subject(store):
    clock = Clock()
    async with server(store, clock=clock, background=False) as (host, client):
        await client.post("/v1/halt", json={"reason": "zelda has left", "principal": "zelda"})
        await host.erase("zelda")
        for path in ("/v1/halts", "/v1/audit"):
            assert "zelda" not in (await client.get(path)).text
        clock.advance(86_400)
        await host.decisions.prune(clock.now - timedelta(hours=1))
        assert (await check(client, "pay", principal="zelda"))["code"] == "halted"


CONFIG = '[plugins.rules.settings]\nrules = [{{ tools = "pay", action = "{}" }}]\n'


async def test_a_worker_that_is_starting_during_a_reload_ends_up_with_the_new_config(
    durable_store, tmp_path
):
    (file := tmp_path / "plugward.toml").write_text(CONFIG.format("allow"))
    async with Host.from_config(file, store=durable_store) as running:
        starting = Host.from_config(file, store=durable_store)  # as at import time, before a fork
        file.write_text(CONFIG.format("deny"))
        assert [each.status for each in await running.fleet.reload(by="ada")] == ["reloaded"]
        async with starting:
            assert not await starting.check("s", "pay", {})


@pytest.mark.parametrize("named", [{"org.roles": "admin"}, {"org": {"roles": "admin"}}])
async def test_a_halt_covers_an_item_of_a_list_at_any_depth(named):
    async with Host(":memory:") as host:
        await host.fleet.halt("A key has leaked", by="ada", attrs=named)
        for roles in ("admin", ["admin", "dev"]):
            decision = await host.check("s", "pay", {}, attrs={"org": {"roles": roles}})
            assert decision.code == "halted", roles


ATTRS = {"api_key": "the-leaked-key-1234"}


async def test_a_halt_on_a_secret_attribute_holds_and_does_not_show_it():
    async with Host(":memory:") as host, client_for(host) as client:
        assert await host.check("s", "pay", {}, attrs=ATTRS)
        assert mentions(await everything(host), ATTRS["api_key"]) == []
        await client.post("/v1/halt", json={"reason": "A key has leaked", "attrs": ATTRS})
        assert (await host.check("s", "pay", {}, attrs=ATTRS)).code == "halted"
        shown = [(await client.get(path)).text for path in ("/v1/halts", "/v1/audit")]
        assert [ATTRS["api_key"] in text for text in shown] == [False, False]
