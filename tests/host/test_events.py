"""What plugins hear from the host."""

import sys
from functools import partial

import anyio
import pytest

from plugward.host import Host, LoadError
from plugward.sdk import Ask, UsageError, events
from plugward.sdk.events import Event, HostStarted, HostStopping, MessageAppended, SessionCreated
from tests.support import KEY, gather, policy
from tests.support.probe import faults, probe, probing

pytestmark = pytest.mark.anyio


def listener(handler, event=Event, id="listener", **config):
    return probe(lambda api: api.on(event)(handler), id, **config)


async def test_every_event_arrives_once_and_in_order(store):
    heard = []
    plugins = [listener(heard.append, grants=["transcripts"]), policy(lambda *_: Ask("Sure?"))]
    async with Host(store, plugins=plugins) as host:
        assert heard == [HostStarted()]
        message = await host.sessions.append_message(KEY, role="user", content="Hello")
        await host.sessions.upsert(KEY)
        for _ in range(2):
            approval = (await host.check(KEY, "pay", {})).approval_id
        await host.approvals.resolve(approval, allow=False, by="ann")
        await host.sessions.reset(KEY)
        renewed = (await host.sessions.get(KEY)).session_id
        await host.sessions.delete(KEY)

    assert heard == [
        HostStarted(),
        SessionCreated(KEY, message.session_id),
        MessageAppended(KEY, message),
        events.ApprovalRequested(approval, KEY, "pay"),
        events.ApprovalResolved(approval, KEY, "pay", False, "ann"),
        events.SessionReset(KEY, renewed, message.session_id),
        events.SessionDeleted(KEY, renewed),
        HostStopping(),
    ]


async def test_only_the_host_that_committed_a_change_tells_of_it(store):
    heard = []
    plugins = [listener(heard.append, SessionCreated)]
    async with Host(store, plugins=plugins) as one, Host(store, plugins=plugins) as two:
        await gather(*[partial(host.check, KEY, "pay", {}) for host in (one, two)] * 5)
        with pytest.raises(UsageError):
            await one.sessions.upsert("never committed", parent="nobody")
    assert [event.session_key for event in heard] == [KEY]


async def test_handlers_use_state_from_the_first_event_to_the_last(store):
    def declare(api):
        log = api.keyed_state("log", list[str])

        @api.on(Event)
        async def note(event):
            await log.update("log", lambda old: [*(old or ()), type(event).__name__])

        return {"log": log}

    async with probing(store, declare) as p:
        await p.host.sessions.upsert(KEY)
    async with probing(store, declare) as p:
        expected = ["HostStarted", "SessionCreated", "HostStopping", "HostStarted"]
        assert await p.log.get("log") == expected


async def test_plugins_start_after_what_they_require_and_stop_before_it():
    order = []

    async def note(id, pause, event):
        await anyio.sleep(pause if isinstance(event, HostStarted) else 0.02 - pause)
        order.append(id)

    plugins = [
        listener(partial(note, "app", 0), id="app", requires="base"),
        listener(partial(note, "base", 0.02), id="base"),
    ]
    async with Host(":memory:", plugins=plugins):
        pass
    assert order == ["base", "app", "app", "base"]


async def hang(event):
    await anyio.sleep_forever()


@pytest.mark.parametrize(
    ("fail", "code"),
    [(lambda event: 1 / 0, "plugin_error"), (sys.exit, "plugin_error"), (hang, "plugin_timeout")],
)
async def test_a_failing_handler_costs_only_that_one_delivery(fail, code):
    own, other = [], []

    def declare(api):
        api.on(SessionCreated)(fail)
        api.on(SessionCreated)(own.append)

    plugins = [probe(declare), listener(other.append, SessionCreated)]
    async with Host(":memory:", plugins=plugins, policy_timeout=0.1) as host:
        assert await host.check("a", "pay", {})
        assert await host.check("b", "pay", {})
        await host.flush()
        assert ("probe", code) in faults(host)
    assert [event.session_key for event in own + other] == ["a", "b", "a", "b"]


async def test_a_slow_handler_holds_up_neither_the_host_nor_another_plugin():
    other_heard = anyio.Event()
    plugins = [
        listener(lambda event: other_heard.wait(), SessionCreated, "slow"),
        listener(lambda event: other_heard.set(), events.SessionDeleted),
    ]
    async with Host(":memory:", plugins=plugins, policy_timeout=60) as host:
        await host.sessions.upsert(KEY)
        await host.sessions.delete(KEY)
        await host.flush()
        assert faults(host) == []


async def test_nobody_can_change_a_message_for_the_others():
    texts = []

    def scribble(event):
        texts.append(event.message.text)
        event.message.content[0]["text"] = "changed by a plugin"

    gate = anyio.Event()

    def declare(api):
        api.on(SessionCreated)(lambda event: gate.wait())
        api.on(MessageAppended)(scribble)

    plugins = [probe(declare, id, grants=["transcripts"]) for id in "ab"]
    async with Host(":memory:", plugins=plugins) as host:
        blocks = [{"type": "text", "text": "Hello"}]
        message = await host.sessions.append_message(KEY, role="user", content=blocks)
        await host.sessions.upsert(KEY)
        message.content[0]["text"] = "changed by the embedder"
        gate.set()
    assert texts == ["Hello", "Hello"]


async def test_a_backlog_is_bounded_and_its_loss_is_reported(monkeypatch):
    monkeypatch.setattr("plugward.host._plugins.events.MAX_BACKLOG", 5)
    heard, gate = [], anyio.Event()

    async def slow(event):
        await gate.wait()
        heard.append(event.session_key)

    async with Host(
        ":memory:", plugins=[listener(slow, SessionCreated)], policy_timeout=60
    ) as host:
        for number in range(20):
            await host.sessions.upsert(str(number))
        gate.set()
        await host.flush()
        await host.sessions.upsert("later")
        assert faults(host) == [("listener", "events_dropped")]
    assert heard == [*"012345", "later"]


async def test_a_backlog_does_not_keep_the_host_from_stopping_or_the_plugin_from_hearing_so():
    heard = []

    def declare(api):
        api.on(SessionCreated)(hang)
        api.on(HostStopping)(heard.append)

    async with probing(":memory:", declare, policy_timeout=0.05) as p:
        await gather(*(partial(p.host.sessions.upsert, str(number)) for number in range(1500)))
    assert heard == [HostStopping()]
    assert ("probe", "events_dropped") in faults(p.host)


async def test_resetting_one_session_stops_nothing_for_the_rest():
    heard, lives = [], []

    def declare(api):
        api.on(Event)(lambda event: heard.append(type(event).__name__))

        @api.service("watch")
        async def watch():
            lives.append("started")
            try:
                await anyio.sleep_forever()
            finally:
                lives.append("stopped")

        return {"n": api.session_extension("n", int, description="A count")}

    async with probing(":memory:", declare) as p:
        for key in "ab":
            await p.host.sessions.upsert(key)
            await p.n.set(key, 1)
        await p.host.sessions.reset("a")
        await p.host.cleanup("reset", session_key="a")
        await p.host.sessions.upsert("c")
        await p.host.flush()

        assert (await p.n.get("a"), await p.n.get("b"), lives) == (None, 1, ["started"])
        assert heard[3:] == ["SessionReset", "SessionCreated"]


@pytest.mark.parametrize(
    ("event", "handler", "why"),
    [("session_start", print, "plugward.sdk.events"), (HostStarted, lambda: None, "must take")],
)
async def test_a_bad_subscription_fails_at_load(event, handler, why):
    with pytest.raises(LoadError, match=why):
        await Host(":memory:", plugins=[listener(handler, event)]).__aenter__()
