"""Text that plugins queue for a session's next turn."""

from functools import partial

import pytest

from plugward.host import Host
from plugward.sdk import NotFoundError, UsageError
from tests.support import KEY, Clock, gather
from tests.support.probe import probe, probing
from tests.support.processes import race, wait_for_the_others

pytestmark = pytest.mark.anyio


async def drained(host, key=KEY):
    return [injection.text for injection in await host.sessions.drain_injections(key)]


async def test_a_queue_is_durable_ordered_and_drained_once(store):
    async with probing(store) as p:
        await p.host.sessions.upsert(KEY)
        id = await p.api.inject(KEY, "one", placement="append", metadata={"why": [1]})
        await p.api.inject(KEY, "two")
    async with probing(store) as p:
        assert await drained(p.host, "another session") == []
        queued = await p.host.sessions.injections(KEY)
        one, two = await p.host.sessions.drain_injections(KEY)
        assert await drained(p.host) == []

    assert queued == [one, two]
    assert (one.id, one.plugin_id, one.text, one.metadata) == (id, "probe", "one", {"why": [1]})
    assert (one.placement, two.placement) == ("append", "prepend")


async def test_racing_drains_share_out_each_injection_once(store):
    async with probing(store) as one, probing(store) as two:
        await one.host.sessions.upsert(KEY)
        taken = []

        async def inject_and_drain(p, text):
            await p.api.inject(KEY, text)
            taken.extend(await drained(p.host))

        texts = [f"text {number:02}" for number in range(30)]
        await gather(
            *(partial(inject_and_drain, (one, two)[i % 2], t) for i, t in enumerate(texts))
        )
        assert sorted(taken) == texts


async def drain_all(location, keys):
    async with probing(location) as p:
        wait_for_the_others()
        return [await drained(p.host, key) for key in keys]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_one_process_gets_a_whole_queue(durable_store):
    keys = [f"s{number}" for number in range(20)]
    async with probing(durable_store) as p:
        await gather(*(partial(p.host.sessions.upsert, key) for key in keys))
        for text in "ab":
            await gather(*(partial(p.api.inject, key, text) for key in keys))
    results = race(drain_all, [(durable_store, keys)] * 2, backend="trio")
    assert [sorted(pair) for pair in zip(*results, strict=True)] == [[[], ["a", "b"]]] * len(keys)


async def test_an_idempotency_key_holds_for_its_plugin_while_it_is_queued(store):
    plugins = [probe(), probe(id="other")]
    async with Host(store, plugins=plugins) as one, Host(store, plugins=plugins) as two:
        await one.sessions.upsert(KEY)

        def inject(host, id="probe"):
            return host.facade(id).api.inject(KEY, id, idempotency_key="k")

        [first] = set(await gather(*[partial(inject, one), partial(inject, two)] * 3))
        await inject(one, "other")
        assert await drained(one) == ["probe", "other"]
        assert await inject(one) != first


async def test_what_has_expired_is_not_delivered_and_frees_its_key(store):
    clock = Clock()
    async with probing(store, clock=clock) as p:
        await p.host.sessions.upsert(KEY)
        await p.api.inject(KEY, "stale", expires_in=60, idempotency_key="k")
        await p.api.inject(KEY, "brief", expires_in=90)
        await p.api.inject(KEY, "lasting")
        clock.advance(61)
        await p.api.inject(KEY, "fresh", expires_in=60, idempotency_key="k")
        clock.advance(30)
        assert await drained(p.host) == ["lasting", "fresh"]


async def test_a_full_queue_refuses_its_plugin_and_no_other():
    async with Host(":memory:", plugins=[probe(), probe(id="other")]) as host:
        await host.sessions.upsert(KEY)
        for _ in range(32):
            await host.facade("probe").api.inject(KEY, "x" * 32_768)
        with pytest.raises(UsageError, match="already has 32 injections"):
            await host.facade("probe").api.inject(KEY, "one more")
        await host.facade("other").api.inject(KEY, "room for me")
        assert len(await drained(host)) == 33


async def test_bad_input_is_refused():
    async with probing(":memory:") as p:
        with pytest.raises(NotFoundError):
            await p.api.inject(KEY, "for nobody")
        await p.host.sessions.upsert(KEY)
        for change, why in [
            ({"text": " \n"}, "needs text"),
            ({"text": "x" * 32_769}, "32,768"),
            ({"placement": "middle"}, "placement"),
            ({"expires_in": 0}, "expires_in"),
            ({"idempotency_key": ""}, "idempotency key"),
            ({"metadata": {"n": float("inf")}}, "metadata"),
        ]:
            with pytest.raises(UsageError, match=why):
                await p.api.inject(KEY, **{"text": "text", **change})
        assert await drained(p.host) == []


@pytest.mark.parametrize("verb", ["reset", "delete"])
async def test_a_queue_ends_with_its_session(store, verb):
    async with probing(store) as p:
        await p.host.sessions.upsert(KEY)
        await p.api.inject(KEY, "for the old conversation")
        await getattr(p.host.sessions, verb)(KEY)
        await p.host.sessions.upsert(KEY)
        assert await drained(p.host) == []


async def test_only_a_host_that_enforces_the_plugin_queues_or_delivers(memory_location):
    shadow = Host(memory_location, plugins=[probe(mode="shadow")])
    async with probing(memory_location) as p, shadow, Host(memory_location) as without:
        await p.host.sessions.upsert(KEY)
        await shadow.facade("probe").api.inject(KEY, "from the shadow")
        await p.api.inject(KEY, "real")
        assert [await drained(host) for host in (without, shadow, p.host)] == [[], [], ["real"]]
