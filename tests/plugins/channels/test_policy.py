"""Sends are denied unless the channel is known to be active."""

import anyio
import pytest

from plugward.sdk import Rewrite, StoreError
from tests.plugins.channels.support import (
    SLACK,
    TELEGRAM,
    check,
    legacy_row,
    open_host,
    registry_file,
)
from tests.support import gather, trusted

pytestmark = pytest.mark.anyio


async def test_each_denial_gives_its_reason(host, registry, gateway, tmp_path):
    await registry.add("a", "slack", tokens=SLACK)
    await registry.add("a", "whatsapp")
    await registry.stop("a", "whatsapp")
    assert await check(host, "a", "slack")
    gateway.up = False
    await registry.import_(registry_file(tmp_path, old=legacy_row()))
    for sandbox, channel, reason in [
        ("a", "whatsapp", "whatsapp is paused"),
        ("a", "telegram", "telegram is not configured"),
        ("b", "slack", "slack is not configured"),
        ("old", "slack", "it is unknown whether"),
        (None, "slack", "names no principal"),
        ("a", "slack", "cannot be checked"),
    ]:
        decision = await check(host, sandbox, channel)
        assert (decision.code, decision.policy_id) == ("denied", channel)
        assert reason in decision.reason
    gateway.up = True
    gateway.secrets.popitem()
    assert "is missing" in (await check(host, "a", "slack")).reason
    assert await host.check("chat", "read_file", {})


async def test_a_stop_holds_at_the_next_call_on_every_host(store, bot, gateway):
    async with (
        open_host(store, bot.url, gateway=gateway) as agent,
        open_host(store, bot.url, gateway=gateway) as operator,
    ):
        registry = operator.facade("channels")
        await registry.add("a", "telegram", tokens=TELEGRAM)
        assert await check(agent, "a")
        await registry.stop("a", "telegram")
        assert not await check(agent, "a")
        await registry.start("a", "telegram")
        assert await check(agent, "a")


async def test_a_call_that_meets_a_rebuild_is_not_denied(host, registry, gateway):
    async def rebuild(verb, name):
        if verb == "probe":
            gateway.before = None
            started.set()
            await finished.wait()

    async def operator():
        await started.wait()
        await registry.rebuild("a")
        finished.set()

    await registry.add("a", "telegram", tokens=TELEGRAM)
    started, finished, gateway.before = anyio.Event(), anyio.Event(), rebuild
    decision, _ = await gather(lambda: check(host, "a"), operator)
    assert decision.allowed


async def test_a_tool_that_names_its_channel_is_judged_on_the_final_params(bot, gateway):
    @trusted("router")
    def router(api):
        @api.before_tool_call("route")
        def route(call, ctx):
            return Rewrite({"via": "telegram"}) if call.params.get("urgent") else None

    settings = {"gateway": gateway, "channel_params": {"message": "via"}}
    async with open_host(":memory:", bot.url, plugins=[router], **settings) as host:
        await host.facade("channels").add("a", "slack", tokens=SLACK)

        async def allowed(principal="a", **params):
            return (await host.check("chat", "Message", params, principal=principal)).allowed

        assert await allowed(via=" Slack")
        assert not await allowed(via="slack", urgent=True)
        assert not await allowed(via="irc")
        assert not await allowed(via=["slack"])
        assert not await allowed()
        assert not await allowed("b", via="slack", sandbox="a")


async def test_a_store_that_cannot_be_read_denies(host, registry, flaky, monkeypatch):
    def read_nowait(keys):
        if any("/sandboxes/" in key for key in keys):
            raise StoreError("the disk failed")
        return working(keys)

    await registry.add("a", "whatsapp")
    working = flaky.read_nowait
    monkeypatch.setattr(flaky, "read_nowait", read_nowait)
    assert (await check(host, "a", "whatsapp")).code == "store_unavailable"


async def test_the_model_is_offered_sending_and_nothing_else(host, bot):
    assert [tool.name for tool in host.tools] == ["send_message"]
    async with open_host(":memory:", bot.url, send_tool="") as without:
        assert without.tools == []
        assert await without.check("chat", "send_message", {})
