"""`send_message` and the deep probe, against a Bot API on loopback."""

import logging
import socket
import time
import traceback

import anyio
import anyio.from_thread
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugward.host import ToolDenied
from plugward.plugins.channels._sending import split
from tests.plugins.channels.support import (
    OTHER_TELEGRAM,
    OTHER_TOKEN,
    TELEGRAM,
    TOKEN,
    failure,
    flood,
    open_host,
    refused,
)

pytestmark = pytest.mark.anyio


def send(host, text="hello", chat_id=11):
    params = {"chat_id": chat_id, "text": text}
    return host.call_tool("chat", "send_message", params, principal="a")


@pytest.fixture
async def host(host):
    await host.facade("channels").add("a", "telegram", tokens=TELEGRAM)
    return host


async def test_the_host_adds_the_sandboxes_current_token(host, registry, bot):
    assert await send(host, "*héllo* <b>") == {"message_ids": [1]}
    await registry.add("a", "telegram", tokens=OTHER_TELEGRAM)
    await send(host, chat_id="@news")
    assert bot.requests == [(TOKEN, "sendMessage"), (OTHER_TOKEN, "sendMessage")]
    assert bot.delivered == [(11, "*héllo* <b>"), ("@news", "hello")]


async def test_no_link_in_a_message_is_fetched_for_a_preview(host, bot):
    await send(host, "https://example.com/?secret=1 " * 200)
    assert (len(bot.delivered), bot.previewed) == (2, [])


async def test_only_allowed_chats_can_be_written_to(host, registry, bot):
    await registry.add("a", "telegram", config={"TELEGRAM_ALLOWED_IDS": "11,@News"})
    for chat in (11, "11", "@news"):
        await send(host, chat_id=chat)
    with pytest.raises(ToolDenied, match="not among"):
        await send(host, chat_id=1)
    assert len(bot.requests) == 3


async def test_text_that_cannot_be_sent_is_refused_at_once(host, bot):
    for text, chat in [("", 1), (" \n", 1), ("x" * 32_769, 1), ("hello", "a b"), ("hello", True)]:
        with refused("invalid_value"):
            await send(host, text, chat)
    assert bot.requests == []


async def test_long_text_arrives_whole_in_parts(host, bot):
    text = "word " * 1000 + "😀" * 3000
    assert await send(host, text) == {"message_ids": [1, 2, 3]}
    assert "".join(part for _, part in bot.delivered) == text
    assert bot.delivered[0][1].endswith("word ")
    assert await send(host, "x" * 4096) == {"message_ids": [4]}


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.tuples(st.sampled_from(["a", "😀", " ", "\n", "é b"]), st.integers(1, 4100))))
def test_parts_fit_and_lose_only_blanks(runs):
    text = "".join(piece * count for piece, count in runs[:8])
    parts = split(text)
    assert all(part.strip() and len(part.encode("utf-16-le")) <= 8192 for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_retry_after_is_waited_out(host, bot):
    times = []
    bot.script = [
        lambda: times.append(time.monotonic()) or flood(1),
        lambda: times.append(time.monotonic()),
    ]
    await send(host)
    assert times[1] - times[0] >= 1
    assert bot.delivered == [(11, "hello")]


async def test_a_long_retry_after_also_holds_back_the_next_call(host, bot):
    bot.script = [flood(3600)]
    for _ in range(2):
        with refused("rate_limited", r"wait \d{4} s.*nothing was sent"):
            await send(host)
    assert len(bot.requests) == 1
    assert await send(host, chat_id=22)


async def test_retries_have_an_end(host, bot):
    bot.script = [flood(0)] * 9
    with refused("rate_limited"):
        await send(host)
    assert len(bot.requests) == 5


@pytest.mark.parametrize(
    "reply",
    [
        "hang up",
        failure(500, "Internal Server Error", retry_after=0),
        (502, b"<html>Bad Gateway</html>"),
        (200, b'{"ok": tr'),
        (200, {"ok": True, "result": {}}),
        (200, b" " * 2**21),
    ],
    ids=["hang up", "500", "502", "cut short", "no id", "endless"],
)
async def test_an_unknown_outcome_is_never_sent_again(host, bot, reply):
    bot.script = [reply]
    with refused("send_unknown", "may have arrived"):
        await send(host)
    assert len(bot.requests) == 1


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_silence_is_an_unknown_outcome(host, flaky, bot, gateway):
    bot.script = ["stall"]
    async with open_host(flaky, bot.url, gateway=gateway, telegram_timeout=1.5) as impatient:
        with refused("send_unknown", "no answer within"):
            await send(impatient)
    assert len(bot.requests) == 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(403, "Forbidden: bot was blocked by the user"), "blocked by the user"),
        (failure(400, "Bad Request: upgraded", migrate_to_chat_id=-1007), "id is now -1007"),
        ((307, b""), "HTTP 307"),
    ],
)
async def test_a_refusal_gives_telegrams_reason(host, bot, reply, cause):
    bot.script = [reply]
    with refused("send_refused", f"{cause}; nothing was sent"):
        await send(host)
    assert len(bot.requests) == 1


async def test_a_failure_halfway_says_how_much_arrived(host, bot):
    bot.script = [None, "hang up"]
    with refused("send_unknown", "1 of the 3 parts.*the next may have arrived"):
        await send(host, "x" * 9000)
    assert len(bot.requests) == 2


async def test_a_server_that_is_down_is_a_clear_failure(host, flaky, gateway):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        async with open_host(flaky, url, gateway=gateway) as cut_off:
            with refused("send_failed", "not reached.*nothing was sent"):
                await send(cut_off)


async def test_https_goes_through_the_proxy_which_sees_no_token(
    host, flaky, gateway, bot, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", bot.url)
    async with open_host(flaky, bot.url.replace("http", "https"), gateway=gateway) as proxied:
        with refused("send_failed", "ProxyError"):
            await send(proxied)
    assert bot.requests == [("CONNECT", bot.url.removeprefix("http://"))]


async def test_a_stop_ends_a_send_that_is_under_way(host, registry, bot):
    async with anyio.from_thread.BlockingPortal() as portal:
        bot.script = [lambda: portal.call(registry.stop, "a", "telegram") and None]
        with refused("send_denied", "is paused.*1 of the 2 parts"):
            await send(host, "x" * 5000)
    assert len(bot.requests) == 1


async def test_a_token_replaced_while_it_is_being_read_is_read_again(host, registry, bot, gateway):
    async def rotate(verb, name):
        if verb == "resolve":
            gateway.before = None
            await registry.add("a", "telegram", tokens=OTHER_TELEGRAM)

    gateway.before = rotate
    await send(host)
    assert bot.requests == [(OTHER_TOKEN, "sendMessage")]


async def test_a_token_that_was_never_checked_for_conflicts_is_not_used(host, bot, gateway):
    gateway.secrets = dict.fromkeys(gateway.secrets, OTHER_TOKEN)
    with refused("credential_changed"):
        await send(host)
    assert bot.requests == []


async def test_only_a_deep_status_of_an_active_channel_asks_telegram(registry, bot):
    async def health(**options):
        status = await registry.status(**options)
        channels = status.sandboxes["a"].channels.values()
        return status.ok, [(channel.health, channel.detail) for channel in channels]

    await registry.add("a", "whatsapp")
    qr = ("no-transport", "")
    assert await health() == (True, [("not-probed", ""), qr])
    assert bot.requests == []
    assert await health(deep=True) == (True, [("healthy", "@made_up_bot"), qr])
    await registry.add("a", "telegram", tokens={"TELEGRAM_BOT_TOKEN": "revoked/../?#"})
    assert await health(deep=True) == (False, [("unhealthy", "Telegram refused: Unauthorized"), qr])
    await registry.stop("a", "telegram")
    assert await health(deep=True) == (True, [("not-probed", ""), qr])
    assert bot.requests == [(TOKEN, "getMe"), ("revoked/../?#", "getMe")]


async def test_no_token_reaches_a_log_an_error_a_record_or_the_store(bot, tmp_path, caplog):
    # Of no known shape, so that the host's own redaction cannot be what hides it.
    secret = "42:plainsecretword"
    caplog.set_level(logging.DEBUG)
    bot.script = [
        (200, {"ok": True, "result": {"message_id": 1}}),
        failure(404, f"Not Found: /bot{secret}/sendMessage or {secret.replace(':', '%3A')}"),
        (502, f"cannot reach /bot{secret}/sendMessage".encode()),
        "hang up",
        failure(401, f"Unauthorized: {secret}"),
    ]
    async with open_host(tmp_path / "state.db", bot.url) as host:
        registry = host.facade("channels")
        seen = [await registry.add("a", "telegram", tokens={"TELEGRAM_BOT_TOKEN": secret})]
        seen.append(await send(host))
        for code in ("send_refused", "send_unknown", "send_unknown"):
            with refused(code) as caught:
                await send(host)
            assert caught.value.__context__ is None
            seen += traceback.format_exception(caught.value)
        seen += [await registry.status(deep=True), await registry.doctor()]
        await host.flush()
        seen += [path.read_bytes() for path in tmp_path.glob("state.db*")]
    assert [token for token, _ in bot.requests] == [secret] * 5
    everything = repr(seen) + caplog.text
    assert "send_request_headers" in everything  # httpx's own log
    assert "Not Found: /bot[redacted]" in repr(seen[-3:])  # the decision's record
    assert "plainsecretword" not in everything
