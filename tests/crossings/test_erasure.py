"""An erasure, with all else that names its subject and with work in flight."""

from datetime import timedelta
from functools import partial

import anyio
import pytest

from plugward.host import Host, Remember
from plugward.sdk import events
from tests.crossings.support import ASK, allow, pay, rules
from tests.host.test_erasure import everything, mentions
from tests.support import Clock, budget, gather, trusted
from tests.support.probe import probing

pytestmark = pytest.mark.anyio


async def test_an_erasure_takes_edits_grants_pauses_memos_and_durable_events(store):
    @trusted("ears")
    def ears(api):
        @api.on(events.Event, durable=True)
        async def hear(event): ...

    plugins = [budget(concurrent=5, per="principal"), rules(ASK), ears]
    async with Host(store, plugins=plugins, background=False) as host:
        call = partial(pay, host, {"to": "zelda"}, "zelda-chat", principal="zelda")
        edit = {"to": "zelda-savings"}
        await allow(host, await call(call_id="c1"), params=edit)
        await host.running(await call(call_id="c1")).paused()
        await allow(host, await call(call_id="c2"), params=edit, remember=Remember())
        assert (await host.erase("zelda")).failures == []
        assert mentions(await everything(host), "zelda") == []


async def test_an_erasure_takes_an_edit_that_expired_and_was_not_tidied_away():
    clock = Clock()
    async with Host(":memory:", plugins=[rules(ASK)], clock=clock, background=False) as host:
        for call_id in ("c1", "c2"):  # with the second, the session loses track of the first
            held = await pay(host, principal="zelda", call_id=call_id)
            await allow(host, held, params={"to": "zelda-savings"})
            clock.advance(1000)
        assert (await host.erase("zelda")).failures == []
        assert mentions(await everything(host), "zelda") == []


def mailer(begun, may_end, then):
    @trusted("mailer")
    def register(api):
        last = api.keyed_state("last", str, keyed_by="principal")

        @api.job("remind")
        async def remind(who: str):
            if then == "replaces itself":
                await remind.enqueue(who, at=api.now() + timedelta(days=7), key=who)
            elif then == "is cancelled":
                await remind.cancel(who)
            begun.set()
            await may_end.wait()
            assert then != "fails", who
            if then == "queues a job":
                await remind.enqueue(who, at=api.now() + timedelta(days=7))
            else:
                await last.set(who, "reminded")

        @api.after_tool_call("queue")
        def queue(call, outcome, ctx):
            return remind.later(call.principal, key=call.principal)

    return register


@pytest.mark.parametrize(
    "then", ["queues a job", "writes a key", "fails", "replaces itself", "is cancelled"]
)
@pytest.mark.parametrize("outlasts_it", [False, True])
async def test_a_job_that_is_running_brings_nothing_back(store, then, outlasts_it):
    begun, may_end = anyio.Event(), anyio.Event()

    async def erase():
        async def end_the_job_at_the_second_look(prefix, **page):
            looks.append((prefix, page.get("after")))
            if looks.count(("job/", "")) == 2 and not outlasts_it:
                may_end.set()
            return await scan(prefix, **page)

        await begun.wait()
        looks, scan, host.store.scan = [], host.store.scan, end_the_job_at_the_second_look
        result = await host.erase("zelda")
        may_end.set()
        return result

    options = {"background": False, "check_timeout": 1 if outlasts_it else 30}
    async with Host(store, plugins=[mailer(begun, may_end, then)], **options) as host:
        await host.call_tool("chat", "order", {}, principal="zelda", run=lambda params: "ok")
        _, result = await gather(host.jobs.run_due, erase)
        if outlasts_it:
            [failure] = result.failures
            assert "is still running" in failure.error
            result = await host.erase("zelda")
        assert (result.failures, await host.jobs.queues()) == ([], {})
        assert mentions(await everything(host), "zelda") == []


async def test_a_report_in_the_middle_of_an_erasure_brings_nothing_back(store):
    asked, reported = anyio.Event(), anyio.Event()

    @trusted("slow")
    def slow(api):
        @api.on_erase
        async def erase(subject):
            asked.set()
            await reported.wait()

    @trusted("notes")
    def notes(api):
        last = api.keyed_state("last", str, keyed_by="principal")

        @api.after_tool_call("note")
        def note(call, outcome, ctx):
            return last.at(call.principal).becomes(call.params["query"])

    async with Host(store, plugins=[notes, slow]) as host:
        running = await host.check("chat", "search", {"query": "my address"}, principal="zelda")

        async def report():
            await asked.wait()
            await host.report(running, result="found")
            reported.set()

        result, _ = await gather(lambda: host.erase("zelda"), report)
        assert result.failures == []
        assert mentions(await everything(host), "zelda") == []


@pytest.mark.parametrize("subject", [{"principal": "zelda"}, {"attrs": {"tenant": "acme"}}])
async def test_a_session_whose_calls_were_all_halted_is_erased_with_its_caller(store, subject):
    async with Host(store) as host:
        await host.fleet.halt("Closing the account", by="ada", **subject)
        await host.sessions.append_message("chat", role="user", content="I live at 1 Elm Street")
        halted = await host.check("chat", "search", {}, principal="zelda", attrs={"tenant": "acme"})
        assert halted.code == "halted"
        result = await host.erase(**subject)
        assert (result.decisions, result.failures) == (1, [])
        assert (result.sessions, result.messages) == (1, 1)
        assert await host.sessions.get("chat") is None


def reminders(api):
    @api.job("remind")
    async def remind(address: str): ...

    return {"remind": remind}


async def test_a_job_is_erased_after_its_session_was_deleted_and_the_log_pruned(store):
    clock = Clock()
    async with probing(store, reminders, clock=clock, background=False) as p:
        await p.host.check("chat", "subscribe", {}, principal="zelda")
        next_year = clock.now + timedelta(days=365)
        await p.remind.enqueue("zelda@example.com", at=next_year, session_key="chat")
        await p.host.sessions.delete("chat")
        clock.advance(100 * 86_400)
        assert await p.host.decisions.prune(clock.now - timedelta(days=90)) == 1
        result = await p.host.erase("zelda")
        assert (result.failures, result.unasked) == ([], [])
        assert mentions(await everything(p.host), "zelda") == []
