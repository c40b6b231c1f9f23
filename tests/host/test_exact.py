"""Exact: a budget of 5 allows 5, under any number of tasks and processes."""

from functools import partial

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Allow, Ask, Deny
from tests.support import KEY, budget, extension, gather, policy, trusted
from tests.support.processes import race, wait_for_the_others
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio

STYLES = ["sync", "async", "blocking"]


def quota(limit, style):
    @trusted("quota")
    def register(api):
        used = api.session_extension("used", int, description="Calls so far", default=0)

        def cap(call, ctx):
            count = ctx.get(used)
            return Deny("spent") if count >= limit else Allow(used.becomes(count + 1))

        async def cap_slowly(call, ctx):
            verdict = cap(call, ctx)
            await anyio.sleep(0.001)
            return verdict

        api.trusted_tool_policy("cap", description="Cap", blocking=style == "blocking")(
            cap_slowly if style == "async" else cap
        )

    return register


async def burst(host, count, key=KEY, **options):
    return await gather(*[partial(host.check, key, "pay", {}, **options)] * count)


async def used(host):
    return (await host.sessions.get(KEY)).extensions["quota"]["used"]


async def spend(location, limit, style):
    async with Host(location, plugins=[quota(limit, style)]) as host:
        wait_for_the_others()
        return [decision.code for decision in await burst(host, 50)]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("limit", [5, 1000])
async def test_parallel_calls_get_exactly_the_budget(store, style, limit):
    async with Host(store, plugins=[quota(limit, style)]) as host:
        decisions = await burst(host, 50)
        assert sum(map(bool, decisions)) == await used(host) == min(limit, 50)
        assert {decision.code for decision in decisions} <= {None, "denied"}


@pytest.mark.parametrize("style", ["sync", "async"])
@pytest.mark.parametrize("limit", [5, 1000])
async def test_three_processes_share_one_budget(durable_store, anyio_backend, style, limit):
    results = race(spend, [(durable_store, limit, style)] * 3, backend=anyio_backend)
    codes = [code for result in results for code in result]
    allowed = min(limit, 150)
    assert (codes.count(None), codes.count("denied")) == (allowed, 150 - allowed)
    async with Host(durable_store) as host:
        assert await used(host) == allowed


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_two_hosts_share_one_budget(store, style):
    plugins = [quota(5, style)]
    async with Host(store, plugins=plugins) as one, Host(store, plugins=plugins) as two:
        first, second = await gather(partial(burst, one, 25), partial(burst, two, 25))
        assert sum(map(bool, first + second)) == await used(one) == 5


async def test_concurrent_increments_all_count(store):
    handles = []

    @trusted("quota")
    def counter(api):
        handles.append(api.session_extension("used", int, description="Count", default=0))

    async with Host(store, plugins=[counter]) as host:
        await host.sessions.upsert(KEY)
        results = await gather(*[partial(handles[0].update, KEY, lambda n: n + 1)] * 64)
        assert sorted(results) == list(range(1, 65))
        assert await used(host) == 64
        assert host.statistics().commits < 10  # they shared their flushes


async def test_an_update_never_fails_on_a_value_that_another_host_has_replaced(store):
    plugin, handles = extension(int, default=0)
    async with Host(store, plugins=[plugin]) as host, Host(store, plugins=[plugin]):
        await host.sessions.upsert(KEY)
        await handles[0].set(KEY, 0)
        await handles[1].set(KEY, 4)
        assert await handles[0].update(KEY, lambda divisor: 8 // divisor) == 2


async def test_a_check_is_not_judged_by_a_value_that_another_host_has_replaced(store):
    plugins = [quota(2, "sync")]
    async with Host(store, plugins=plugins) as one, Host(store, plugins=plugins) as two:
        assert all([await one.check(KEY, "pay", {}) for _ in range(2)])
        await two.sessions.reset(KEY)
        assert await one.check(KEY, "pay", {})


async def test_a_repeated_call_id_is_charged_each_time(store):
    async with Host(store, plugins=[quota(5, "sync")]) as host:
        assert sum(map(bool, await burst(host, 8, call_id="same"))) == 5


@pytest.mark.parametrize("verdict", [Deny("no"), Ask("May I?"), False])
async def test_a_call_that_is_not_allowed_changes_no_state(store, verdict):
    later = policy(lambda call, ctx: verdict)
    async with Host(store, plugins=[quota(5, "sync"), later]) as host:
        assert not await host.check(KEY, "pay", {})
        assert (await host.sessions.get(KEY)).extensions == {}


async def test_a_policy_is_judged_again_when_what_it_read_changes(store):
    reading, changed = anyio.Event(), anyio.Event()

    @trusted("gate")
    def register(api):
        is_open = api.session_extension("open", bool, description="Open", default=True)
        passed = api.session_extension("passed", int, description="Count", default=0)

        @api.trusted_tool_policy("door", description="Door")
        async def door(call, ctx):
            verdict = Allow(passed.becomes(1)) if ctx.get(is_open) else Deny("closed")
            reading.set()
            await changed.wait()
            return verdict

    async def close():
        await reading.wait()
        await host.sessions.patch_extension(KEY, "gate", "open", False)
        changed.set()

    async with Host(store, plugins=[register]) as host:
        await host.sessions.upsert(KEY)
        decision, _ = await gather(partial(host.check, KEY, "pay", {}), close)
        assert decision.reason == "closed"
        assert (await host.sessions.get(KEY)).extensions == {"gate": {"open": False}}


async def test_a_read_only_allow_that_read_in_steps_checks_its_reads_again(store):
    fetched, changed, handles = anyio.Event(), anyio.Event(), []

    @trusted("bans")
    def register(api):
        handles.append(api.keyed_state("banned", bool))

        @api.trusted_tool_policy("ban", description="Bans")
        async def ban(call, ctx):
            banned = await ctx.fetch(handles[0], "mallory")
            fetched.set()
            await changed.wait()
            return Deny("banned") if banned else None

    async def ban_now():
        await fetched.wait()
        await handles[0].set("mallory", True)
        changed.set()

    async with Host(store, plugins=[register]) as host:
        await host.sessions.upsert(KEY)
        decision, _ = await gather(partial(host.check, KEY, "pay", {}), ban_now)
        assert decision.reason == "banned"


async def test_endless_contention_ends_in_a_retryable_denial(store):
    rival = Host(store, plugins=[quota(10**6, "sync")])

    async def overtaken(call, ctx):
        await rival.sessions.upsert(KEY)

    plugins = [quota(5, "sync"), policy(overtaken)]
    async with rival, Host(store, plugins=plugins, check_timeout=0.3) as host:
        decision = await host.check(KEY, "pay", {})
        assert (decision.outcome, decision.code) == ("deny", "busy")
        assert (await host.sessions.get(KEY)).extensions == {}


async def test_contention_that_leaves_the_commit_no_time_is_not_blamed_on_the_store(store):
    rival, slow = Host(store), Meddled(store)

    async def overtaken_once(call, ctx):
        if await rival.sessions.get(KEY):
            slow.before_read = anyio.sleep_forever
        await rival.sessions.upsert(KEY)

    plugins = [quota(5, "sync"), policy(overtaken_once)]
    async with rival, Host(slow, plugins=plugins, check_timeout=0.5, background=False) as host:
        assert (await host.check(KEY, "pay", {})).code == "busy"
        slow.before_read = None


async def test_parallel_sub_agents_share_their_parents_budget(store):
    async with Host(store, plugins=[budget(5)]) as host:
        await host.sessions.upsert("parent")
        one, two = await gather(
            *(partial(burst, host, 20, child, parent="parent") for child in ("a", "b"))
        )
        assert sum(map(bool, one + two)) == 5
        assert not await host.check("grandchild", "pay", {}, parent="a")
        assert not await host.check("parent", "pay", {})


async def spend_as_one_principal(location, first_session):
    async with Host(location, plugins=[budget(7, per="principal")]) as host:
        wait_for_the_others()
        keys = [f"session-{first_session + n}" for n in range(20)] * 2
        calls = (partial(host.check, key, "pay", {}, principal="ada") for key in keys)
        return [decision.code for decision in await gather(*calls)]


async def test_a_principals_limit_is_exact_across_sessions_and_processes(
    durable_store, anyio_backend
):
    workers = [(durable_store, 0), (durable_store, 20)]
    first, second = race(spend_as_one_principal, workers, backend=anyio_backend)
    assert ((first + second).count(None), (first + second).count("denied")) == (7, 73)
