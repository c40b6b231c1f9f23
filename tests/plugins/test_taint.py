"""The `taint` plugin."""

from functools import partial

import pytest

from plugward.host import Host, LoadError, PluginConfig
from tests.support import KEY, Clock, budget, gather

pytestmark = pytest.mark.anyio


def taint(**settings):
    defaults = {"sources": ["web_*", "browse"], "sinks": ["send_*", "browse"]}
    return PluginConfig("taint", settings=defaults | settings)


async def outcome(host, tool, key=KEY, **options):
    return (await host.check(key, tool, {}, **options)).outcome


async def test_a_source_makes_sinks_ask_until_an_operator_clears_it(store):
    async with Host(store, plugins=[taint()], clock=Clock()) as host:
        assert await outcome(host, "send_mail") == "allow"
        assert await outcome(host, "WEB_fetch", call_id="c1") == "allow"
        assert await outcome(host, "web_search", call_id="c2") == "allow"

    async with Host(store, plugins=[taint()], clock=Clock()) as host:
        source = {"tool": "WEB_fetch", "session_key": KEY, "call_id": "c1"}
        source["at"] = "2030-01-01T00:00:00Z"
        assert (await host.sessions.get(KEY)).slots == {"taint": source}
        assert await outcome(host, "read_file") == "allow"
        assert await outcome(host, "send_mail", "another") == "allow"

        held = await host.check(KEY, "send_mail", {})
        approval = await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        assert "WEB_fetch (call c1)" in approval.asks[0].description
        assert await outcome(host, "send_mail") == "allow"
        assert await outcome(host, "send_mail") == "pending"  # a grant clears nothing

        assert await host.actions.run(KEY, "taint", "clear") == {"cleared": source}
        assert await host.actions.run(KEY, "taint", "clear") == {"cleared": None}
        assert (await host.sessions.get(KEY)).slots == {}
        assert await outcome(host, "send_text") == "allow"


async def test_sinks_can_be_denied_outright():
    async with Host(":memory:", plugins=[taint(action="deny")]) as host:
        await host.check(KEY, "web_fetch", {})
        decision = await host.check(KEY, "send_mail", {})
        assert (decision.code, decision.policy_id) == ("denied", "sinks")
        assert "web_fetch" in decision.reason


async def test_a_source_that_was_not_allowed_taints_nothing():
    async with Host(":memory:", plugins=[taint(), budget(0, tools="web_*")]) as host:
        assert await outcome(host, "web_fetch") == "deny"
        assert await outcome(host, "send_mail") == "allow"


async def test_a_tool_that_is_both_runs_freely_exactly_once(store):
    async with Host(store, plugins=[taint(action="deny")]) as host:
        outcomes = await gather(*[partial(outcome, host, "browse")] * 10)
        assert sorted(outcomes) == ["allow"] + ["deny"] * 9


@pytest.mark.parametrize("reader", ["root", "grandchild"])
async def test_a_family_shares_its_taint(reader):
    family = {"root": None, "child": "root", "grandchild": "child", "sibling": "root"}
    async with Host(":memory:", plugins=[taint(action="deny")]) as host:
        for key, parent in family.items():
            await host.sessions.upsert(key, parent=parent)
        await host.check(reader, "web_fetch", {})
        assert (await host.sessions.get("root")).slots["taint"]["session_key"] == reader
        assert await outcome(host, "send_mail", "newborn", parent="child") == "deny"
        await host.sessions.reset("grandchild")  # no way to wash it off
        assert {await outcome(host, "send_mail", key) for key in family} == {"deny"}
        await host.actions.run("sibling", "taint", "clear")
        assert {await outcome(host, "send_mail", key) for key in family} == {"allow"}


@pytest.mark.parametrize("settings", [{"sinks": []}, {"sources": []}, {"action": "allow"}])
async def test_settings_that_would_guard_nothing_are_refused(settings):
    with pytest.raises(LoadError, match=next(iter(settings))):
        async with Host(":memory:", plugins=[taint(**settings)]):
            pass
