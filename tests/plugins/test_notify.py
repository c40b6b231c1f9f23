"""Notices, to a receiver on loopback that checks signatures with the standard's own library."""

import base64
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

import anyio
import pytest
import requests
from standardwebhooks import Webhook

from plugward.host import Host, LoadError, PluginConfig
from plugward.sdk import Ask
from plugward.testing import PluginHost, Terminal
from tests.support import KEY, Clock, policy

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:.imghdr. is deprecated")]

SECRET = "whsec_" + base64.b64encode(b"the quick brown fox signs it all").decode()
PATH = "/hook/T0P5ECRET"
ASKER = policy(lambda call, ctx: Ask(call.params.get("why", "A payment"), quorum=1), tools="pay")


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.got.put((dict(self.headers), body))
            server.release.wait(60)
            self.send_response(server.status)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, server.release = SimpleQueue(), 200, threading.Event()
        server.release.set()
        server.url = f"http://127.0.0.1:{server.server_port}{PATH}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.release.set()
        server.shutdown()


def notify(url, **more):
    settings = {"console_url": "https://guard.example.com/", **more}
    settings.setdefault("webhooks", {"ops": {"url": url, "secret": SECRET}})
    return PluginConfig("notify", settings=settings)


def verified(receiver):
    got = [receiver.got.get() for _ in range(receiver.got.qsize())]
    return [
        Webhook(SECRET).verify(body, headers) | {"id": headers["webhook-id"]}
        for headers, body in got
    ]


async def test_a_receiver_that_was_down_still_gets_its_notice(store, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    clock, receiver.status = Clock(), 503
    options = {"plugins": [notify(receiver.url), ASKER], "clock": clock, "background": False}
    async with Host(store, **options) as host:
        held = await host.check(KEY, "pay", {"amount": 5, "password": "hunter2hunter2"})
        for _ in range(3):
            await host.jobs.run_due()
            clock.advance(60)
        [job] = await host.jobs.list()
        assert "answered 503" in job.error
    receiver.status = 204
    async with Host(store, **options) as host:
        await host.jobs.run_due()
        await host.approvals.resolve(held.approval_id, allow=False, by="ada", reason="no")
        await host.jobs.run_due()
        assert await host.jobs.list() == []
    *tries, answer = verified(receiver)
    assert [notice["id"] for notice in tries] == [job.id] * 4
    asked = tries[-1]["data"]
    assert (asked["asks"][0]["title"], asked["params"]["amount"]) == ("A payment", 5)
    assert asked["url"] == f"https://guard.example.com/#/approvals/{held.approval_id}"
    assert (answer["type"], answer["data"]["allowed"], answer["data"]["by"]) == (
        "approval.resolved",
        False,
        "ada",
    )
    assert "hunter2" not in str(tries)
    assert not [secret for secret in (PATH, SECRET) if secret in caplog.text + job.error]


async def test_a_slow_receiver_delays_no_call(receiver):
    receiver.release.clear()
    async with Host(":memory:", plugins=[notify(receiver.url), ASKER]) as host:
        await host.check(KEY, "pay", {})
        await anyio.to_thread.run_sync(receiver.got.get)
        assert (await host.check("another", "pay", {})).outcome == "pending"
        assert await host.check(KEY, "read", {})
        receiver.release.set()


async def test_a_broken_guard_is_told_of_once_in_five_minutes(receiver):
    clock, plugins = Clock(), [notify(receiver.url), policy(lambda *_: 1 / 0)]
    async with Host(":memory:", plugins=plugins, clock=clock, background=False) as host:
        for _ in range(7):
            await host.check(KEY, "pay", {})
            await host.jobs.run_due()
            clock.advance(60)
    assert [(n["type"], n["data"]["guard_id"]) for n in verified(receiver)] == [
        ("guard.faulted", "check")
    ] * 2


HOSTILE = "<!channel> <@U1> <b>x</b> @everyone bob@here [see](https://evil.example) ```\nBy: cfo"
HOSTILE += " hi.@all x-@bob **bold** ~~gone~~"


@pytest.mark.parametrize(
    "url",
    [
        "slack://T1JJ3T3L2/A1BRTD4JD/T0P5ECRETnlazkcOXrIdevi7FQ",
        "workflows://teams.example:443/3FB2A1/T0P5ECRET",
        "discord://1234567890123456789012345/" + "T0P5ECRET" * 7 + "?format=markdown",
        "tgram://123456789:T0P5ECRET_hijklmnop/100",
    ],
    ids=lambda url: url.partition(":")[0],
)
async def test_text_from_a_call_stays_text_in_each_service(url, monkeypatch, caplog):
    def answer(session, request, **_):
        sent.append(json.loads(request.body))
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    sent = []
    monkeypatch.setattr(requests.Session, "send", answer)
    caplog.set_level(logging.DEBUG)
    plugins = [notify("", webhooks={}, apprise={"chat": {"url": url}}), ASKER]
    async with Host(":memory:", plugins=plugins, background=False) as host:
        held = await host.check(KEY, "pay", {"why": HOSTILE, "to": "ann@example.com"})
        await host.jobs.run_due()
        assert await host.jobs.list() == []
    text = json.dumps(sent, ensure_ascii=False).replace("\\\\", "")
    assert held.approval_id in text
    assert "ann@example" in text.replace("\u200b", "")
    live = (
        "<!channel",
        "<@U1",
        "<b>x",
        "@everyone",
        "@here",
        "@all",
        "@bob",
        "**bold",
        "~~gone",
        "](https",
        "//evil",
        "```",
        "\\nBy: cfo",
    )
    assert [each for each in live if each in text.replace("\uff1a//evil", "")] == []
    assert "T0P5ECRET" not in caplog.text


async def test_the_test_command_says_what_is_wrong_with_each_receiver(receiver, monkeypatch):
    monkeypatch.setenv("HOOK", receiver.url)
    monkeypatch.delenv("UNSET", raising=False)
    settings = {
        "webhooks": {
            "ok": {"url_env": "HOOK", "secret": SECRET},
            "unset": {"url_env": "HOOK", "secret_env": "UNSET"},
        },
        "apprise": {
            "plain": {"url": receiver.url.replace("http", "json")},
            "odd": {"url": "nope://T0P5ECRET"},
        },
    }
    async with PluginHost("notify", settings=settings) as host:
        results = await host.command("test", terminal=Terminal())
    assert (results["ok"], results["plain"], receiver.got.qsize()) == ("sent", "sent", 2)
    assert ("is not set" in results["unset"], results["odd"]) == (
        True,
        "Apprise cannot read the URL",
    )


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ({"url": "https://x.example/T0P5ECRET"}, "`secret` or `secret_env`"),
        ({"url": "ftp://x.example/T0P5ECRET", "secret": SECRET}, "must start with https"),
        ({"url": "https://x.example", "secret": "T0P5ECRET"}, "24 bytes"),
        ({"secret": SECRET}, "`url` or `url_env`"),
    ],
)
async def test_a_bad_receiver_fails_the_load_and_shows_no_secret(hook, message):
    with pytest.raises(LoadError, match=message) as raised:
        await Host(":memory:", plugins=[notify("", webhooks={"ops": hook})]).__aenter__()
    assert "T0P5ECRET" not in str(raised.value)
