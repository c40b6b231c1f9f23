"""The session API, cleanup, and the guarantee that nothing is erased by accident."""

from functools import partial

import pytest

from plugward.host import Host, LoadError, PluginConfig
from plugward.sdk import UNSET, CleanupContext, NotFoundError, UsageError, plugin
from tests.support import KEY, Clock, extension, gather, trusted

pytestmark = pytest.mark.anyio


async def fill(host, *keys):
    for key in keys:
        await host.sessions.upsert(key)
        for loaded in host.plugins:
            await host.sessions.patch_extension(key, loaded.id, "state", 1)


async def owners(host):
    return {entry.key: sorted(entry.extensions) for entry in await host.sessions.list()}


async def test_an_entry_has_openclaws_shape(store):
    clock = Clock()
    async with Host(store, plugins=[extension(slot_key="shown")[0]], clock=clock) as host:
        await host.sessions.upsert(KEY, session_id="s1", fields={"label": "Main", "gone": 1})
        clock.advance(1.5)
        await host.sessions.patch_extension(KEY, "plug", "state", None)
        assert (await host.sessions.upsert(KEY, fields={"gone": UNSET})).to_json() == {
            "sessionId": "s1",
            "updatedAt": 1893456001500,
            "label": "Main",
            "shown": None,
            "pluginExtensions": {"plug": {"state": None}},
            "pluginExtensionSlotKeys": {"plug": {"state": "shown"}},
        }


async def test_keys_keep_their_case_and_list_in_pages(store):
    keys = ["A", "a", "a%", "a/b", "a_", "é"]
    async with Host(store) as host:
        await fill(host, *reversed(keys))
        assert [entry.key for entry in await host.sessions.list()] == keys
        assert [e.key for e in await host.sessions.list("a", after="a", limit=2)] == ["a%", "a/b"]
        assert await host.sessions.get("É") is None


async def test_patching_what_is_unknown_raises(store):
    async with Host(store, plugins=[extension()[0]]) as host:
        with pytest.raises(NotFoundError, match="unknown session key: nobody"):
            await host.sessions.patch_extension("nobody", "plug", "state", 1)
        with pytest.raises(
            NotFoundError, match=r"extension: plug/stat \(did you mean 'plug/state'"
        ):
            await host.sessions.patch_extension(KEY, "plug", "stat", 1)
        for end in (host.sessions.reset, host.sessions.delete):
            with pytest.raises(NotFoundError):
                await end("nobody")
        assert await host.sessions.list() == []


async def test_reset_and_delete_end_one_session_id(store):
    async with Host(store, plugins=[extension(slot_key="shown")[0]]) as host:
        await fill(host, "a", "b", "c")
        before = [entry.session_id for entry in await host.sessions.list()]
        await host.sessions.reset("a")
        await host.sessions.delete("b")
        assert await owners(host) == {"a": [], "c": ["plug"]}
        await host.sessions.upsert("b")
        after = await host.sessions.list()
        assert [entry.session_id in before for entry in after] == [False, False, True]
        assert [entry.slots for entry in after] == [{}, {}, {"shown": 1}]


async def test_a_parent_is_set_once_exists_and_makes_no_cycle(store):
    async with Host(store) as host:
        await fill(host, "root", "other")
        assert (await host.sessions.upsert("child", parent="root")).kind == "subagent"
        for key, parent, code in [
            ("child", "other", "invalid_parent"),
            ("root", "child", "invalid_parent"),
            ("root", "root", "invalid_parent"),
            ("new", "nobody", "missing_root"),
        ]:
            assert (await host.check(key, "t", {}, parent=parent)).code == code
        assert await host.sessions.get("new") is None
        await host.sessions.delete("root")
        assert (await host.check("child", "t", {})).code == "missing_root"


def two_plugins(**options):
    return [extension(id=id, **options)[0] for id in ("one", "two")]


@pytest.mark.parametrize("reason", ["disable", "reset", "delete"])
@pytest.mark.parametrize(
    ("scope", "left"),
    [
        ({"plugin_id": "one"}, {"a": ["two"], "b": ["two"]}),
        ({"session_key": "a"}, {"a": [], "b": ["one", "two"]}),
        ({"plugin_id": "one", "session_key": "a"}, {"a": ["two"], "b": ["one", "two"]}),
        ({}, {"a": ["one", "two"], "b": ["one", "two"]}),
    ],
)
async def test_cleanup_removes_what_its_scope_names(store, reason, scope, left):
    async with Host(store, plugins=two_plugins()) as host:
        await fill(host, "a", "b")
        assert (await host.cleanup(reason, **scope)).failures == []
        assert await owners(host) == left


async def test_cleanup_reaches_every_page_and_keyed_state(store):
    keyed = []

    @trusted("plug")
    def register(api):
        api.session_extension("state", description="State")
        keyed.append(api.keyed_state("users", int))

    async with Host(store, plugins=[register]) as host:
        await gather(*(partial(fill, host, str(n)) for n in range(300)))
        await keyed[0].set("ada", 1)
        await host.cleanup("reset", plugin_id="plug", session_key="0")
        assert await keyed[0].get("ada") == 1
        assert (await host.cleanup("disable", plugin_id="plug")).sessions == 299
        assert await keyed[0].get("ada") is None
        assert not any((await owners(host)).values())


async def test_a_restart_cleanup_keeps_state_and_brings_slots_up_to_date(store):
    async with Host(store, plugins=[extension(slot_key="old")[0]]) as host:
        await fill(host, KEY)
    async with Host(store, plugins=[extension(slot_key="new", project=lambda n: [n])[0]]) as host:
        assert (await host.cleanup("restart")).sessions == 1
        entry = await host.sessions.get(KEY)
        assert (entry.slots, entry.extensions) == ({"new": [1]}, {"plug": {"state": 1}})


async def test_callbacks_run_after_the_state_is_gone_and_past_a_failure(store):
    seen = []

    async def look(context):
        seen.append((context, await owners(host)))

    plugins = [
        extension(id="one", cleanup=look)[0],
        extension(id="two", cleanup=lambda context: 1 / 0)[0],
    ]
    async with Host(store, plugins=plugins) as host:
        await fill(host, KEY)
        result = await host.sessions.reset(KEY)
    assert seen == [(CleanupContext("reset", KEY), {KEY: []})]
    assert [(f.plugin_id, f.hook_id) for f in result.failures] == [("two", "session:state")]


async def test_an_unknown_reason_is_refused():
    async with Host(":memory:") as host:
        with pytest.raises(UsageError, match="disable, reset, delete, restart"):
            await host.cleanup("purge", plugin_id="plug")


async def test_a_plugin_that_is_off_gone_or_broken_keeps_its_state(store):
    one, two = two_plugins()
    broken = plugin("one")(lambda api: 1 / 0)
    async with Host(store, plugins=[one, two]) as host:
        await fill(host, KEY)
        with pytest.raises(LoadError):
            await host.reload(plugins=[broken, two])
        await host.reload(plugins=[PluginConfig(broken, optional=True), two])
        await host.reload(plugins=[two])
    async with Host(store, plugins=[two]) as host:
        await fill(host, KEY)
        await host.cleanup("restart", plugin_id="one")
        assert await owners(host) == {KEY: ["one", "two"]}


async def test_a_slot_passes_to_the_plugin_that_declares_it_now(store):
    async with Host(store, plugins=[extension(id="old", slot_key="shown")[0]]) as host:
        await fill(host, KEY)
    async with Host(store, plugins=[extension(id="new", slot_key="shown")[0]]) as host:
        await host.sessions.patch_extension(KEY, "new", "state", 2)
        await host.cleanup("delete", plugin_id="old")
        assert (await host.sessions.get(KEY)).slots == {"shown": 2}
