"""Hot reload, and the order in which plugins load."""

import asyncio
import gc
import os
import sys
import threading
import weakref
from contextlib import asynccontextmanager
from functools import partial
from itertools import count

import anyio
import anyio.lowlevel
import pytest
import trio

from plugward.host import Host, LoadError, PluginConfig, Reloaded
from plugward.sdk import Allow, Deny, Replace, Rewrite, UsageError
from plugward.sdk.events import Event, HostStarted, HostStopping, SessionCreated
from tests.support import KEY, budget, gather, policy
from tests.support.probe import faults, probe, probing, until

pytestmark = pytest.mark.anyio

SOURCE = """
from __future__ import annotations

import anyio
from msgspec import Struct
from plugward.sdk import Deny, events, plugin

class Part(Struct):
    n: int = 0

class Params(Struct):
    part: Part

class Ballast:
    pass

@plugin("guard")
def guard(api):
    api.expose(Ballast())
    api.session_extension("params", Params, description="Some state", slot_key="params")
    api.service("idle")(anyio.sleep_forever)
    api.on(events.Event)(lambda event: anyio.sleep(0))

    @api.trusted_tool_policy("wall", description="Deny payments", tools="pay")
    async def wall(call, ctx):
        await anyio.sleep(0)
        return Deny("first")

    @api.tool("echo", description="Give back a number")
    async def echo(params: Params, ctx):
        return params.part.n
"""


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "guard.py").write_text(SOURCE)
    return path


@asynccontextmanager
async def traffic(call, callers=3):
    """Make calls without a pause. Yields their results, and sees each to its end."""
    results, running = [], True

    async def keep_calling():
        while running:
            results.append(await call())
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as group:
        for _ in range(callers):
            group.start_soon(keep_calling)
        yield results
        running = False


async def test_under_deny_all_no_call_gets_through_100_reloads(store, source):
    source.write_text(SOURCE.replace(', tools="pay"', ""))
    async with Host(store, plugins=[source], trust=["guard"]) as host:
        async with traffic(partial(host.check, KEY, "pay", {})) as decisions:
            for _ in range(100):
                before = len(decisions)
                await host.reload()
                while len(decisions) == before:
                    await anyio.lowlevel.checkpoint()
        assert len(decisions) >= 100
        assert {(decision.outcome, decision.reason) for decision in decisions} == {
            ("deny", "first")
        }


async def test_a_budget_stays_exact_across_reloads(store):
    async with Host(store, plugins=[budget(30)]) as host:
        async with traffic(partial(host.check, KEY, "pay", {})) as decisions:
            while len(decisions) < 60:
                await host.reload()
        assert sum(map(bool, decisions)) == 30


async def test_each_call_sees_one_whole_generation():
    def generation(number):
        def declare(api):
            @api.before_tool_call("stamp")
            async def stamp(call, ctx):
                await anyio.lowlevel.checkpoint()
                return Rewrite({"seen": [*call.params["seen"], number]})

            @api.trusted_tool_policy("same", description="Under test")
            async def same(call, ctx):
                await anyio.lowlevel.checkpoint()
                return Allow() if set(call.params["seen"]) == {number} else Deny("mixed")

            @api.after_tool_call("stamp")
            def after(call, outcome, ctx):
                return Replace([*outcome.result, number])

        return [probe(declare, id) for id in "ab"]

    async def run(params):
        return params["seen"]

    async with Host(":memory:", plugins=generation(0)) as host:
        call = partial(host.call_tool, KEY, "pay", {"seen": []}, run=run)
        async with traffic(call) as results:
            for number in count(1):
                await host.reload(plugins=generation(number))
                if len(results) >= 30:
                    break
    assert all(seen == [seen[0]] * 4 for seen in results)
    assert len({seen[0] for seen in results}) > 1


async def test_a_call_in_flight_keeps_the_types_of_its_source_file(source):
    reached, reloaded = anyio.Event(), anyio.Event()

    async def hold(call, ctx):
        reached.set()
        await reloaded.wait()

    async def reload():
        await reached.wait()
        await host.reload(plugins=[])
        reloaded.set()

    async with Host(":memory:", plugins=[source, policy(hold, "hold")], trust=["guard"]) as host:
        result, _ = await gather(partial(host.call_tool, KEY, "echo", {"part": {"n": 7}}), reload)
    assert result == 7


async def test_a_source_file_is_read_again_even_with_the_same_size_and_time(source):
    async with Host(":memory:", plugins=[source], trust=["guard"]) as host:
        fingerprint, stat = host.fingerprint, source.stat()
        source.write_text(SOURCE.replace("first", "other"))
        os.utime(source, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert (await host.check(KEY, "pay", {})).reason == "first"
        await host.reload()
        assert (await host.check(KEY, "pay", {})).reason == "other"
        assert host.fingerprint != fingerprint


@pytest.mark.parametrize(
    "text",
    [
        SOURCE[:400],
        SOURCE + "    raise SystemExit",
        SOURCE.replace('"guard"', '"guard", requires="absent"'),
        SOURCE.replace("wall(call, ctx)", "wall()"),
        None,
    ],
    ids=["half saved", "raises late", "missing dependency", "bad policy", "deleted"],
)
async def test_a_failed_reload_changes_nothing(source, text):
    heard = []
    listener = probe(lambda api: api.on(Event)(heard.append))
    async with Host(":memory:", plugins=[source, listener], trust=["guard"]) as host:
        await host.sessions.upsert(KEY)
        await host.sessions.patch_extension(KEY, "guard", "params", {"part": {}})

        async def everything():
            await host.flush()
            described = host.plugins, host.fingerprint, host.services, host.diagnostics
            live = host.facade("guard"), list(heard), source_modules()
            return described, live, await host.sessions.list()

        before = await everything()
        source.unlink() if text is None else source.write_text(text)
        with pytest.raises(LoadError, match="guard"):
            await host.reload(plugins=[source], trust=["guard"])

        assert await everything() == before
        assert (await host.check(KEY, "pay", {})).reason == "first"
        source.write_text(SOURCE)
        await host.reload()
        assert [plugin.id for plugin in host.plugins] == ["guard", "probe"]


def source_modules():
    gc.collect()
    return {name for name in sys.modules if name.startswith("_plugward_source")}


def tasks(backend):
    if backend == "asyncio":
        return len(asyncio.all_tasks())
    return trio.lowlevel.current_statistics().tasks_living


async def test_repeated_reloads_leak_nothing(source, anyio_backend):
    modules, facades = source_modules(), weakref.WeakSet()
    async with Host(":memory:", plugins=[source], trust=["guard"]) as host:

        async def reload(times):
            for _ in range(times):
                await host.reload()
                facades.add(host.facade("guard"))
                with pytest.raises(LoadError):
                    await host.reload(plugins=[source, "absent"])
                assert not await host.check(KEY, "pay", {})
            await until(host.workers)
            await host.flush()
            records = len(await host.store.scan("", limit=100))
            return len(source_modules()), len(facades), tasks(anyio_backend), records

        threads = threading.active_count()
        assert await reload(2) == await reload(25)
        assert threading.active_count() <= threads
    assert source_modules() <= modules


async def test_the_old_registration_ends_before_the_new_one_hears_anything():
    log, numbers = [], count(1)
    stopping, go_on = anyio.Event(), anyio.Event()

    def declare(api):
        number = next(numbers)
        api.on(Event)(lambda event: log.append((number, event)))

        @api.service("work")
        async def work():
            log.append((number, "start"))
            try:
                await anyio.sleep_forever()
            finally:
                stopping.set()
                with anyio.CancelScope(shield=True):
                    await go_on.wait()
                log.append((number, "stop"))

    async def create_meanwhile():
        await stopping.wait()
        await p.host.sessions.upsert(KEY, session_id="id")
        go_on.set()

    async with probing(":memory:", declare) as p:
        log.clear()
        await gather(p.host.reload, create_meanwhile)
        await p.host.flush()
        assert log[:3] == [(1, "stop"), (1, HostStopping(True)), (2, HostStarted(True))]
        assert set(log[3:]) == {(2, SessionCreated(KEY, "id")), (2, "start")}


async def test_a_stream_of_events_does_not_hold_up_a_reload_or_a_flush():
    heard, keys = [], count()

    def declare(api):
        @api.on(SessionCreated)
        async def keep_one_behind(event):
            heard.append(int(event.session_key))
            if flowing:
                await p.host.sessions.upsert(str(next(keys)))

    flowing = True
    async with probing(":memory:", declare, policy_timeout=600) as p:
        await p.host.sessions.upsert(str(next(keys)))
        with anyio.fail_after(60):
            await p.host.reload()
            await p.host.flush()
        flowing = False
    assert heard == list(range(len(heard))) != []


async def test_a_cancelled_reload_runs_to_its_end(source):
    async with Host(":memory:", plugins=[source], trust=["guard"]) as host:
        source.write_text(SOURCE.replace("first", "second"))
        with anyio.CancelScope() as scope:
            scope.cancel()
            await host.reload()
        assert (await host.check(KEY, "pay", {})).reason == "second"
        assert [service.state for service in host.services] == ["running"]


async def test_concurrent_reloads_take_turns():
    running = []

    def declare(api):
        @api.service("only")
        async def only():
            running.append(api)
            try:
                await anyio.sleep_forever()
            finally:
                running.remove(api)

    async with probing(":memory:", declare) as p:
        await gather(*[p.host.reload] * 5)
        assert running == [p.host.facade("probe").api]
    assert running == []
    with pytest.raises(UsageError, match="not running"):
        await p.host.reload()


async def test_a_plugin_that_is_dropped_loses_its_slot_and_keeps_its_state(store, source):
    async with Host(store, plugins=[source], trust=["guard"]) as host:
        await host.sessions.upsert(KEY)
        await host.sessions.patch_extension(KEY, "guard", "params", {"part": {"n": 1}})
        shown = await host.sessions.get(KEY)

        await host.reload(plugins=[])
        hidden = await host.sessions.get(KEY)
        assert (hidden.slots, hidden.extensions) == ({}, shown.extensions)
        assert host.services == [] == (await host.workers())[0].services

        await host.reload(plugins=[source])
        assert (await host.sessions.get(KEY)).slots == shown.slots != {}


def needing(**requires):
    return [probe(id=id, requires=list(needs)) for id, needs in requires.items()]


async def test_requires_moves_a_plugin_behind_those_it_needs_and_no_further():
    async with Host(":memory:", plugins=needing(x="", a="bc", b="c", y="", c="")) as host:
        assert [plugin.id for plugin in host.plugins] == ["x", "c", "b", "a", "y"]


@pytest.mark.parametrize(
    ("plugins", "code", "why"),
    [
        (needing(a="b"), "missing_dependency", "'a': it requires 'b', which is not in plugins"),
        ([*needing(a="b"), probe(len, "b")], "missing_dependency", "'b', which failed to load"),
        ([*needing(a="b"), "b"], "missing_dependency", "'b', which failed to load"),
        (needing(a="a"), "circular_dependency", "a -> a"),
        (needing(x="a", a="b", b="c", c="a"), "circular_dependency", ": a -> b -> c -> a"),
    ],
)
async def test_a_missing_or_circular_dependency_is_named(plugins, code, why):
    with pytest.raises(LoadError, match=why) as raised:
        await Host(":memory:", plugins=plugins).__aenter__()
    assert code in [diagnostic.code for diagnostic in raised.value.diagnostics]


async def test_an_optional_plugin_goes_with_the_one_it_needs():
    plugins = [PluginConfig("b", optional=True), probe(requires="b", optional=True, trusted=False)]
    async with Host(":memory:", plugins=plugins) as host:
        assert host.plugins == []
        assert faults(host) == [("b", "unknown_plugin"), ("probe", "missing_dependency")]


DENY_ALL = '[plugins.rules.settings]\ndefault = "deny"\n'
BUDGET = "[plugins.budget.settings]\nlimits = [{ name = 'cap', calls = 1 }]\n"


async def test_settings_are_merged_by_plugin():
    settings = {"rules": {"default": "deny"}, "budget": {"limits": [{"calls": 1}]}}
    async with Host(":memory:", plugins=["rules", "budget"], settings=settings) as host:
        await host.reload(settings={"budget": {"limits": [{"calls": 2}]}})
        assert (await host.check(KEY, "pay", {})).plugin_id == "rules"
        await host.reload(settings={"rules": {}})
        assert [bool(await host.check(KEY, "pay", {})) for _ in range(3)] == [True, True, False]
        await host.reload(plugins=[PluginConfig("rules", settings={"default": "deny"})])
        assert (await host.check(KEY, "pay", {})).plugin_id == "rules"


async def test_a_plugin_that_is_named_again_keeps_the_settings_from_its_file(tmp_path):
    (path := tmp_path / "plugward.toml").write_text(DENY_ALL)
    async with Host.from_config(path) as host:
        await host.reload(plugins=["rules"])
        assert not await host.check(KEY, "pay", {})


@pytest.mark.parametrize(
    "text", ["", "# saving...\n", "\ufeff", 'store = "plugward.db"\n[plugins]']
)
async def test_a_config_without_plugins_is_refused(tmp_path, text):
    (path := tmp_path / "plugward.toml").write_text(DENY_ALL)
    async with Host.from_config(path) as host:
        path.write_text(text, encoding="utf-8")
        with pytest.raises(UsageError, match="names no plugins") as raised:
            await host.reload(config=path)
        assert (raised.value.code, bool(await host.check(KEY, "t", {}))) == ("empty_config", False)
        path.write_text("[plugins.rules]\nenabled = false")
        assert (await host.reload(config=path)).removed_guards == ["rules/default"]


async def test_a_reload_says_what_no_longer_guards_and_what_it_could_not_apply(tmp_path, caplog):
    (path := tmp_path / "plugward.toml").write_text(DENY_ALL + BUDGET)
    async with Host.from_config(path, store=":memory:") as host:
        assert await host.reload(config=path) == Reloaded([], [])
        path.write_text(
            f'store = "new.db"\ncheck_timeout = 9\nrecords.durable = true\n'
            f'[plugins.budget]\nmode = "shadow"\n{BUDGET}[plugins.rules]'
        )
        assert await host.reload(config=path) == Reloaded(
            ["rules/default", "budget/cap"], ["store", "check_timeout", "records"]
        )
    assert "no longer guard: rules/default, budget/cap" in caplog.text


async def test_a_plugin_that_is_named_again_in_another_form_keeps_its_settings():
    from plugward.plugins.rules import rules

    for again in (PluginConfig("rules", mode="enforce"), rules):
        async with Host(
            ":memory:", plugins=[PluginConfig("rules", settings={"default": "deny"})]
        ) as host:
            await host.reload(plugins=[again])
            assert not await host.check(KEY, "t", {})
