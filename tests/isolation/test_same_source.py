"""One plugin, used in every way, does the same in the host and in a process of its own."""

import dataclasses
import math
from pathlib import Path

import anyio
import msgspec
import pytest

from plugward.host import Host, PluginConfig
from plugward.sdk import PlugwardError, UsageError
from plugward.stores import MemoryStore
from tests.isolation.support import both_backends, children
from tests.support import Clock
from tests.support.probe import until

pytestmark = pytest.mark.anyio

SETTINGS = {"limit": math.inf, "folder": Path("notes")}
NEAR = PluginConfig(
    Path(__file__).with_name("whole_sdk.py"),
    trusted=True,
    grants=["transcripts", "rewrite", "results"],
    settings=SETTINGS,
)
FAR = dataclasses.replace(NEAR, isolated=True, allow={"tools": ["transfer"]})


async def code_of(call):
    with pytest.raises(PlugwardError) as caught:
        await call
    return isinstance(caught.value, UsageError), caught.value.code


async def story(store, plugin):
    seen, clock = {}, Clock()
    async with Host(store, plugins=[plugin], clock=clock, background=False) as host:
        balances, diary = (host.keyed_state("whole", name) for name in ("balances", "diary"))

        async def pay(amount, **options):
            params = {"to": "BOB", "amount": amount}
            return await host.check("s", "pay", params, principal="ann", **options)

        await balances.set("ann", 20)
        paid = await pay(2)
        seen["paid"] = paid.params, await host.report(paid, result={"pin": 1, "id": "\ud83d"})
        seen["failed"] = await host.report(await pay(3), error="declined")
        seen["denied"] = (await pay(99)).reason
        held = await pay(6, call_id="big")
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        seen["approved"] = held.outcome, (await pay(6, call_id="big")).outcome
        seen["model"] = (await host.check("s", "m", {}, kind="model", attrs={"a": 1})).reason
        seen["visible"] = await host.visible_tools("s", ["pay", "read"])

        await host.sessions.append_message("s", role="user", content="old", owner=True)
        deletes = ({"name": name} for name in ("old", "old", "new"))
        seen["deletes"] = [bool(await host.check("s", "delete", params)) for params in deletes]

        moved = await host.check("sub", "transfer", {"to": "cy"}, principal="ann", parent="s")
        seen["moved"] = moved.params, await host.run_tool(moved)
        seen["again"] = await host.call_tool("s", "transfer", {"to": "cy"}, principal="ann")
        seen["malformed"] = await code_of(host.call_tool("s", "transfer", {"to": 1}))
        seen["look"] = await host.actions.run("s", "whole", "look", by="eve")
        seen["refused"] = await code_of(host.actions.run("s", "whole", "look", {"refuse": True}))
        seen["next turn"] = [each.text for each in await host.sessions.drain_injections("s")]
        await host.flush()

        seen["unfit"] = [
            await code_of(host.sessions.patch_extension("s", "whole", "tally", value))
            for value in ({"calls": "many"}, {"cals": 1})
        ]
        await host.sessions.patch_extension("s", "whole", "tally", {"calls": 4})
        seen["slots"] = (await host.sessions.get("s")).slots
        seen["update"] = await balances.update("ann", lambda left: left + 1), await balances.scan()

        clock.advance(2 * 86_400)
        seen["jobs"] = await host.jobs.run_due()
        await host.tidy()
        seen["leases"] = await host.keyed_state("whole", "leases").scan()
        seen["diary"] = sorted(await diary.get("lines"))

        newer = dataclasses.replace(plugin, settings=SETTINGS | {"version": 2})
        await host.reload(plugins=[newer])
        seen["reprojected"] = (await host.sessions.get("s")).slots
        seen["migrated"] = await host.session_extension("whole", "tally").get("sub")
        await pay(1)
        seen["stored"] = (await host.sessions.get("s")).extensions
        await host.reload(plugins=[plugin])
        seen["too new"] = (await pay(1)).code

        await host.sessions.reset("s")
        await host.jobs.run_due()
        seen["erased"] = (await host.erase("ann")).plugins
        seen["last"] = sorted(await host.keyed_state("whole", "diary").get("lines"))
        seen["faults"] = host.diagnostics
    return msgspec.to_builtins(seen)


@pytest.mark.parametrize(
    ("anyio_backend", "kind"), [("asyncio", "sqlite"), ("trio", "memory"), ("asyncio", "postgres")]
)
@pytest.mark.usefixtures("forked_plugins")
def test_it_does_the_same_in_either_place(request, anyio_backend, kind):
    store = request.getfixturevalue(f"{kind}_location")
    near = anyio.run(story, MemoryStore(), NEAR, backend=anyio_backend)
    assert anyio.run(story, store, FAR, backend=anyio_backend) == near
    assert near["paid"] == ({"to": "bob", "amount": 2}, {"id": "\ud83d"})
    assert near["denied"] == "18 left at call 3, of inf"
    assert near["moved"] == ({"to": "cy", "amount": 7}, {"ann": 5, "cy": 7})
    assert (near["again"], near["deletes"]) == ("too little", [True, False, False])
    assert near["reprojected"] == {"tally2": {"calls": 400, "by": 2}}
    assert (near["too new"], near["leases"], near["faults"]) == ("state_too_new", [], [])
    assert children() == []


@both_backends
@pytest.mark.usefixtures("forked_plugins")
async def test_a_service_runs_and_can_write_as_it_stops(sqlite_location):
    async with Host(sqlite_location, plugins=[FAR]) as host:
        await until(lambda: host.keyed_state("whole", "diary").get("service"))
    async with Host(sqlite_location, plugins=[NEAR], background=False) as host:
        assert await host.keyed_state("whole", "diary").get("stopped") == ["stopped 1"]
