"""One token has one active claim."""

from functools import partial

import pytest

from plugward.plugins.channels import ChannelError, LocalGateway
from plugward.stores import Batch
from tests.plugins.channels.support import (
    OTHER_SLACK,
    OTHER_TELEGRAM,
    SLACK,
    TELEGRAM,
    TOKEN,
    flat_row,
    open_host,
    records,
    refused,
    registry_file,
    sha256,
    states,
    tokens_in,
)
from tests.support import gather
from tests.support.processes import race, wait_for_the_others

pytestmark = pytest.mark.anyio


async def outcome(change):
    try:
        await change()
    except ChannelError as error:
        return error.code
    return "won"


async def claim(location, url, folder, sandbox):
    class InStep(LocalGateway):
        async def put(self, name, key, secret):
            await super().put(name, key, secret)
            wait_for_the_others()  # so all four have passed the first check before any commits

    async with open_host(location, url, gateway=InStep(folder)) as host:
        add = host.facade("channels").add
        return await outcome(partial(add, sandbox, "telegram", tokens=TELEGRAM))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_one_of_four_processes_wins_a_token(durable_store, bot, tmp_path):
    folder = str(tmp_path / "keys")
    results = race(claim, [(durable_store, bot.url, folder, name) for name in "abcd"])
    assert sorted(results) == ["matching_token"] * 3 + ["won"]
    assert tokens_in(folder) == [TOKEN]
    async with open_host(durable_store, bot.url, credentials_dir=folder) as host:
        status = await host.facade("channels").status()
    assert list(status.sandboxes) == ["abcd"[results.index("won")]]
    assert status.warnings == []


async def test_one_of_many_racing_starts_and_adds_wins(store, bot, gateway):
    async with (
        open_host(store, bot.url, gateway=gateway) as one,
        open_host(store, bot.url, gateway=gateway) as other,
    ):
        registries = [one.facade("channels"), other.facade("channels")] * 2
        for name in "abcd":
            await registries[0].add(name, "telegram", tokens=TELEGRAM)
            await registries[0].stop(name, "telegram")
        changes = [partial(r.start, n, "telegram") for r, n in zip(registries, "abcd", strict=True)]
        changes.append(partial(registries[0].add, "e", "telegram", tokens=TELEGRAM))
        results = await gather(*[partial(outcome, change) for change in changes])
        assert sorted(results) == ["matching_token"] * 4 + ["won"]


async def test_a_stopped_channel_cannot_start_once_its_token_is_taken(registry):
    await registry.add("a", "telegram", tokens=TELEGRAM)
    await registry.stop("a", "telegram")
    await registry.add("b", "telegram", tokens=TELEGRAM)
    assert (await registry.status()).overlaps == []
    with refused("matching_token", "a and b have the same telegram token"):
        await registry.start("a", "telegram")
    assert await states(registry, "a") == {"telegram": "paused"}
    await registry.stop("b", "telegram")
    assert (await registry.start("a", "telegram")).changed


async def test_a_refusal_comes_before_any_side_effect(registry, flaky, gateway):
    await registry.add("a", "telegram", tokens=TELEGRAM)
    before, gateway.calls = await records(flaky), []
    with refused("matching_token"):
        await registry.add("b", "telegram", tokens={"TELEGRAM_BOT_TOKEN": f" {TOKEN}\n"})
    assert await records(flaky) == before
    assert "put" not in gateway.calls


async def test_different_tokens_and_tokenless_channels_never_conflict(registry):
    for name, telegram, slack in [("a", TELEGRAM, SLACK), ("b", OTHER_TELEGRAM, OTHER_SLACK)]:
        await registry.add(name, "telegram", tokens=telegram)
        await registry.add(name, "telegram", tokens=telegram)
        await registry.add(name, "slack", tokens=slack)
        await registry.add(name, "whatsapp")
    assert (await registry.status()).overlaps == []


@pytest.mark.parametrize("shared", list(SLACK))
async def test_one_shared_slack_token_is_enough(registry, shared):
    await registry.add("a", "slack", tokens=SLACK)
    with refused("matching_token"):
        await registry.add("b", "slack", tokens=OTHER_SLACK | {shared: SLACK[shared]})


async def test_a_missing_hash_might_be_any_token(registry, tmp_path):
    hashes = {"SLACK_BOT_TOKEN": sha256(SLACK["SLACK_BOT_TOKEN"])}
    row = flat_row(messagingChannels=["slack"], providerCredentialHashes=hashes)
    await registry.import_(registry_file(tmp_path, a=row))
    with refused("unknown_token", r"\(unknown-token\)"):
        await registry.add("b", "slack", tokens=OTHER_SLACK)
    with refused("matching_token"):
        await registry.add("b", "slack", tokens=SLACK)


async def test_a_row_that_cannot_be_read_might_hold_any_token(registry, flaky):
    await registry.add("a", "telegram", tokens=TELEGRAM)
    [(key, record)] = (await records(flaky)).items()
    damaged = record.value.replace(b'"name"', b'"nome"')
    await flaky.commit(Batch(revision=1, writes={key: damaged}))
    with refused("check_incomplete", "does not fit its type"):
        await registry.add("b", "telegram", tokens=OTHER_TELEGRAM)
    assert (await registry.add("b", "telegram", tokens=OTHER_TELEGRAM, force=True)).warnings
    assert (await registry.stop("b", "telegram")).changed


async def test_a_full_registry_takes_no_new_sandbox(registry, monkeypatch, tmp_path):
    monkeypatch.setattr("plugward.plugins.channels._operation.MAX_SANDBOXES", 1)
    await registry.add("a", "whatsapp")
    await registry.add("a", "slack", tokens=SLACK)
    with refused("over_limit"):
        await registry.add("b", "whatsapp", force=True)
    with refused("over_limit"):
        await registry.import_(registry_file(tmp_path, b=flat_row()))


async def test_forced_claims_are_listed_once_for_each_pair(registry):
    for name in "abc":
        result = await registry.add(name, "slack", tokens=SLACK, force=True)
    assert [warning.split(" have")[0] for warning in result.warnings] == [
        "forced, although c and a",
        "forced, although c and b",
    ]
    overlaps = (await registry.status()).overlaps
    assert [overlap.sandboxes for overlap in overlaps] == [("a", "b"), ("a", "c"), ("b", "c")]
    assert len((await registry.status("b")).overlaps) == 2
    assert "ok" not in {finding.level for finding in (await registry.doctor()).findings}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_large_registry_is_checked_to_its_end(registry, tmp_path):
    rows = {f"s{n:04}": {"messagingChannels": ["discord"]} for n in range(1100)}
    await registry.import_(registry_file(tmp_path, **rows, z=flat_row()))
    with refused("matching_token"):
        await registry.add("a", "telegram", tokens=TELEGRAM)
    status = await registry.status()
    assert len(status.overlaps) == 1000
    assert status.warnings == ["only the first 1,000 overlaps are listed"]
