"""With `inherit`, a sub-agent's session uses its root's value."""

from functools import partial

import pytest
from msgspec import structs

from plugward.host import Host, PluginConfig
from plugward.sdk import Allow, NotFoundError, UsageError
from tests.support import budget, gather
from tests.support.probe import probe, probing

pytestmark = pytest.mark.anyio


def declare(api):
    options = {"description": "A count", "default": 0}
    shared = api.session_extension("shared", int, inherit=True, slot_key="shared", **options)
    own = api.session_extension("own", int, **options)

    @api.trusted_tool_policy("count", description="Count calls")
    def count(call, ctx):
        return Allow(shared.becomes(ctx.get(shared) + 1), own.becomes(ctx.get(own) + 1))

    return {"shared": shared, "own": own}


async def family(host):
    for key, parent in (("root", None), ("child", "root"), ("grandchild", "child")):
        await host.sessions.upsert(key, parent=parent)


async def test_every_descendant_reads_and_writes_the_roots_value(store):
    async with probing(store, declare) as p:
        await family(p.host)
        keys = ["root", "child", "grandchild"]
        assert all(await gather(*[partial(p.host.check, key, "pay", {}) for key in keys] * 4))
        assert await p.shared.update("grandchild", lambda n: n + 1) == 13

        assert [await p.shared.get(key) for key in [*keys, "stranger"]] == [13, 13, 13, 0]
        assert [await p.own.get(key) for key in keys] == [4, 4, 4]
        assert [(await p.host.sessions.get(key)).slots for key in keys] == [{"shared": 13}, {}, {}]


async def test_a_child_cannot_shed_the_value_but_a_reset_of_the_root_does(store):
    async with Host(store, plugins=[budget(1)]) as host:
        await family(host)
        assert await host.check("grandchild", "pay", {})
        await host.sessions.reset("grandchild")
        await host.sessions.reset("child")
        await host.cleanup("reset", session_key="grandchild")
        assert not await host.check("grandchild", "pay", {})
        await host.sessions.delete("grandchild")
        assert not await host.check("a new child", "pay", {}, parent="root")

        await host.sessions.reset("root")
        assert await host.check("child", "pay", {})


@pytest.mark.parametrize("deleted", ["root", "child"])
async def test_an_orphan_is_denied_rather_than_given_a_fresh_value(store, deleted):
    async with probing(store, declare) as p:
        await family(p.host)
        await p.host.sessions.delete(deleted)
        assert (await p.host.check("grandchild", "pay", {})).code == "missing_root"
        with pytest.raises(NotFoundError, match=deleted):
            await p.shared.get("grandchild")


async def test_a_parent_is_set_once_and_makes_no_cycle():
    async with probing(":memory:", declare) as p:
        await family(p.host)
        await p.host.sessions.upsert("rich")
        for key, parent in (("child", "rich"), ("root", "grandchild"), ("rich", "rich")):
            assert (await p.host.check(key, "pay", {}, parent=parent)).code == "invalid_parent"
            with pytest.raises(UsageError):
                await p.host.sessions.upsert(key, parent=parent)
        assert (await p.host.check("new", "pay", {}, parent="nobody")).code == "missing_root"
        assert await p.host.sessions.get("new") is None


TAINT = PluginConfig("taint", settings={"sources": "fetch", "sinks": "send", "action": "deny"})


@pytest.mark.parametrize(("first", "then"), [("pay", "pay"), ("fetch", "send")])
@pytest.mark.parametrize("caller", ["late", "its child"])
async def test_naming_a_parent_late_gains_nothing(store, first, then, caller):
    async with Host(store, plugins=[budget(1, tools="pay"), TAINT]) as host, Host(store) as bare:
        for key, parent in (("clean", None), ("late", None), ("its child", "late")):
            await host.sessions.upsert(key, parent=parent)
        assert await host.check(caller, first, {})
        assert (await host.check("late", then, {}, parent="clean")).code == "invalid_parent"
        for each in (host, bare):
            with pytest.raises(UsageError, match="would shed"):
                await each.sessions.upsert("late", parent="clean")
        assert not await host.check(caller, then, {})
        await host.sessions.reset("late")
        assert await host.check("late", "read", {}, parent="clean")


async def test_nor_does_an_import_that_names_one():
    async with Host(":memory:", plugins=[budget(1)]) as host:
        await host.sessions.upsert("clean")
        await host.sessions.upsert("late")
        copy = await host.sessions.dump("late")
        await host.sessions.restore(copy)
        assert await host.check("late", "pay", {})
        restored = await host.sessions.restore(structs.replace(copy, parent="clean"))
        assert (restored.kept, (await host.check("late", "pay", {})).code) == (["parent"], "denied")


async def test_state_that_no_parent_would_hide_is_no_obstacle():
    async with probing(":memory:", declare) as p:
        await p.host.reload(plugins=[probe(declare), budget(1, mode="shadow")])
        await p.host.sessions.upsert("root")
        await p.host.check("late", "pay", {})
        await p.host.session_extension("probe", "shared").unset("late")
        assert await p.host.check("late", "pay", {}, parent="root")
        assert await p.host.session_extension("probe", "own").get("late") == 2


async def test_an_after_hook_still_marks_a_family_whose_root_got_a_parent_during_the_call(store):
    def marking(api):
        marked = api.session_extension("marked", bool, description="M", inherit=True)
        api.after_tool_call("mark")(lambda *_: marked.becomes(True))
        return {"marked": marked}

    async with probing(store, marking) as p:
        await p.host.sessions.upsert("clean")
        decision = await p.host.check("late", "fetch", {})
        await p.host.sessions.upsert("late", parent="clean")
        await p.host.report(decision)
        assert await p.marked.get("late") is True
