"""Channels with erasures and imports, and notices to a receiver that fails."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from plugward.host import Host, PluginConfig
from plugward.stores import MemoryStore
from tests.crossings.support import ASK, only_asyncio, pay, rules
from tests.plugins.channels.support import (
    TELEGRAM,
    TOKEN,
    FakeGateway,
    flat_row,
    legacy_row,
    open_host,
    records,
    registry_file,
    states,
)
from tests.support import Clock, policy

pytestmark = [pytest.mark.anyio, only_asyncio]


@pytest.fixture
def gateway():
    return FakeGateway()


@pytest.fixture
async def host(gateway):
    async with open_host(MemoryStore(), "http://127.0.0.1:1", gateway=gateway) as host:
        yield host


@pytest.fixture
def registry(host):
    return host.facade("channels")


async def erasure_fails(host):
    return bool((await host.erase("zelda")).failures)


@pytest.mark.parametrize("is_forgotten", [False, True])
async def test_an_erasure_fails_until_the_token_is_gone(host, registry, gateway, is_forgotten):
    await registry.add("zelda", "telegram", tokens=TELEGRAM)
    gateway.fail("delete")
    if is_forgotten:
        await registry.remove("zelda", "telegram", force=True)
        await registry.forget("zelda")
    assert [await erasure_fails(host) for _ in range(2)] == [True] * 2
    assert not (await host.erase("another")).failures
    gateway.before = None
    assert not await erasure_fails(host)
    assert (gateway.secrets, await records(host.store)) == ({}, {})


async def test_an_erasure_takes_the_token_of_an_unknown_channel(host, registry, gateway, tmp_path):
    gateway.secrets["zelda-telegram-bridge"], gateway.up = TOKEN, False
    await registry.import_(registry_file(tmp_path, zelda=legacy_row()))
    assert await erasure_fails(host)
    gateway.up = True
    assert not await erasure_fails(host)
    assert (gateway.secrets, await records(host.store)) == ({}, {})


@pytest.mark.parametrize(
    ("config", "state"),
    [
        ({"TELEGRAM_CHAT_ID": 11}, "disputed"),
        ({"TELEGRAM_ALLOWED_IDS": ["11"]}, "disputed"),
        ({"TELEGRAM_ALLOWED_IDS": "11\t22"}, "disputed"),
        ({"TELEGRAM_ALLOWED_IDS": " , "}, "active"),
    ],
)
async def test_an_import_opens_no_allowlist(host, registry, gateway, tmp_path, config, state):
    gateway.secrets["a-telegram-bridge"] = TOKEN
    await registry.import_(registry_file(tmp_path, a=flat_row(messagingChannelConfig=config)))
    assert (await states(registry, "a"))["telegram"] == state
    sent = await host.check("chat", "send_message", {"chat_id": 99, "text": "hi"}, principal="a")
    assert sent.allowed == (state == "active")


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.statuses = [], []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def webhook(receiver):
    hook = {"url": f"http://{receiver.address}", "secret": base64.b64encode(bytes(32)).decode()}
    return PluginConfig("notify", settings={"webhooks": {"ops": hook}})


async def test_the_notice_of_a_fault_is_sent_again_after_a_redirect(receiver):
    clock, receiver.statuses = Clock(), [302]
    plugins = [webhook(receiver), policy(lambda *_: 1 / 0)]
    async with Host(":memory:", plugins=plugins, clock=clock, background=False) as host:
        await pay(host)
        for _ in range(3):
            await host.jobs.run_due()
            clock.advance(60)
    assert [notice["type"] for notice in receiver.got] == ["guard.faulted"] * 2


@pytest.mark.filterwarnings("ignore:.imghdr. is deprecated")
async def test_a_chat_that_wants_only_answers_reads_that_a_call_was_refused(receiver):
    chat = {"url": f"json://{receiver.address}", "events": ["approval.resolved"]}
    quiet = chat | {"events": ["guard.faulted"]}
    plugins = [PluginConfig("notify", settings={"apprise": {"a": chat, "b": quiet}}), rules(ASK)]
    async with Host(":memory:", plugins=plugins, background=False) as host:
        await host.approvals.resolve((await pay(host)).approval_id, allow=False, by="ada")
        await host.jobs.run_due()
    assert [notice["title"] for notice in receiver.got] == ["A call was refused"]
