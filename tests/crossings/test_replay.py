"""Replay beside a second worker, a reset and secrets."""

import pytest

from plugward.host import Host, PluginConfig
from plugward.sdk import Deny, Rewrite
from tests.support import KEY, Clock, trusted
from tests.support.stores import Meddled

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


async def replay(host, *plugins):
    async with host.decisions.replay(plugins) as results:
        return [result async for result in results]


@trusted("once")
def once(api):
    has_read = api.session_extension("read", bool, description="Whether it has read")

    @api.trusted_tool_policy("send", description="Not after a read", tools="send")
    def send(call, ctx):
        return Deny("it has read") if ctx.get(has_read) else None

    @api.after_tool_call("note", tools="read")
    def note(call, outcome, ctx):
        return has_read.becomes(True)


async def test_a_report_that_another_worker_logged_before_its_call_still_counts(memory_location):
    slow = Meddled(memory_location)
    async with Host(slow, plugins=[once]) as one, Host(memory_location, plugins=[once]) as two:
        await two.sessions.upsert(KEY)
        _, release = slow.hold_next_commit()
        await two.report(await one.check(KEY, "read", {}))
        release.set()
        await one.flush()
        assert not await two.check(KEY, "send", {})
        assert [result.outcome for result in await replay(two, once)] == ["allow", "deny"]


async def test_a_secret_that_the_other_config_adds_is_not_shown_in_its_reason():
    @trusted("signer")
    def signer(api):
        api.before_tool_call("sign")(lambda call, ctx: Rewrite({"password": "hunter2hunter2"}))

        @api.trusted_tool_policy("quote", description="Quotes the call")
        def quote(call, ctx):
            return Deny(f"not with {call.params['password']}")

    async with Host(":memory:") as host:
        await host.check(KEY, "pay", {})
        [result] = await replay(host, signer)
    assert result.reason == "not with [redacted]"


async def test_what_the_owner_said_before_a_reset_vouches_for_nothing_after_it():
    sinks = [{"tools": ["send"], "params": {"to": "email"}}]
    settings = {"sources": ["fetch"], "sinks": sinks}
    provenance = PluginConfig("provenance", settings=settings)
    async with Host(":memory:", clock=Clock()) as host:
        await host.sessions.append_message(KEY, role="user", content="To a@b.org", owner=True)
        for _ in range(2):
            await host.check(KEY, "fetch", {})
            await host.check(KEY, "send", {"to": "a@b.org"})
            await host.sessions.reset(KEY)
        outcomes = [result.outcome for result in await replay(host, provenance)]
    assert outcomes == ["allow", "allow", "allow", "pending"]
