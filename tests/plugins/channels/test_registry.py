"""What each operation does to a sandbox, and what it refuses."""

import stat

import pytest

from plugward.host import Host, LoadError
from tests.plugins.channels.support import (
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

pytestmark = pytest.mark.anyio


async def config(registry, channel="telegram"):
    return (await registry.status("a")).sandboxes["a"].channels[channel].config


async def findings(registry):
    return [(finding.level, finding.code) for finding in (await registry.doctor()).findings]


async def test_hosts_follow_the_active_channels(store, bot, tmp_path):
    async with open_host(store, bot.url, credentials_dir=tmp_path / "keys") as host:
        registry = host.facade("channels")
        await registry.add("a", " Telegram ", tokens=TELEGRAM)
        assert await registry.allowed_hosts("a") == ["api.telegram.org"]
        await registry.stop("a", "telegram")
        assert await registry.allowed_hosts("a") == []
        assert tokens_in(tmp_path / "keys") == [TOKEN]
        await registry.start("a", "telegram")
        assert await registry.allowed_hosts("a") == ["api.telegram.org"]
        await registry.remove("a", "telegram")
        assert await registry.allowed_hosts("a") == tokens_in(tmp_path / "keys") == []
        assert await states(registry, "a") == {}
    assert bot.requests == []


@pytest.mark.parametrize("verb", ["stop", "start"])
async def test_only_a_configured_channel_can_be_stopped_or_started(registry, flaky, verb):
    await registry.add("a", "telegram", tokens=TELEGRAM)
    before = await records(flaky)
    assert before
    for force in (False, True):
        with refused("channel_unconfigured"):
            await getattr(registry, verb)("a", "slack", force=force)
    with refused("unknown_sandbox"):
        await getattr(registry, verb)("b", "telegram")
    assert await records(flaky) == before


async def test_asking_for_the_current_state_changes_nothing(registry, flaky):
    await registry.add("a", "telegram", tokens=TELEGRAM)
    before = await records(flaky)
    assert not (await registry.start("a", "telegram")).changed
    assert not (await registry.remove("a", "slack")).changed
    assert await records(flaky) == before
    assert (await registry.stop("a", "telegram")).changed
    assert not (await registry.stop("a", "telegram")).changed


async def test_a_removed_channel_leaves_no_pause_or_config_behind(registry):
    await registry.add("a", "telegram", tokens=TELEGRAM, config={"TELEGRAM_ALLOWED_IDS": "1"})
    await registry.stop("a", "telegram")
    await registry.remove("a", "telegram")
    assert (await registry.add("a", "telegram", tokens=TELEGRAM)).channels == {"telegram": "active"}
    assert await config(registry) == {}


async def test_adding_again_changes_what_is_given_and_keeps_the_rest(registry, gateway):
    await registry.add("a", "telegram", tokens=TELEGRAM, config={"TELEGRAM_CHAT_ID": " 1, 2,1,\n"})
    await registry.stop("a", "telegram")
    await registry.add("a", "telegram", config={"TELEGRAM_REQUIRE_MENTION": "0"})
    assert list(gateway.secrets.values()) == [TOKEN]
    result = await registry.add("a", "telegram", tokens=OTHER_TELEGRAM)
    assert list(gateway.secrets.values()) == [OTHER_TOKEN]
    assert result.channels == {"telegram": "paused"}
    assert "stays paused" in result.warnings[0]
    assert await config(registry) == {
        "TELEGRAM_ALLOWED_IDS": "1,2",
        "TELEGRAM_REQUIRE_MENTION": "0",
    }


async def test_a_canonical_key_beats_its_alias(registry):
    given = {"TELEGRAM_CHAT_ID": "2", "TELEGRAM_ALLOWED_IDS": "1"}
    await registry.add("a", "telegram", tokens=TELEGRAM, config=given)
    assert await config(registry) == {"TELEGRAM_ALLOWED_IDS": "1"}


async def test_an_odd_discord_id_only_warns(registry):
    tokens, given = {"DISCORD_BOT_TOKEN": "made-up"}, {"DISCORD_USER_ID": "me"}
    result = await registry.add("a", "discord", tokens=tokens, config=given)
    assert "DISCORD_USER_ID" in result.warnings[0]
    assert await config(registry, "discord") == given


BAD_CONFIG = "invalid_channel_config"


async def test_bad_input_is_refused_without_being_quoted(registry, flaky, gateway):
    wechat = {"WECHAT_BOT_TOKEN": "made-up"}
    for sandbox, channel, tokens, given, code, cause in [
        ("a", "telegran", {}, {}, "unknown_channel", "did you mean 'telegram'"),
        ("a", TOKEN, {}, {}, "unknown_channel", "the channels are"),
        (TOKEN, "whatsapp", {}, {}, "invalid_sandbox", "looks like a token"),
        (" a", "whatsapp", {}, {}, "invalid_sandbox", "either end"),
        ("a\x1b", "whatsapp", {}, {}, "invalid_sandbox", "printable"),
        ("a" * 129, "whatsapp", {}, {}, "invalid_sandbox", "128"),
        ("a", "telegram", {"TELEGRAM_BOT_TOKEN": " "}, {}, "missing_token", "TELEGRAM_BOT_TOKEN"),
        ("a", "telegram", {"TELEGRAM_BOT_TOKEN": f"{TOKEN}\nx"}, {}, "invalid_token", "no spaces"),
        ("a", "telegram", {TOKEN: TOKEN}, {}, "invalid_token", "it takes TELEGRAM_BOT_TOKEN"),
        ("a", "slack", {"SLACK_BOT_TOKEN": "xoxb-1"}, {}, "missing_token", "SLACK_APP_TOKEN"),
        ("a", "slack", SLACK | {"SLACK_BOT_TOKEN": TOKEN}, {}, "invalid_token", "xoxb-"),
        ("a", "telegram", TELEGRAM, {"TELEGRAM_REQUIRE_MENTION": "yes"}, BAD_CONFIG, "0, 1"),
        ("a", "telegram", TELEGRAM, {"TELEGRAM_ALLOWED_IDS": "1,2 3"}, BAD_CONFIG, "number 2"),
        ("a", "telegram", TELEGRAM, {"SLACK_ALLOWED_USERS": "U1"}, BAD_CONFIG, "has no key"),
        ("a", "whatsapp", {}, {"WHATSAPP_ALLOWED_IDS": TOKEN}, BAD_CONFIG, "looks like a token"),
        ("a", "wechat", wechat, {}, BAD_CONFIG, "needs WECHAT_ACCOUNT_ID"),
        ("a", "wechat", wechat, {"WECHAT_ACCOUNT_ID": "made-up"}, BAD_CONFIG, "holds a token"),
    ]:
        with refused(code, cause) as caught:
            await registry.add(sandbox, channel, tokens=tokens, config=given)
        assert "made-up" not in str(caught.value)
    assert await records(flaky) == gateway.secrets == {}


async def test_a_dry_run_gives_the_verdict_and_changes_nothing(registry, flaky, gateway):
    await registry.add("a", "telegram", tokens=TELEGRAM)
    await registry.add("empty", "whatsapp")
    await registry.remove("empty", "whatsapp")
    before = await records(flaky), dict(gateway.secrets)
    results = [
        await registry.add("b", "slack", tokens=SLACK, dry_run=True),
        await registry.stop("a", "telegram", dry_run=True),
        await registry.remove("a", "telegram", dry_run=True),
        await registry.rebuild("a", dry_run=True),
        await registry.forget("empty", dry_run=True),
    ]
    assert all(result.changed and result.dry_run for result in results)
    with refused("matching_token"):
        await registry.add("b", "telegram", tokens=TELEGRAM, dry_run=True)
    assert (await records(flaky), gateway.secrets) == before


async def test_only_an_empty_sandbox_can_be_forgotten(registry, flaky):
    await registry.add("a", "whatsapp")
    with refused("sandbox_not_empty"):
        await registry.forget("a")
    await registry.remove("a", "whatsapp")
    await registry.forget("a")
    assert await records(flaky) == {}


async def test_rebuild_keeps_everything_and_needs_no_token(host, registry, gateway):
    await registry.add("a", "telegram", tokens=TELEGRAM, config={"TELEGRAM_ALLOWED_IDS": "1"})
    await registry.add("a", "slack", tokens=SLACK)
    await registry.stop("a", "slack")
    before, held = await registry.status(), dict(gateway.secrets)
    assert (await registry.rebuild("a")).warnings == []
    assert await registry.status() == before
    assert sorted(gateway.secrets.values()) == sorted(held.values())
    assert gateway.secrets.keys().isdisjoint(held)
    assert await check(host, "a")


async def test_a_pause_made_during_a_rebuild_survives_it(registry, gateway):
    async def pause(verb, name):
        if verb == "put":
            await registry.stop("a", "telegram")

    await registry.add("a", "telegram", tokens=TELEGRAM)
    gateway.before = pause
    assert (await registry.rebuild("a")).channels == {"telegram": "paused"}


async def test_a_token_swapped_inside_the_gateway_is_noticed(registry, gateway):
    await registry.add("a", "telegram", tokens=TELEGRAM)
    await registry.add("b", "telegram", tokens=OTHER_TELEGRAM)
    gateway.secrets = dict.fromkeys(gateway.secrets, TOKEN)
    assert await findings(registry) == [("ok", "channels"), ("fail", "credential_changed")]
    with refused("credential_changed"):
        await registry.rebuild("b")
    assert "matching-token" in (await registry.rebuild("b", force=True)).warnings[-1]


async def test_doctor_says_ok_only_of_what_it_checked(registry, gateway):
    assert await findings(registry) == [("info", "no_sandboxes")]
    await registry.add("a", "telegram", tokens=TELEGRAM)
    assert await findings(registry) == [("ok", "channels")]
    gateway.fail("resolve")
    assert await findings(registry) == [("warn", "gateway_unavailable")]
    gateway.before, gateway.up = None, False
    assert await findings(registry) == [("warn", "gateway_unavailable"), ("info", "channels")]
    gateway.up, gateway.secrets = True, {}
    assert await findings(registry) == [("fail", "credential_missing")]
    await registry.stop("a", "telegram")
    assert await findings(registry) == [("info", "channels")]


async def test_local_tokens_are_for_their_owner_only(bot, tmp_path):
    folder = tmp_path / "state/plugward/credentials"
    async with open_host(":memory:", bot.url) as host:
        registry = host.facade("channels")
        await registry.status()
        assert not folder.exists()
        await registry.add("a", "telegram", tokens=TELEGRAM)
        [file] = folder.iterdir()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
        file.chmod(0o644)
        assert await findings(registry) == [("warn", "credential_exposed")]
        await registry.rebuild("a")
        assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o600]


@pytest.mark.parametrize("sandbox", ["../up", "a/b", "機" * 128])
async def test_any_principal_can_be_a_sandbox(bot, tmp_path, sandbox):
    async with open_host(":memory:", bot.url, credentials_dir=tmp_path / "keys") as host:
        await host.facade("channels").add(sandbox, "telegram", tokens=TELEGRAM)
        assert await check(host, sandbox)
    assert [path.name for path in tmp_path.iterdir()] == ["keys"]
    assert tokens_in(tmp_path / "keys") == [TOKEN]


async def test_a_local_folder_that_cannot_be_used_is_not_read_as_empty(bot, tmp_path):
    async with open_host(":memory:", bot.url, credentials_dir=tmp_path / "keys") as host:
        registry = host.facade("channels")
        await registry.add("a", "telegram", tokens=TELEGRAM)
        (tmp_path / "keys").rename(tmp_path / "moved")
        assert "is missing" in (await check(host, "a")).reason
        (tmp_path / "keys").touch()
        assert "cannot be checked" in (await check(host, "a")).reason
        with refused("gateway_unavailable"):
            await registry.add("b", "slack", tokens=SLACK)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tools": {"slak": "post"}}, "did you mean 'slack'"),
        ({"telegram_api": "http://bots.invalid"}, "must be https"),
        ({"telegram_api": "http://127.0.0.1/?x"}, "no user, query"),
        ({"gateway": "no_such_module:make"}, "cannot be imported"),
        ({"gateway": "builtins:object"}, "a gateway has"),
        ({"gateway": "builtins:object", "credentials_dir": "keys"}, "for the local gateway"),
    ],
)
async def test_bad_settings_stop_the_host(bot, settings, cause):
    settings = {"channels": {"telegram_api": bot.url} | settings}
    with pytest.raises(LoadError, match=cause):
        async with Host(":memory:", plugins=["channels"], settings=settings):
            pass


async def test_erasing_a_principal_removes_its_sandbox_with_its_tokens(host, registry, gateway):
    await registry.add("zelda", "telegram", tokens=TELEGRAM)
    await registry.add("b", "telegram", tokens=OTHER_TELEGRAM)
    result = await host.erase("zelda")
    assert (result.plugins, result.failures, result.unasked) == ({"channels": 1}, [], [])
    assert "zelda" not in repr(await host.store.scan("", limit=100))
    assert list(gateway.secrets.values()) == [OTHER_TOKEN]
