"""NemoClaw's files, in each generation."""

import codecs
import json
from functools import reduce
from operator import getitem

import pytest

from tests.plugins.channels.support import (
    CHANNELS,
    OTHER_TELEGRAM,
    OTHER_TOKEN,
    TELEGRAM,
    TOKEN,
    check,
    flat_row,
    legacy_row,
    open_host,
    plan,
    plan_row,
    records,
    refused,
    registry_file,
    sha256,
    states,
)

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

TWIN = {"telegram": "active", "whatsapp": "paused"}
UNKNOWN = dict.fromkeys(CHANNELS, "unknown")


def session_file(folder, **fields):
    path = folder / "onboard-session.json"
    session = {"version": 1, "sessionId": "s", "status": "in_progress", "sandboxName": "a"}
    path.write_text(json.dumps(session | fields))
    return path


async def test_one_file_can_mix_generations(store, bot, gateway, tmp_path):
    gateway.secrets = {"old-slack-app": "x"}
    rows = {"old": legacy_row(), "mid": flat_row(), "new": plan_row("new")}
    path = registry_file(tmp_path, **rows, none={"messagingChannels": []})
    async with open_host(store, bot.url, gateway=gateway) as host:
        registry = host.facade("channels")
        rehearsed = await registry.import_(path, dry_run=True)
        assert (await registry.status()).sandboxes == {}
        done = await registry.import_(path)
        assert {name: (s.source, s.channels) for name, s in done.sandboxes.items()} == {
            "old": ("legacy", {"slack": "active"}),
            "mid": ("flat", TWIN),
            "new": ("plan", TWIN),
            "none": ("flat", {}),
        }
        assert (rehearsed.sandboxes, rehearsed.warnings) == (done.sandboxes, done.warnings)
        assert done.warnings == ["mid and new have the same telegram token (matching-token)"]
        assert {s.outcome for s in (await registry.import_(path)).sandboxes.values()} == {"kept"}


async def test_every_generation_is_stored_in_one_shape(flaky, bot, gateway, tmp_path):
    stored = []
    for row in (flat_row(), plan_row("a"), flat_row() | plan_row("a")):
        store = type(flaky)()
        async with open_host(store, bot.url, gateway=gateway) as host:
            await host.facade("channels").import_(registry_file(tmp_path, a=row))
            stored.append([record.value for record in (await records(store)).values()])
    assert stored[0] == stored[1] == stored[2]
    [value] = stored[0]
    credential = {"name": "a-telegram-bridge", "hash": sha256(TOKEN), "imported": True}
    telegram = {
        "config": {"TELEGRAM_ALLOWED_IDS": "11,22"},
        "credentials": {"TELEGRAM_BOT_TOKEN": credential},
    }
    row = {"channels": {"telegram": telegram, "whatsapp": {"disabled": True}}}
    assert json.dumps(row, separators=(",", ":")).encode() in value


async def test_a_plan_behaves_as_its_flat_twin_and_loses_nothing(bot, gateway, tmp_path):
    async def life(row):
        gateway.secrets = {"a-telegram-bridge": TOKEN}
        async with open_host(":memory:", bot.url, gateway=gateway) as host:
            registry = host.facade("channels")
            path = registry_file(tmp_path, a=row)
            await registry.import_(path)
            path.unlink()
            first = await registry.status()
            with refused("channel_unconfigured"):
                await registry.stop("a", "slack")
            seen = [await registry.doctor(), await registry.stop("a", "telegram")]
            seen += [await registry.rebuild("a"), await registry.start("a", "telegram")]
            assert await registry.status() == first
            assert await check(host, "a")
            seen += [first, await registry.remove("a", "telegram")]
            assert gateway.secrets == {}
            return seen

    assert await life(plan_row("a")) == await life(flat_row())


@pytest.mark.parametrize(
    "flat",
    [
        {"messagingChannels": []},
        {"disabledChannels": ["telegram", "whatsapp"]},
        {"providerCredentialHashes": {"TELEGRAM_BOT_TOKEN": sha256(OTHER_TOKEN)}},
    ],
)
@pytest.mark.parametrize("verb", ["start", "stop", "remove"])
async def test_a_dispute_holds_the_claim_and_grants_nothing_until_settled(
    host, registry, gateway, tmp_path, flat, verb
):
    gateway.secrets = {"a-telegram-bridge": TOKEN}
    await registry.import_(registry_file(tmp_path, a=flat_row(**flat) | plan_row("a")))
    await registry.rebuild("a")
    assert "disputed" in (await check(host, "a")).reason
    assert await registry.allowed_hosts("a") == []
    assert (await registry.doctor()).findings[0].code == "channel_disputed"
    with refused("unknown_token" if "providerCredentialHashes" in flat else "matching_token"):
        await registry.add("b", "telegram", tokens=TELEGRAM)
    settled = (await getattr(registry, verb)("a", "telegram")).channels.get("telegram")
    assert settled == {"start": "active", "stop": "paused", "remove": None}[verb]


async def test_flat_config_beats_the_plans(registry, tmp_path):
    row = flat_row(messagingChannelConfig={"TELEGRAM_CHAT_ID": "33"}) | plan_row("a")
    await registry.import_(registry_file(tmp_path, a=row))
    telegram = (await registry.status()).sandboxes["a"].channels["telegram"]
    assert (telegram.state, telegram.config) == ("active", {"TELEGRAM_ALLOWED_IDS": "33"})


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ({"disabled": True}, "paused"),
        ({"active": False}, "paused"),
        ({"pendingRemoval": True}, "paused"),
        ({"configured": False}, "disputed"),
        ({"configured": False, "active": False}, None),
    ],
)
async def test_a_plans_channel_is_active_only_if_every_flag_agrees(
    registry, tmp_path, flags, state
):
    row = plan_row("a")
    row["messaging"]["plan"]["channels"][0] |= flags
    await registry.import_(registry_file(tmp_path, a=row))
    assert (await states(registry, "a")).get("telegram") == state


async def test_a_hermes_plan_has_its_own_policy_key(registry, tmp_path):
    row = plan_row("a") | {"agent": "hermes"}
    row["messaging"]["plan"]["agent"] = "hermes"
    [entry] = row["messaging"]["plan"]["networkPolicy"]["entries"]
    entry |= {"policyKeys": ["telegram"], "source": "agent-alias"}
    await registry.import_(registry_file(tmp_path, a=row))
    assert await states(registry, "a") == TWIN


def without(holder, *names):
    return {name: value for name, value in holder.items() if name not in names}


def only(holder, *names):
    return {name: value for name, value in holder.items() if name in names}


def row_without_steps(sandbox):
    row = plan_row(sandbox)
    saved = without(plan(sandbox), "agentRender", "buildSteps", "stateUpdates", "healthChecks")
    saved["channels"] = [without(channel, "hooks") for channel in saved["channels"]]
    saved["credentialBindings"][0]["placeholder"] = "openshell:resolve:env:v7_TELEGRAM_BOT_TOKEN"
    row["messaging"]["plan"] = saved
    return row


def compact_row(sandbox):
    row = row_without_steps(sandbox)
    saved = row["messaging"]["plan"]
    saved["channels"] = [
        only(channel, "channelId", "active", "configured", "disabled")
        | {"inputs": [only(each, "inputId", "value") for each in channel["inputs"]]}
        for channel in saved["channels"]
    ]
    saved["channels"][0]["inputs"][0]["credentialAvailable"] = True
    [binding] = saved["credentialBindings"]
    saved["credentialBindings"] = [only(binding, "channelId", "providerEnvKey", "credentialHash")]
    return row


def barest_row(sandbox):
    row = compact_row(sandbox)
    saved = row["messaging"]["plan"]
    del saved["networkPolicy"], saved["channels"][1]["inputs"]
    saved["channels"] = [only(channel, "channelId", "inputs") for channel in saved["channels"]]
    return row


def row_with_teams(sandbox):
    row, teams = compact_row(sandbox), {"channelId": "teams"}
    saved = row["messaging"]["plan"]
    saved["channels"].append(teams | {"inputs": [{"inputId": "appId", "value": "an id"}]})
    saved["disabledChannels"].append("teams")
    saved["credentialBindings"].append(teams | {"providerEnvKey": "MSTEAMS_APP_PASSWORD"})
    saved["networkPolicy"]["presets"].append("teams")
    saved["networkPolicy"]["entries"].append(teams | {"presetName": "teams"})
    return row


@pytest.mark.parametrize("shape", [row_without_steps, compact_row, barest_row, row_with_teams])
async def test_a_newer_plan_gives_what_the_full_one_does(flaky, bot, gateway, tmp_path, shape):
    stored = []
    for row in (plan_row("a"), shape("a")):
        async with open_host(store := type(flaky)(), bot.url, gateway=gateway) as host:
            done = await host.facade("channels").import_(registry_file(tmp_path, a=row))
            stored.append([record.value for record in (await records(store)).values()])
    assert (stored[1], done.sandboxes["a"].channels) == (stored[0], TWIN)
    dropped = [warning.rpartition(", as ")[2] for warning in done.warnings]
    assert dropped == ["there is no channel 'teams'"] * (shape is row_with_teams)


async def test_a_channel_saved_without_flags_is_active_only_with_its_token(registry, tmp_path):
    row = barest_row("a")
    row["messaging"]["plan"]["channels"][0]["inputs"][0]["credentialAvailable"] = False
    await registry.import_(registry_file(tmp_path, a=row))
    assert (await states(registry, "a"))["telegram"] == "paused"


TAMPERINGS = [
    ("schemaVersion", 2),
    ("schemaVersion", True),
    ("sandboxName", "b"),
    ("agent", "other"),
    ("agent", "hermes"),
    ("workflow", "anything"),
    ("buildSteps", None),
    ("channels.1.channelId", "WhatsApp"),
    ("channels.1.channelId", "telegram"),
    ("channels.0.authMode", "in-sandbox-qr"),
    ("channels.0.selected", "true"),
    ("disabledChannels.0", "slack"),
    ("disabledChannels", ["whatsapp", "whatsapp"]),
    ("channels.0.inputs.0.channelId", "slack"),
    ("channels.0.inputs.0.value", TOKEN),
    ("channels.0.inputs.0.kind", "config"),
    ("channels.0.inputs.0.required", False),
    ("channels.0.inputs.1.inputId", "botToken"),
    ("channels.0.inputs.1.sourceEnv", "PATH"),
    ("channels.0.inputs.1.statePath", "elsewhere"),
    ("credentialBindings.0.channelId", "slack"),
    ("credentialBindings.0.credentialId", "slackBotToken"),
    ("credentialBindings.0.sourceInput", "allowedIds"),
    ("credentialBindings.0.providerName", "b-telegram-bridge"),
    ("credentialBindings.0.providerEnvKey", "OTHER_KEY"),
    ("credentialBindings.0.placeholder", TOKEN),
    ("credentialBindings.0.credentialHash", TOKEN),
    ("networkPolicy.presets.0", "github"),
    ("networkPolicy.entries.0.channelId", "slack"),
    ("networkPolicy.entries.0.presetName", "github"),
    ("networkPolicy.entries.0.policyKeys", ["telegram_bot", "github"]),
    ("networkPolicy.entries.0.source", "agent-alias"),
    ("channels.0.hooks.0.handler", "shell.run"),
    ("channels.0.hooks.0.channelId", "slack"),
    ("agentRender.0.channelId", "slack"),
]


COMPACT_TAMPERINGS = [
    ("sandboxName", "b"),
    ("networkPolicy", None),
    ("channels.0.active", "true"),
    ("channels.0.hooks", {}),
    ("channels.0.authMode", "host-qr"),
    ("channels.0.inputs.0.value", TOKEN),
    ("channels.0.inputs.1.sourceEnv", "PATH"),
    ("channels.2.inputs.0.channelId", "telegram"),
    ("credentialBindings.0.providerEnvKey", "SLACK_BOT_TOKEN"),
    ("credentialBindings.0.providerName", "b-telegram-bridge"),
    ("credentialBindings.0.credentialHash", TOKEN),
    ("credentialBindings.1.providerEnvKey", "TELEGRAM_BOT_TOKEN"),
    ("networkPolicy.presets.0", "github"),
]


@pytest.mark.parametrize(
    ("shape", "place", "value"),
    [
        pytest.param(shape, place, value, id=f"{shape.__name__}-{place}")
        for shape, cases in [(plan_row, TAMPERINGS), (row_with_teams, COMPACT_TAMPERINGS)]
        for place, value in cases
    ],
)
async def test_a_tampered_plan_is_refused_and_grants_nothing(
    host, registry, flaky, gateway, tmp_path, shape, place, value
):
    gateway.secrets = {"a-telegram-bridge": TOKEN}
    row, steps = shape("a"), [int(s) if s.isdigit() else s for s in place.split(".")]
    reduce(getitem, steps[:-1], row["messaging"]["plan"])[steps[-1]] = value
    path = registry_file(tmp_path, sound={"messagingChannels": []}, a=row)
    with refused("invalid_import") as caught:
        await registry.import_(path)
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    assert f"{path}: $.sandboxes.a.messaging.plan{where} " in str(caught.value)
    assert await records(flaky) == {}

    forced = await registry.import_(path, force=True)
    assert await states(registry, "a") == UNKNOWN
    assert not await check(host, "a")
    assert TOKEN not in repr([caught.value, forced, await records(flaky)])

    assert (await registry.import_(registry_file(tmp_path, a=plan_row("a")))).warnings == []
    assert await check(host, "a")


async def test_a_corrupt_file_is_refused_with_its_path_and_cause(registry, flaky, tmp_path):
    path = tmp_path / "sandboxes.json"
    with refused("invalid_import", "cannot read .*sandboxes.json"):
        await registry.import_(path)
    for data, cause in [
        (b"", "is empty"),
        (b'{"sandboxes":\n {"a": {', "line 2, column 9: not valid JSON"),
        (b"[]", "$ must be an object"),
        (b"{}", "$.sandboxes must be an object"),
        (b'{"sandboxes": {"a": {}, "a": {}}}', 'the key "a" occurs twice'),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"sandboxes": {"a": null}}', "$.sandboxes.a must be an object"),
        (b'{"sandboxes": {"": {}}}', "a sandbox's name is"),
        (b'{"sandboxes": {"a": {"name": "b"}}}', 'a.name must be "a"'),
        (b'{"sandboxes": {"a": {"messagingChannels": "slack"}}}', "Channels must be a list"),
        (b'{"sandboxes": {"a": {"disabledChannels": [1]}}}', "Channels[0] must be a string"),
        (b'{"sandboxes": {"a": {"messaging": {"schemaVersion": 2}}}}', "Version must be 1"),
        (b'{"version": 2, "sessionId": "s"}', "$.version must be 1"),
    ]:
        path.write_bytes(data)
        with refused("invalid_import") as caught:
            await registry.import_(path)
        assert str(path) in str(caught.value)
        assert cause in str(caught.value)
    assert await records(flaky) == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
async def test_a_file_saved_on_windows_reads_the_same(registry, tmp_path, encoding):
    path = registry_file(tmp_path, a=flat_row())
    path.write_bytes(codecs.encode(path.read_text().replace("\n", "\r\n"), encoding))
    await registry.import_(path)
    assert await states(registry, "a") == TWIN


async def test_neither_key_order_nor_a_decimal_point_matters(registry, tmp_path):
    row = plan_row("a")
    row["messaging"]["schemaVersion"] = 1.0
    done = await registry.import_(registry_file(tmp_path, b={"messagingChannels": []}, a=row))
    assert [(name, s.channels) for name, s in done.sandboxes.items()] == [("a", TWIN), ("b", {})]


async def test_what_is_dropped_from_flat_fields_is_reported(registry, flaky, tmp_path):
    row = flat_row(
        messagingChannels=[" Telegram", "telegram", "teams"],
        disabledChannels=["slack"],
        providerCredentialHashes={"TELEGRAM_BOT_TOKEN": TOKEN},
        messagingChannelConfig={
            "TELEGRAM_ALLOWED_IDS": " 11,\r\nodd one ",
            "TELEGRAM_REQUIRE_MENTION": "yes",
            "TELEGRAM_GROUP_POLICY": 1,
            "TELEGRAM_BOT_TOKEN": TOKEN,
            "SLACK_ALLOWED_USERS": "U1",
        },
    )
    done = await registry.import_(registry_file(tmp_path, a=row))
    assert [warning.partition(": dropped ")[2].split(",")[0] for warning in done.warnings] == [
        "$.sandboxes.a.messagingChannels[2]",
        "the pause of slack",
        'the config key "TELEGRAM_BOT_TOKEN"',
        "the hash of TELEGRAM_BOT_TOKEN",
        "the config of slack",
        "TELEGRAM_GROUP_POLICY",
        "TELEGRAM_REQUIRE_MENTION",
    ]
    [telegram] = (await registry.status()).sandboxes["a"].channels.values()
    assert telegram.config == {"TELEGRAM_ALLOWED_IDS": "11,odd one"}
    assert TOKEN not in repr([done, await records(flaky)])


async def test_an_import_never_overrules_the_registry(registry, tmp_path):
    await registry.add("a", "telegram", tokens=OTHER_TELEGRAM)
    await registry.stop("a", "telegram")
    done = await registry.import_(registry_file(tmp_path, a=flat_row()), force=True)
    assert "differs from the file" in done.warnings[0]
    assert await states(registry, "a") == {"telegram": "paused"}


async def test_a_failed_import_commits_no_row(registry, flaky, tmp_path):
    flaky.fault = "refuse"
    with refused("store_unavailable"):
        await registry.import_(registry_file(tmp_path, a=flat_row(), b=legacy_row()))
    assert await records(flaky) == {}


@pytest.mark.parametrize("session", [flat_row(), {"messagingPlan": plan("a")}])
@pytest.mark.parametrize("rows", [{}, {"a": legacy_row()}, None])
async def test_an_unfinished_session_fills_a_gap(registry, tmp_path, session, rows):
    path = session_file(tmp_path, **session)
    done = await registry.import_(path if rows is None else registry_file(tmp_path, **rows))
    assert (done.sandboxes["a"].source, done.sandboxes["a"].channels) == ("session", TWIN)


async def test_a_stale_session_overrides_nothing(registry, tmp_path):
    stale = flat_row(disabledChannels=None, messagingChannelConfig={"TELEGRAM_ALLOWED_IDS": "99"})
    session_file(tmp_path, **stale)
    done = await registry.import_(registry_file(tmp_path, a=flat_row()))
    assert "out of date about a" in done.warnings[0]
    session_file(tmp_path, **stale, sandboxName="destroyed", status="complete")
    await registry.import_(registry_file(tmp_path, a=flat_row()))
    [sandbox] = (await registry.status()).sandboxes.values()
    assert sandbox.channels["whatsapp"].state == "paused"
    assert sandbox.channels["telegram"].config == {"TELEGRAM_ALLOWED_IDS": "11,22"}


async def test_a_session_is_validated_like_a_row(registry, tmp_path):
    path = registry_file(tmp_path, a=flat_row())
    session = session_file(tmp_path, messagingPlan=plan("b")).rename(tmp_path / "elsewhere.json")
    with refused("invalid_import", r"elsewhere.json: \$.messagingPlan.sandboxName must be"):
        await registry.import_(path, session=session)
    session_file(tmp_path).write_text("{")
    with refused("invalid_import", "onboard-session.json, line 1"):
        await registry.import_(path)
    assert (await registry.import_(path, force=True)).sandboxes["a"].channels == TWIN
