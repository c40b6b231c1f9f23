"""`version` and `migrate`: older state is brought up to date, and newer state is never misread."""

from functools import partial

import pytest
from msgspec import Struct

from plugward.sdk import UNSET, Allow, PluginError
from tests.support import KEY
from tests.support.probe import probing

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("kind", ["session", "keyed"])]


class Tally(Struct):
    calls: int
    from_version: int = 0


def at_version(kind, version, type=int, migrate=None):
    """A plugin whose policy reads the value, or overwrites it with the param `value`."""

    def declare(api):
        options = {"version": version, "migrate": migrate}
        if kind == "keyed":
            handle = api.keyed_state("n", type, **options)
        else:
            handle = api.session_extension("n", type, description="A count", **options)
        seen = []

        @api.trusted_tool_policy("use", description="Under test")
        async def use(call, ctx):
            if call.params:
                target = handle.at(KEY) if kind == "keyed" else handle
                return Allow(target.becomes(call.params["value"]))
            seen.append(await ctx.fetch(handle, KEY) if kind == "keyed" else ctx.get(handle))
            return None

        return {"n": handle, "seen": seen}

    return declare


async def write(store, kind, version, value):
    async with probing(store, at_version(kind, version)) as p:
        assert await p.host.check(KEY, "write", {"value": value})


async def test_older_state_is_migrated_on_each_read_and_stored_by_the_next_write(store, kind):
    await write(store, kind, 1, 7)
    async with (
        probing(store, at_version(kind, 1)) as old,
        probing(store, at_version(kind, 3, Tally, migrate=Tally)) as new,
    ):
        assert await new.host.check(KEY, "read", {})
        assert new.seen == [await new.n.get(KEY)] == [Tally(7, from_version=1)]
        assert await old.n.get(KEY) == 7  # so a rollback is safe until the first write

        await new.n.update(KEY, lambda tally: Tally(tally.calls + 1))
        assert await new.n.get(KEY) == Tally(8)


async def test_newer_state_is_neither_read_nor_overwritten(store, kind):
    await write(store, kind, 2, 7)  # the same type, so only the version tells them apart
    async with probing(store, at_version(kind, 1)) as p:
        for params in ({}, {"value": 0}):
            decision = await p.host.check(KEY, "use", params)
            assert (decision.code, decision.plugin_id) == ("state_too_new", "probe")
        for verb in [
            partial(p.n.get, KEY),
            partial(p.n.set, KEY, 0),
            partial(p.n.update, KEY, lambda n: 0),
            partial(p.n.unset, KEY),
            partial(p.api.transaction, lambda tx: tx.get(p.n, KEY)),
            partial(p.api.transaction, lambda tx: tx.set(p.n, KEY, 0)),
            p.n.scan
            if kind == "keyed"
            else partial(p.host.sessions.patch_extension, KEY, "probe", "n", 0),
        ]:
            with pytest.raises(PluginError, match=r"probe/n .* version 2.* version 1; upgrade"):
                await verb()
    async with probing(store, at_version(kind, 2)) as p:
        assert await p.n.get(KEY) == 7


@pytest.mark.parametrize(
    ("version", "migrate", "code"),
    [
        (1, None, "state_invalid"),
        (2, None, "migration_failed"),
        (2, lambda old, version: 1 / 0, "migration_failed"),
        (2, lambda old, version: "the wrong shape", "migration_failed"),
        (2, lambda old, version: UNSET, "migration_failed"),
    ],
)
async def test_state_that_cannot_be_brought_along_denies_and_is_kept(
    memory_location, kind, version, migrate, code
):
    await write(memory_location, kind, 1, 7)
    async with probing(memory_location, at_version(kind, version, Tally, migrate)) as p:
        assert (await p.host.check(KEY, "read", {})).code == code
    async with probing(memory_location, at_version(kind, 1)) as p:
        assert await p.n.get(KEY) == 7
