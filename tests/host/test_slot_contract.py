"""The 13 cases of OpenClaw's contract for projecting session extensions, with its values."""

import pytest

from plugward.host import Host
from plugward.sdk import UNSET
from tests.support import KEY, trusted

pytestmark = pytest.mark.anyio

SLOT = "approvalSnapshot"
WAITING = {"state": "waiting"}


def declaring(id, slots, project=None):
    """A plugin with one extension for each namespace in `slots`, which gives its slot key."""

    @trusted(id)
    def register(api):
        for namespace, slot_key in slots.items():
            api.session_extension(namespace, description="Test", slot_key=slot_key, project=project)

    return register


async def patch(host, plugin_id, value, namespace="workflow"):
    await host.sessions.upsert(KEY, session_id="session-id")
    await host.sessions.patch_extension(KEY, plugin_id, namespace, value)
    return await entry(host)


async def entry(host):
    return (await host.sessions.get(KEY)).to_json()


async def load(*plugins):
    async with Host(":memory:", plugins=plugins) as host:
        kept = [extension.slot_key for plugin in host.plugins for extension in plugin.extensions]
        return kept, [(d.plugin_id, d.message) for d in host.diagnostics]


async def test_a_projection_fills_its_slot_and_unset_clears_it(store):
    def project(state):
        if not isinstance(state, dict):
            return UNSET
        return {"state": state.get("state"), "title": state.get("title")}

    plugin = declaring("promoted-plugin", {"workflow": SLOT}, project)
    async with Host(store, plugins=[plugin]) as host:
        value = {"state": "executing", "title": "Deploy approval", "internal": 7}
        patched = await patch(host, "promoted-plugin", value)
        assert patched[SLOT] == {"state": "executing", "title": "Deploy approval"}
        await host.sessions.unset_extension(KEY, "promoted-plugin", "workflow")
        assert (await entry(host)).keys() == {"sessionId", "updatedAt"}


async def test_a_failing_projector_clears_the_slot_and_keeps_the_state(store):
    async def later():
        return {"state": "async"}

    def project(state):
        if state.get("fail") == "throw":
            raise ValueError("projection failed")
        return later() if state.get("fail") == "promise" else {"state": state["state"]}

    id = "failing-promoted-plugin"
    async with Host(store, plugins=[declaring(id, {"workflow": SLOT}, project)]) as host:
        for good, bad in [
            ({"state": "ready"}, {"state": "bad", "fail": "throw"}),
            ({"state": "ready-again"}, {"state": "async-bad", "fail": "promise"}),
        ]:
            assert (await patch(host, id, good))[SLOT] == good
            after = await patch(host, id, bad)
            assert SLOT not in after
            assert after["pluginExtensions"][id]["workflow"] == bad


async def test_slot_keys_that_are_entry_fields_are_rejected():
    keys = [
        *("updatedAt", "mainRestartRecovery", "subagentRecovery", "lastRunError", "transcriptPath"),
        *("icon", "contextTokensSource", "sandbox", "pendingFinalDeliveryText"),
        *("execSecurity", "execAsk"),
    ]
    kept, diagnostics = await load(declaring("slot-collision", {key: key for key in keys}))
    assert kept == []
    assert diagnostics == [
        ("slot-collision", f"sessionEntrySlotKey is reserved by SessionEntry: {key}")
        for key in keys
    ]


async def test_slot_keys_that_every_javascript_object_has_are_rejected():
    keys = ["toString", "hasOwnProperty", "valueOf"]
    kept, diagnostics = await load(declaring("object-slot-collision", {key: key for key in keys}))
    assert kept == []
    assert diagnostics == [
        ("object-slot-collision", f"sessionEntrySlotKey is reserved by Object: {key}")
        for key in keys
    ]


async def test_the_first_claim_on_a_slot_key_stays():
    kept, diagnostics = await load(
        declaring("slot-owner", {"workflow": SLOT, "recovery": " approvalSnapshot "}),
        declaring("slot-colliding-plugin", {"workflow": SLOT}),
    )
    assert kept == [SLOT]
    assert diagnostics == [
        ("slot-owner", "sessionEntrySlotKey already registered: approvalSnapshot"),
        ("slot-colliding-plugin", "sessionEntrySlotKey already registered: approvalSnapshot"),
    ]


async def assert_delete_leaves_nothing(host, id):
    assert (await entry(host))[SLOT]
    assert (await host.cleanup("delete", plugin_id=id)).failures == []
    assert (await entry(host)).keys() == {"sessionId", "updatedAt"}


async def test_cleanup_removes_a_slot_with_its_state(store):
    id = "cleanup-promoted-plugin"
    async with Host(store, plugins=[declaring(id, {"workflow": SLOT})]) as host:
        await patch(host, id, WAITING)
        await assert_delete_leaves_nothing(host, id)


async def test_cleanup_uses_the_plugins_that_are_active_at_the_time(store):
    id = "active-cleanup-promoted-plugin"
    async with Host(store) as host:
        await host.reload(plugins=[declaring(id, {"workflow": SLOT})])
        await patch(host, id, WAITING)
        await assert_delete_leaves_nothing(host, id)


async def test_a_restart_clears_a_slot_that_is_no_longer_declared(store):
    id = "restart-promoted-plugin"
    async with Host(store, plugins=[declaring(id, {"workflow": SLOT})]) as host:
        await patch(host, id, WAITING)
        await host.reload(plugins=[declaring(id, {"workflow": None})])
        after = await entry(host)
        assert host.diagnostics == []
    assert after.keys() == {"sessionId", "updatedAt", "pluginExtensions"}
    assert after["pluginExtensions"] == {id: {"workflow": WAITING}}


async def test_a_restart_clears_only_the_stale_slots(store):
    id = "restart-mixed-plugin"
    before = declaring(id, {"workflow": SLOT, "legacy": "legacyApprovalSnapshot"})
    async with Host(store, plugins=[before]) as host:
        await patch(host, id, WAITING)
        await patch(host, id, {"state": "legacy"}, "legacy")
        await host.reload(plugins=[declaring(id, {"workflow": SLOT, "legacy": None})])
        after = await entry(host)
    assert after[SLOT] == WAITING
    assert "legacyApprovalSnapshot" not in after
    assert after["pluginExtensionSlotKeys"] == {id: {"workflow": SLOT}}
    assert after["pluginExtensions"] == {id: {"workflow": WAITING, "legacy": {"state": "legacy"}}}


async def test_a_restart_keeps_a_slot_that_is_still_declared(store):
    id = "restart-preserved-plugin"
    async with Host(store, plugins=[declaring(id, {"workflow": SLOT})]) as host:
        await patch(host, id, WAITING)
        await host.reload(plugins=[declaring(id, {"workflow": SLOT})])
        after = await entry(host)
    assert after[SLOT] == WAITING
    assert after["pluginExtensionSlotKeys"] == {id: {"workflow": SLOT}}
    assert after["pluginExtensions"] == {id: {"workflow": WAITING}}


async def test_cleanup_finds_the_slots_of_a_plugin_that_is_gone(store):
    id = "removed-promoted-plugin"
    async with Host(store, plugins=[declaring(id, {"workflow": SLOT})]) as host:
        await patch(host, id, {"state": "stale"})
    async with Host(store) as host:
        await assert_delete_leaves_nothing(host, id)


async def test_a_policy_reads_its_own_extensions_and_no_configuration(store):
    seen, seen_config = [], []

    @trusted("policy-plugin")
    def plugin(api):
        api.session_extension("policy", description="policy state")
        api.session_extension("second", description="second policy state")

        @api.trusted_tool_policy("inspect-session-state", description="inspect session extension")
        def inspect(call, ctx):
            seen.extend(map(ctx.get, ["policy", "second", "missing"]))
            seen_config.append(getattr(ctx, "config", None))

    async with Host(store, plugins=[plugin]) as host:
        await patch(host, "policy-plugin", {"gate": "open"}, "policy")
        await patch(host, "policy-plugin", {"gate": "second"}, "second")
        assert await host.check(KEY, "apply_patch", {})
        assert await host.check(KEY, "apply_patch", {})
    assert seen == [{"gate": "open"}, {"gate": "second"}, None] * 2
    assert seen_config == [None, None]


async def test_an_extension_without_a_slot_key_has_no_slot(store):
    id = "non-promoted-plugin"
    async with Host(store, plugins=[declaring(id, {"workflow": None})]) as host:
        after = await patch(host, id, {"state": "executing"})
    assert after.keys() == {"sessionId", "updatedAt", "pluginExtensions"}
