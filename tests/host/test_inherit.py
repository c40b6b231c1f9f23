"""With `inherit`, a sub-agent's session uses its root's value."""

from functools import partial

import pytest

from plugward.host import Host
from plugward.sdk import Allow, NotFoundError, UsageError
from tests.support import budget, gather
from tests.support.probe import probing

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
