"""The plugin author's test kit. Above all, its assertions must fail when they should."""

from datetime import UTC, datetime, timedelta, timezone

import anyio
import pytest
from msgspec import Struct

from plugward.sdk import (
    Allow,
    Ask,
    Deny,
    NotFoundError,
    Replace,
    UsageError,
    events,
    hookimpl,
    plugin,
)
from plugward.stores import MemoryStore
from plugward.testing import Clock, LoadError, PluginHost, Terminal

pytestmark = pytest.mark.anyio


class Settings(Struct):
    limit: int = 1


class Purse(Struct):
    cents: int = 0


@plugin("shop", settings=Settings)
def shop(api):
    used = api.session_extension("used", int, description="Calls", default=0, inherit=True)
    purses = api.keyed_state("purses", Purse)

    @api.trusted_tool_policy("cap", description="Cap payments", tools="pay")
    def cap(call, ctx):
        count = ctx.get(used)
        return Allow(used.becomes(count + 1)) if count < api.settings.limit else Deny("all spent")

    @api.trusted_tool_policy("confirm", description="Confirm refunds", tools="refund")
    def confirm(call, ctx):
        return Ask("Refund it?", expires_in=60)

    @api.trusted_tool_policy("buggy", description="Crash", tools="crash")
    def buggy(call, ctx):
        return Deny(call.params["misspelt"])

    @api.after_tool_call("shout", tools="read")
    def shout(call, outcome, ctx):
        return Replace(outcome.error or outcome.result.upper())

    @api.tool("balance", description="Show a purse")
    async def balance(params, ctx):
        return (await ctx.fetch(purses, params["of"])).cents

    @api.session_action("forgive", description="Forget the calls")
    async def forgive(params, ctx):
        await used.unset(ctx.session_key)
        return ctx.by

    @api.command("empty", description="Empty a purse")
    async def empty(ctx, name, *, loudly=False):
        with ctx.progress("Emptying") as advance:
            advance(1)
        if not await ctx.confirm("Really?"):
            ctx.warn("kept")
            ctx.fail()
            return None
        ctx.print("EMPTIED" if loudly else "emptied")
        ctx.table(["purse", "cents"], [(name, 0)])
        return await ctx.ask_secret("PIN")

    @api.on(events.SessionReset)
    async def on_reset(event):
        await anyio.sleep(0.01)
        await purses.set("resets", Purse(1))


@pytest.fixture
async def host(plugin_host):
    return await plugin_host(shop)


async def failure(assertion):
    with pytest.raises(AssertionError) as raised:
        await assertion
    return str(raised.value)


async def test_assertions_that_hold_return_the_decision(host):
    assert (await host.assert_allowed("pay", {"cents": 3}, call_id="c")).params == {"cents": 3}
    for by in ("shop", "cap", "shop/cap"):
        assert not await host.assert_denied("pay", reason="spent", by=by, code="denied")
    await host.assert_denied("pay", session="child", parent="test")
    await host.assert_allowed("pay", session="other", principal="ann")
    await host.assert_denied("crash", code="plugin_error", by="buggy")


async def test_a_wrong_outcome_shows_what_each_policy_said(host):
    assert await failure(host.assert_denied("pay", {"cents": 3})) == (
        "expected 'pay' to be denied, but it was allowed\n"
        "  call: pay {'cents': 3} in the session test\n"
        "  policy shop/cap: allow\n"
        "    proposed used = 1"
    )
    assert "policy shop/cap: deny: all spent" in await failure(host.assert_allowed("pay"))
    assert "it was held for approval" in await failure(host.assert_allowed("refund"))
    assert "no hook or policy matched" in await failure(host.assert_pending("refnud"))


async def test_a_wrong_detail_fails(host):
    await host.assert_allowed("pay")
    assert "holds 'frozen'" in await failure(host.assert_denied("pay", reason="frozen"))
    assert "by 'confirm'" in await failure(host.assert_denied("pay", by="confirm"))
    assert "'busy', not 'denied'" in await failure(host.assert_denied("pay", code="busy"))
    assert "holds 'Pay'" in await failure(host.assert_pending("refund", title="Pay"))
    assert "by 'cap'" in await failure(host.assert_pending("refund", by="cap"))


async def test_a_crash_or_a_bad_call_does_not_pass_for_a_denial(host):
    message = await failure(host.assert_denied("crash"))
    assert "not by plugin_error" in message
    assert 'return Deny(call.params["misspelt"])' in message
    assert "not by invalid_value" in await failure(host.assert_denied("pay", {"n": float("nan")}))
    assert "not by missing_root" in await failure(host.assert_denied("pay", parent="nobody"))


async def test_approvals_follow_the_clock(host):
    await host.approve(await host.assert_pending("refund", title="Refund", by="confirm"))
    with pytest.raises(UsageError, match="waits for no approval"):
        await host.approve(await host.assert_allowed("refund"))

    await host.refuse(await host.assert_pending("refund"))
    await host.assert_denied("refund")
    host.clock.advance(minutes=1)
    await host.assert_pending("refund")


async def test_state_is_typed_and_has_its_defaults(host):
    await host.assert_state("used", 0)
    await host.assert_state("purses", None, key="ann")
    await host.set_state("used", 1)
    await host.set_state("purses", Purse(5), key="ann")

    await host.assert_denied("pay", session="child", parent="test")
    assert (await host.state("used", "child"), await host.state("purses", "ann")) == (1, Purse(5))
    assert [entry.key for entry in await host.sessions.list()] == ["child", "test"]
    assert (
        await failure(host.assert_state("used", 2)) == "expected shop/used of 'test' to be 2, not 1"
    )
    assert "the sessions are ['child', 'test']" in await failure(host.assert_state("used", 1, "x"))
    with pytest.raises(NotFoundError, match="did you mean 'purses'"):
        await host.state("purse")

    await host.sessions.reset("test")
    await host.assert_state("purses", Purse(1), key="resets")  # once the handler has run


async def test_call_runs_tools_and_after_hooks(host):
    await host.set_state("purses", Purse(5), key="ann")
    assert await host.call("balance", {"of": "ann"}) == 5
    assert await host.call("read", result="quiet") == "QUIET"
    assert await host.call("read", error="gone") == "gone"
    with pytest.raises(AttributeError):
        await host.call("balance", {"of": "nobody"})
    assert "outcome.result.upper()" in await failure(host.call("read", result=7))
    assert "to be allowed" in await failure(host.call("refund"))


async def test_actions_and_commands(host):
    assert await host.act("forgive", by="ann") == "ann"

    terminal = Terminal(answers=[True, "1234"])
    assert await host.command("empty", "ann", loudly=True, terminal=terminal) == "1234"
    assert (terminal.lines, terminal.prompts) == (["EMPTIED"], ["Really?", "PIN"])
    assert terminal.tables == [[{"purse": "ann", "cents": 0}]]

    await host.command("empty", "ann", terminal=(unattended := Terminal()))
    assert (unattended.warnings, unattended.failed) == (["kept"], True)
    await host.command("empty", "ann", terminal=(quiet := Terminal(json=True, answers=[True, ""])))
    assert quiet.lines == quiet.tables == []
    unanswered = host.command("empty", "ann", terminal=Terminal(answers=[True]))
    assert "'PIN' needs a str" in await failure(unanswered)
    with pytest.raises(NotFoundError, match="did you mean 'empty'"):
        await host.command("emtpy")


async def test_messages_and_injections(plugin_host):
    @plugin("echo")
    def echo(api):
        @api.on(events.MessageAppended)
        async def repeat(event):
            await api.inject(event.session_key, f"{event.message.text} {event.message.owner}")

    with pytest.raises(LoadError, match="may not read transcripts"):
        await plugin_host(echo)
    host = await plugin_host(echo, grants=["transcripts"], trusted=False)
    await host.say("Hello", owner=True)
    assert (await host.next_turn(), await host.next_turn()) == (["Hello True"], [])


async def test_a_reload_or_a_shared_store_keeps_the_state(plugin_host):
    host = await plugin_host(shop, store=(store := MemoryStore()))
    await host.assert_allowed("pay")
    await host.reload(settings={"limit": 2})
    await host.reload()
    await host.assert_allowed("pay")

    await (await plugin_host(shop, store=store)).assert_state("used", 2)
    await (await plugin_host(shop)).assert_state("used", 0)


@plugin("faulty")
def faulty(api):
    api.session_extension("n", int, description="A count", default="none")
    api.on(events.SessionCreated)(lambda event: 1 / 0)
    api.on(events.HostStopping)(lambda event: event.reloaded or [][0])


async def test_a_fault_that_the_host_only_logs_fails_the_test():
    async def run():
        async with PluginHost(faulty) as host:
            await host.assert_allowed("pay")
            await host.reload()

    message = await failure(run())
    assert all(cause in message for cause in ("default is refused", "ZeroDivision", "IndexError"))


async def test_a_fault_that_was_taken_does_not():
    async with PluginHost(faulty) as host:
        assert [fault.code for fault in await host.faults()] == ["rejected_extension"]
        await host.reload(shop)
        assert await host.faults() == []


async def test_a_fault_does_not_hide_the_tests_own_failure():
    with pytest.raises(KeyError):
        async with PluginHost(faulty):
            raise KeyError


async def test_any_kind_of_plugin_can_be_hosted_beside_others(plugin_host):
    started = []

    class Marked:
        requires = "shop"

        @hookimpl
        def plugward_register(self, api):
            api.session_extension("n", int, description="A count", default=3)

            @api.service("note")
            async def note():
                started.append(api.now())

    await (await plugin_host(Marked(), others=[shop])).assert_state("n", 3)
    assert started == []
    host = await plugin_host(Marked(), others=[shop], services=True)
    assert started == [host.clock.now]

    bundled = await plugin_host("budget", settings={"limits": [{"calls": 0}]})
    await bundled.assert_denied("pay", by="budget")


def test_the_fixture_asks_for_the_mark_when_it_is_missing(request):
    with pytest.raises(pytest.fail.Exception, match=r"marked `pytest\.mark\.anyio`"):
        request.getfixturevalue("plugin_host")


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="did you mean 'settings'"):
        PluginHost(shop, setings={})


def test_the_clock_moves_only_when_told():
    clock = Clock(datetime(2030, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))))
    clock.advance(4, minutes=3, hours=2, days=1)
    assert clock() == clock.now == datetime(2030, 1, 2, 2, 3, 4, tzinfo=UTC)
    assert clock.now.tzinfo is UTC
    with pytest.raises(UsageError, match="time zone"):
        clock.set(datetime(2030, 1, 1))  # noqa: DTZ001
