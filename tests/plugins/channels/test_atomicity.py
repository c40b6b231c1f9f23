"""A change that fails, is cancelled or is killed leaves things as they were, or as it meant to."""

import asyncio
import itertools
import time
from contextlib import nullcontext, suppress
from functools import partial

import anyio
import pytest

from plugward.plugins.channels import LocalGateway
from tests.plugins.channels.support import (
    OTHER_SLACK,
    OTHER_TELEGRAM,
    OTHER_TOKEN,
    SLACK,
    TELEGRAM,
    TOKEN,
    check,
    open_host,
    records,
    refused,
    states,
    tokens_in,
)
from tests.support import Clock
from tests.support.processes import spawn

pytestmark = pytest.mark.anyio

CHANGES = {
    "a first add": lambda r: r.add("new", "slack", tokens=OTHER_SLACK),
    "a rotation with new config": lambda r: r.add(
        "a", "slack", tokens=OTHER_SLACK, config={"SLACK_ALLOWED_USERS": "U2"}
    ),
    "an add with no token": lambda r: r.add("a", "whatsapp"),
    "remove": lambda r: r.remove("a", "slack"),
    "stop": lambda r: r.stop("a", "slack"),
    "rebuild": lambda r: r.rebuild("a"),
}
STORING = ["a first add", "a rotation with new config", "rebuild"]


@pytest.fixture
async def unchanged(registry, flaky, gateway):
    await registry.add("a", "slack", tokens=SLACK, config={"SLACK_ALLOWED_USERS": "U1"})
    before = await records(flaky), dict(gateway.secrets)

    async def compare():
        return (await records(flaky), gateway.secrets) == before

    return compare


@pytest.mark.parametrize("change", CHANGES)
async def test_a_failed_commit_undoes_the_rest_and_a_retry_works(
    registry, flaky, unchanged, change
):
    flaky.fault = "refuse"
    with refused("store_unavailable"):
        await CHANGES[change](registry)
    assert await unchanged()
    assert (await CHANGES[change](registry)).changed


@pytest.mark.parametrize("change", STORING)
async def test_a_failed_second_token_takes_the_first_with_it(registry, gateway, unchanged, change):
    gateway.fail("put", "slack-app")
    with refused("gateway_unavailable", "failed to store") as caught:
        await CHANGES[change](registry)
    assert await unchanged()
    assert TOKEN not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("change", STORING)
async def test_cancellation_undoes_the_change(registry, gateway, unchanged, change):
    async def cancel(verb, name):
        if verb == "put" and "slack-app" in name:
            scope.cancel()
        await anyio.lowlevel.checkpoint()

    gateway.before = cancel
    with anyio.CancelScope() as scope:
        await CHANGES[change](registry)
    assert scope.cancelled_caught
    assert await unchanged()


async def cancelling_at_each_step(registry, gateway, change):
    """With asyncio's own cancellation, which Ctrl-C uses and no shield holds back."""

    async def pause(verb, name):
        await asyncio.sleep(0)

    gateway.before = pause
    for steps in itertools.count():
        await registry.add("a", "telegram", tokens=TELEGRAM)
        task = asyncio.create_task(change())
        for _ in range(steps):
            await asyncio.sleep(0)
        if not task.cancel():
            return
        with suppress(asyncio.CancelledError):
            await task
        yield


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_rotation_cancelled_at_any_step_leaves_one_token_in_use(registry, gateway):
    seen, rotate = set(), partial(registry.add, "a", "telegram", tokens=OTHER_TELEGRAM)
    async for _ in cancelling_at_each_step(registry, gateway, rotate):
        [token] = gateway.secrets.values()
        assert [finding.level for finding in (await registry.doctor()).findings] == ["ok"]
        seen.add(token)
    assert seen == {TOKEN, OTHER_TOKEN}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_cancelled_remove_takes_the_token_with_the_channel_or_neither(registry, gateway):
    seen, remove = set(), partial(registry.remove, "a", "telegram")
    async for _ in cancelling_at_each_step(registry, gateway, remove):
        seen.add((len(gateway.secrets), len(await states(registry, "a"))))
    assert seen == {(1, 1), (0, 0)}


async def test_new_tokens_are_deleted_even_if_the_store_stays_down(registry, flaky, gateway):
    flaky.fault = "go down"
    with refused("store_unavailable"):
        await registry.add("a", "slack", tokens=SLACK)
    assert gateway.secrets == {}


async def test_a_commit_whose_answer_is_lost_is_looked_up(host, registry, flaky, gateway):
    for tokens in (TELEGRAM, OTHER_TELEGRAM):
        flaky.fault = "lose the answer"
        assert (await registry.add("a", "telegram", tokens=tokens)).changed
        assert list(gateway.secrets.values()) == list(tokens.values())
    flaky.fault = "lose the commit"
    with refused("commit_unknown"):
        await registry.add("a", "telegram", tokens=TELEGRAM)
    assert list(gateway.secrets.values()) == [OTHER_TOKEN]
    assert await check(host, "a")


async def test_a_token_is_kept_while_the_row_might_point_to_it(flaky, bot, gateway):
    clock = Clock()
    async with open_host(flaky, bot.url, gateway=gateway, clock=clock) as host:
        registry = host.facade("channels")
        flaky.fault = "lose the answer and go down"
        with refused("commit_unknown", "may still hold"):
            await registry.add("a", "telegram", tokens=OTHER_TELEGRAM)
        flaky.down = False
        clock.advance(121)
        await registry.status()
        assert list(gateway.secrets.values()) == [OTHER_TOKEN]
        assert await check(host, "a")


async def test_what_cannot_be_undone_is_named_and_cleared_later(registry, flaky, gateway):
    flaky.fault = "refuse"
    gateway.fail("delete")
    with refused("store_unavailable", "may still hold a-telegram-bridge"):
        await registry.add("a", "telegram", tokens=TELEGRAM)
    assert "may still hold" in (await registry.doctor()).findings[0].message
    gateway.before = None
    assert "undid it" in (await registry.status()).warnings[0]
    assert await records(flaky) == gateway.secrets == {}


async def test_a_remove_that_leaves_a_token_fails_and_a_retry_finishes(host, registry, gateway):
    await registry.add("a", "slack", tokens=SLACK)
    gateway.fail("delete", "slack-app")
    with refused("cleanup_incomplete", "may still hold a-slack-app"):
        await registry.remove("a", "slack")
    assert not await check(host, "a", "slack")
    gateway.before = None
    assert "finished it" in (await registry.remove("a", "slack")).warnings[0]
    assert gateway.secrets == {}


async def test_a_dead_gateway_refuses_all_but_a_pause(registry, gateway, unchanged):
    gateway.up = False
    for change in [*STORING, "remove"]:
        with refused("gateway_unavailable"):
            await CHANGES[change](registry)
    assert await unchanged()
    assert (await registry.stop("a", "slack")).changed
    assert "may still hold" in (await registry.remove("a", "slack", force=True)).warnings[0]
    gateway.up = True
    await registry.status()
    assert gateway.secrets == {}


async def test_a_gateway_that_hangs_is_given_up_on(flaky, bot, gateway):
    async def hang(verb, name):
        if verb == "put":
            await anyio.sleep_forever()

    gateway.before = hang
    async with open_host(flaky, bot.url, gateway=gateway, gateway_timeout=0.05) as host:
        with refused("gateway_unavailable", "no answer within 0.05 s"):
            await host.facade("channels").add("a", "telegram", tokens=TELEGRAM)
        assert await records(flaky) == gateway.secrets == {}


@pytest.mark.parametrize("overdue", [False, True])
async def test_a_running_change_is_left_alone_until_it_is_overdue(flaky, bot, gateway, overdue):
    async def interleave(verb, name):
        if verb == "put":
            clock.advance(121 if overdue else 119)
            await registry.status()

    clock, gateway.before = Clock(), interleave
    async with open_host(flaky, bot.url, gateway=gateway, clock=clock) as host:
        registry = host.facade("channels")
        with refused("change_undone") if overdue else nullcontext():
            await registry.add("a", "telegram", tokens=TELEGRAM)
        assert (await check(host, "a")).allowed is not overdue
        assert list(gateway.secrets.values()) == ([] if overdue else [TOKEN])


async def stall(location, url, folder, change, verb):
    """Make a change, and stop for good in the middle of the gateway's part."""

    def wait_to_be_killed(at):
        if at == verb:
            print("stalled")
            time.sleep(600)

    class Stalling(LocalGateway):
        async def put(self, name, key, secret):
            await super().put(name, key, secret)
            wait_to_be_killed("put")

        async def delete(self, name):
            await super().delete(name)
            wait_to_be_killed("delete")

    async with open_host(location, url, gateway=Stalling(folder)) as host:
        await CHANGES[change](host.facade("channels"))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("change", "verb", "tokens"),
    [
        ("a first add", "put", SLACK),
        ("a rotation with new config", "delete", OTHER_SLACK),
        ("remove", "delete", {}),
        ("rebuild", "put", SLACK),
    ],
)
async def test_the_next_command_closes_a_killed_change(
    durable_store, bot, tmp_path, change, verb, tokens
):
    folder = str(tmp_path / "keys")
    async with open_host(durable_store, bot.url, credentials_dir=folder) as host:
        registry = host.facade("channels")
        await registry.add("a", "slack", tokens=SLACK)
        with spawn(stall, durable_store, bot.url, folder, change, verb) as process:
            assert process.stdout.readline() == "stalled\n"
            assert (await registry.status()).warnings == []
        assert len(tokens_in(folder)) == len(tokens) + 1
        assert (await check(host, "a", "slack")).allowed is bool(tokens)

        status = await registry.status()
        assert ("undid it" if verb == "put" else "finished it") in status.warnings[0]
        assert list(status.sandboxes) == ["a"]
        assert tokens_in(folder) == sorted(tokens.values())
        assert await states(registry, "a") == ({"slack": "active"} if tokens else {})
        assert (await registry.status()).warnings == []
