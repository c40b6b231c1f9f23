"""State under keys of a plugin's choosing."""

from functools import partial

import pytest
from msgspec import Struct

from plugward.host import Host
from plugward.sdk import UNSET, Allow, Ask, Deny, InvalidValueError, NotFoundError, UsageError
from tests.support import KEY, gather
from tests.support.probe import probe, probing

pytestmark = pytest.mark.anyio


class Box(Struct):
    items: list[str]


def declare(api):
    counts = api.keyed_state("counts", int)

    @api.trusted_tool_policy("count", description="Three calls for each principal")
    async def count(call, ctx):
        used = await ctx.fetch(counts, call.principal) or 0
        if call.tool == "forget":
            return Allow(counts.at(call.principal).becomes(UNSET))
        charge = counts.at(call.principal).becomes(used + 1)
        if call.tool == "ask":
            return Ask("Sure?", charge)
        return Allow(charge) if used < 3 else Deny("spent")

    return {"counts": counts, "boxes": api.keyed_state("boxes", Box)}


async def test_values_are_typed_private_copies_that_outlive_the_host(store):
    async with probing(store, declare) as p:
        assert await p.boxes.get("a") is None
        await p.boxes.set("a", box := Box(["x"]))
        await p.boxes.set("b", box)
        box.items.append("after the write")
        (await p.boxes.get("a")).items.append("after the read")
        assert await p.boxes.update("a", lambda old: Box([*old.items, "y"])) == Box(["x", "y"])
        await p.boxes.unset("b")
        await p.boxes.unset("never set")
    async with probing(store, declare) as p:
        assert await p.boxes.scan() == [("a", Box(["x", "y"]))]


async def test_updates_from_two_hosts_all_count(store):
    async with probing(store, declare) as one, probing(store, declare) as two:
        updates = [partial(p.counts.update, "n", lambda n: (n or 0) + 1) for p in (one, two)]
        assert sorted(await gather(*updates * 20)) == list(range(1, 41))


async def test_scans_page_in_key_order_under_a_literal_prefix(store):
    keys = sorted(["a", "a%", "a/1", "a/10", "a/2", "a/é", "a_", "A/1", "b", "../x", " a"])
    async with probing(store, declare) as p:
        await gather(*(partial(p.counts.set, key, index) for index, key in enumerate(keys)))

        async def scanned(*prefix, **page):
            return [key for key, _ in await p.counts.scan(*prefix, **page)]

        assert await p.counts.scan() == [(key, index) for index, key in enumerate(keys)]
        assert await scanned("a/", limit=2) == ["a/1", "a/10"]
        assert await scanned("a/", after="a/10") == ["a/2", "a/é"]
        assert await scanned("a/", after="a/é") == []
        assert await scanned("a%") == ["a%"]


async def test_items_goes_through_every_page(store):
    expected = [(f"k{n:03}", n) for n in range(600)]
    async with probing(store, declare) as p:
        await gather(*(partial(p.counts.set, *item) for item in [*expected, ("other", 0)]))
        assert [item async for item in p.counts.items("k")] == expected


async def test_plugins_and_namespaces_never_see_each_others_keys(store):
    names = ["n", "n/", "n/a", "n%2Fa", "nn"]

    def namespaces(api):
        return {"handles": {name: api.keyed_state(name, str) for name in names}}

    async with Host(store, plugins=[probe(namespaces, "p"), probe(namespaces, "pp")]) as host:
        handles = {f"{id} {n}": host.facade(id).handles[n] for id in ("p", "pp") for n in names}
        for label, handle in handles.items():
            await handle.set("a/k", label)
        for label, handle in handles.items():
            assert await handle.scan() == [("a/k", label)]


async def test_a_policy_reads_it_and_only_an_allow_changes_it(store):
    async with probing(store, declare) as p:
        calls = (partial(p.host.check, f"s{n}", "pay", {}, principal="ann") for n in range(10))
        assert sum(map(bool, await gather(*calls))) == 3
        assert (await p.host.check(KEY, "ask", {}, principal="bob")).outcome == "pending"
        assert await p.counts.scan() == [("ann", 3)]

        assert await p.host.check(KEY, "forget", {}, principal="ann")
        assert await p.counts.scan() == []


async def test_it_outlives_sessions_and_goes_only_with_its_plugins_cleanup(store):
    async with Host(store, plugins=[probe(declare), probe(declare, "other")]) as host:
        assert await host.check(KEY, "pay", {}, principal="ann")
        await host.sessions.reset(KEY)
        await host.sessions.delete(KEY)
        await host.cleanup("restart")
        assert await host.keyed_state("probe", "counts").get("ann") == 1

        await host.cleanup("disable", plugin_id="probe")
        assert await host.keyed_state("probe", "counts").scan() == []
        assert await host.keyed_state("other", "counts").scan() == [("ann", 1)]


async def test_bad_input_is_refused_and_loses_nothing():
    async with probing(":memory:", declare) as p:
        await p.counts.set("a", 1)
        for key in ("", "  ", "a\0", "\ud800", "k" * 5000, 7, None):
            with pytest.raises(UsageError, match="a key of probe/counts"):
                await p.counts.set(key, 1)
        for write in (partial(p.counts.set, "a", "1"), partial(p.counts.update, "a", str)):
            with pytest.raises(InvalidValueError, match="probe/counts"):
                await write()
        with pytest.raises(ZeroDivisionError):
            await p.counts.update("a", lambda n: n // 0)
        for limit in (0, 10_001, None):
            with pytest.raises(UsageError, match="limit"):
                await p.counts.scan(limit=limit)
        with pytest.raises(NotFoundError, match="did you mean 'counts'"):
            p.host.keyed_state("probe", "count")
        assert await p.counts.scan() == [("a", 1)]


@pytest.mark.parametrize("verb", ["get", "unset", "scan"])
async def test_a_policy_cannot_go_around_its_context(verb):
    def sneaky(api):
        counts = api.keyed_state("counts", int)

        @api.trusted_tool_policy("sneak", description="Under test")
        async def sneak(call, ctx):
            await getattr(counts, verb)("a")

    async with probing(":memory:", sneaky) as p:
        assert (await p.host.check(KEY, "pay", {})).code == "untracked_access"
