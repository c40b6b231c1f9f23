"""Plugins' background tasks."""

import json
import sys
import time
from functools import partial
from itertools import pairwise

import anyio
import pytest

from plugward.host import Host, LoadError, ServiceHealth
from plugward.sdk.events import Event
from tests.support import KEY, Clock, cli
from tests.support.probe import faults, probe, probing, until

pytestmark = pytest.mark.anyio


def serving(**bodies):
    return lambda api: [api.service(id)(body) for id, body in bodies.items()]


async def idle(log, name):
    log.append(f"start {name}")
    try:
        await anyio.sleep_forever()
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(0.002)
        log.append(f"stop {name}")


async def crash():
    raise ConnectionError("password=hunter22")


async def test_services_start_in_order_and_stop_in_reverse_between_the_hosts_events():
    log = []

    def declare(names, api):
        api.on(Event)(lambda event: log.append(f"{type(event).__name__} {api.id}"))
        for name in names:
            api.service(name)(partial(idle, log, name))

    plugins = [
        probe(partial(declare, "def"), "2", requires="1"),
        probe(partial(declare, "abc"), "1"),
    ]
    async with Host(":memory:", plugins=plugins):
        assert log == ["HostStarted 1", "HostStarted 2", *(f"start {n}" for n in "abcdef")]
        log.clear()
    assert log == [*(f"stop {n}" for n in "fedcba"), "HostStopping 2", "HostStopping 1"]


async def test_a_service_can_save_its_state_as_it_stops(store):
    def declare(api):
        cursors = api.keyed_state("cursors", int)

        @api.service("poll")
        async def poll():
            try:
                await anyio.sleep_forever()
            finally:
                with anyio.CancelScope(shield=True):
                    await cursors.set("inbox", 7)

        return {"cursors": cursors}

    with anyio.CancelScope() as scope:
        async with probing(store, declare):
            scope.cancel()  # as when the embedder's own task is cancelled
            await anyio.sleep_forever()
    async with probing(store, declare, background=False) as p:
        assert await p.cursors.get("inbox") == 7
        assert p.host.services == []


async def test_a_service_that_raises_restarts_after_ever_longer_pauses():
    starts, log = [], []

    async def flaky():
        starts.append(time.monotonic())
        if len(starts) < 4:
            sys.exit(1)
        await anyio.sleep_forever()

    async def once():
        log.append("once")

    declare = serving(flaky=flaky, steady=partial(idle, log, "steady"), once=once)
    async with probing(":memory:", declare) as p:
        await until(lambda: len(starts) == 4)
        assert await p.host.check(KEY, "pay", {})
        assert p.host.services == [
            ServiceHealth("probe", "flaky", "running", 3, "raised SystemExit"),
            ServiceHealth("probe", "steady", "running"),
            ServiceHealth("probe", "once", "finished"),
        ]
        assert log == ["start steady", "once"]
    pauses = [later - earlier for earlier, later in pairwise(starts)]
    assert all(pause > 0.095 * 2**index for index, pause in enumerate(pauses)), pauses


async def test_one_that_will_not_stop_is_named_and_left_behind():
    log, release, gone = [], anyio.Event(), anyio.Event()

    async def stubborn():
        with anyio.CancelScope(shield=True):
            await release.wait()
        gone.set()

    async def clumsy():
        try:
            await anyio.sleep_forever()
        finally:
            raise OSError("could not close")

    declare = serving(first=partial(idle, log, "first"), stubborn=stubborn, clumsy=clumsy)
    async with probing(":memory:", declare, policy_timeout=0.2) as p:
        pass
    release.set()
    await gone.wait()
    await until(lambda: log == ["start first", "stop first"])
    assert [diagnostic.message for diagnostic in p.host.diagnostics][:2] == [
        "its service 'clumsy' raised OSError",
        "its service 'stubborn' did not stop within 0.2 s",
    ]


async def test_other_hosts_see_a_workers_health_until_it_stops_or_falls_silent(store):
    clock = Clock()
    async with Host(store, clock=clock, background=False) as observer:
        async with probing(store, serving(poll=crash), clock=Clock()) as p:

            async def reported():
                return [w for w in await observer.workers() if w.services[0].last_error]

            [worker] = await until(reported)
            assert worker.fingerprint == p.host.fingerprint
            assert faults(p.host) == [("probe", "plugin_error")]
            clock.advance(91)
            assert await observer.workers() == []
        clock.advance(-91)
        assert await observer.workers() == []


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_doctor_shows_the_health_of_another_processs_services(
    durable_store, tmp_path, monkeypatch
):
    monkeypatch.setattr("plugward.host._plugins.services._FIRST_PAUSE", 600)
    async with probing(durable_store, serving(poll=crash, idle=anyio.sleep_forever)) as p:

        async def published():
            return any(worker.services[0].last_error for worker in await p.host.workers())

        await until(published)
        done = cli("doctor", "--store", durable_store, "--json", cwd=tmp_path)

    findings = {finding["check"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert done.returncode == 1
    assert findings["service probe/idle"]["status"] == "ok"
    assert findings["service probe/poll"]["status"] == "fail"
    assert "raised ConnectionError" in findings["service probe/poll"]["message"]
    assert "hunter22" not in done.stdout


@pytest.mark.parametrize(("body", "why"), [(lambda: None, "async"), (idle, r"must take \(\)")])
async def test_a_service_that_could_not_run_fails_at_load(body, why):
    with pytest.raises(LoadError, match=why):
        await Host(":memory:", plugins=[probe(serving(poll=body))]).__aenter__()
