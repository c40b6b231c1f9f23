"""Channels, with erasures, imports and edits."""

import pytest

from plugward.stores import MemoryStore
from tests.crossings.support import only_asyncio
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
