"""A row that never recorded its channels is unknown until a probe or an operator settles it."""

from functools import partial

import pytest

from tests.plugins.channels.support import (
    CHANNELS,
    OTHER_TELEGRAM,
    SLACK,
    TELEGRAM,
    TOKEN,
    check,
    legacy_row,
    open_host,
    records,
    refused,
    registry_file,
    states,
)

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

UNKNOWN = dict.fromkeys(CHANNELS, "unknown")
OPERATIONS = {
    "status": lambda r: r.status("old"),
    "doctor": lambda r: r.doctor("old"),
    "add": lambda r: r.add("old", "discord", tokens={"DISCORD_BOT_TOKEN": "x"}),
    "remove": lambda r: r.remove("old", "whatsapp"),
    "stop": lambda r: r.stop("old", "telegram"),
    "start": lambda r: r.start("old", "telegram"),
    "rebuild": lambda r: r.rebuild("old"),
}


@pytest.fixture(autouse=True)
async def imported_while_the_gateway_was_down(registry, gateway, tmp_path):
    gateway.up, gateway.secrets = False, {"old-telegram-bridge": TOKEN}
    await registry.import_(registry_file(tmp_path, old=legacy_row()))
    gateway.up, gateway.calls = True, []


def break_down(gateway, how):
    if how == "down":
        gateway.up = False
    else:
        gateway.fail("probe", "old-wechat")  # after telegram has been found


@pytest.mark.parametrize("operation", OPERATIONS)
async def test_every_operation_backfills(host, registry, gateway, operation):
    assert "unknown" in (await check(host, "old")).reason
    await OPERATIONS[operation](registry)
    gateway.up = False
    found = await states(registry, "old")
    assert found["telegram"] == ("paused" if operation == "stop" else "active")
    assert "unknown" not in found.values()


@pytest.mark.parametrize("how", ["down", "midway"])
@pytest.mark.parametrize("operation", OPERATIONS)
async def test_no_operation_takes_a_failed_probe_for_none(host, registry, gateway, operation, how):
    break_down(gateway, how)
    run = partial(OPERATIONS[operation], registry)
    if operation in ("stop", "start"):
        with refused("channel_unknown"):
            await run()
    elif (operation, how) == ("add", "down"):
        with refused("gateway_unavailable"):
            await run()
    else:
        result = repr(await run())
        assert "unknown" in result
        assert TOKEN not in result
    assert (await states(registry, "old"))["telegram"] == "unknown"
    assert not await check(host, "old")
    gateway.up, gateway.before = True, None
    assert (await states(registry, "old"))["telegram"] == "active"


async def test_a_failed_row_is_reported_and_the_others_go_on(registry, gateway, tmp_path):
    break_down(gateway, "midway")
    done = await registry.import_(registry_file(tmp_path, old=legacy_row(), bare=legacy_row()))
    assert {name: s.channels for name, s in done.sandboxes.items()} == {"old": UNKNOWN, "bare": {}}
    assert done.warnings[0].endswith("the probe of old-wechat-bridge failed")


async def test_liveness_is_asked_once_and_a_clean_pass_is_final(registry, gateway):
    await registry.settle("old")
    assert gateway.calls == ["alive"] + ["probe"] * 5
    gateway.calls = []
    await registry.stop("old", "telegram")
    assert gateway.calls == []


async def test_an_incomplete_check_refuses_unless_forced(registry, flaky, gateway):
    break_down(gateway, "midway")
    before = await records(flaky)
    with refused("check_incomplete", "old could not be checked for slack.*old-wechat-bridge"):
        await registry.add("b", "slack", tokens=SLACK)
    assert await records(flaky) == before
    assert "put" not in gateway.calls
    forced = await registry.add("b", "slack", tokens=SLACK, force=True)
    assert forced.warnings[0].startswith("forced, although old could not be checked for slack")
    await registry.stop("b", "slack")
    with refused("check_incomplete"):
        await registry.start("b", "slack")
    assert (await registry.add("b", "whatsapp")).warnings == []


async def test_a_backfilled_token_is_unknown_until_a_rebuild_learns_it(registry, flaky, gateway):
    before = await records(flaky)
    with refused("unknown_token"):
        await registry.add("b", "telegram", tokens=OTHER_TELEGRAM, dry_run=True)
    assert await records(flaky) == before
    await registry.rebuild("old")
    assert gateway.secrets == {"old-telegram-bridge": TOKEN}
    with refused("matching_token"):
        await registry.add("b", "telegram", tokens=TELEGRAM)
    await registry.add("b", "telegram", tokens=OTHER_TELEGRAM)


async def test_a_backfill_that_cannot_be_saved_is_not_shown(registry, flaky):
    flaky.fault = "refuse"
    status = await registry.status()
    assert "could not be brought up to date" in status.warnings[0]
    assert status.sandboxes["old"].channels["telegram"].state == "unknown"


async def test_a_recorded_pause_survives_the_backfill(registry, gateway, tmp_path):
    gateway.secrets["b-slack-bridge"] = "x"
    await registry.import_(registry_file(tmp_path, b={"disabledChannels": ["slack"]}))
    assert await states(registry, "b") == {"slack": "paused"}


async def test_with_the_local_gateway_only_an_operator_can_settle_it(flaky, bot):
    async with open_host(flaky, bot.url) as host:
        registry = host.facade("channels")
        assert await states(registry, "old") == UNKNOWN
        with refused("check_incomplete", "never held NemoClaw's credentials"):
            await registry.add("b", "slack", tokens=SLACK)
        await registry.add("old", "telegram", tokens=TELEGRAM)
        await registry.stop("old", "whatsapp", force=True)
        assert (await states(registry, "old"))["slack"] == "unknown"
        assert (await registry.settle("old")).channels == {
            "telegram": "active",
            "whatsapp": "paused",
        }
        await registry.add("b", "slack", tokens=SLACK)
