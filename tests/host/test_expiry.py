"""State that ends: keys with a `ttl` or a session, lapsed budgets, and idle sessions."""

from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
import pytest

from plugward.host import Config, Host, LoadError, SessionCopy, SessionOptions
from plugward.sdk import Allow, Ask, ConfigError, Deny, NotFoundError, PluginError
from plugward.stores import Batch
from tests.support import KEY, Clock, budget, gather, policy, trusted
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio

DAY = 86_400


def once(mode="enforce", **options):
    """Allows each `id` once, and notes the `id` of each call of `note` afterwards."""

    @trusted("once", mode=mode)
    def register(api):
        seen = api.keyed_state("seen", int, **options)
        api.expose(api)

        @api.trusted_tool_policy("once", description="Once", tools="use")
        async def first_time(call, ctx):
            if await ctx.fetch(seen, call.params["id"]):
                return Deny("again")
            return Allow(seen.at(call.params["id"]).becomes(1))

        @api.after_tool_call("note", tools="note")
        def note(call, outcome, ctx):
            return seen.at(call.params["id"]).becomes(1)

        @api.tool("peek", description="Write and read")
        async def peek(params, ctx):
            await seen.of(ctx.session_key).set("mine", 7)
            return await ctx.fetch(seen, "mine")

    return register


async def keys(host, prefix):
    return list(await host.store.scan(prefix, limit=10_000))


async def use(host, key, id="a", **options):
    return (await host.check(key, "use", {"id": id}, **options)).allowed


async def test_a_key_lapses_its_ttl_after_its_last_write(store):
    clock = Clock()
    async with Host(store, plugins=[once(ttl=60)], clock=clock, background=False) as host:
        seen = host.keyed_state("once", "seen")
        assert await use(host, KEY)
        await seen.set("b", 1)
        clock.advance(59)
        assert not await use(host, KEY)  # a read does not renew it
        await seen.update("b", lambda n: n + 1)
        clock.advance(1)
        assert (await seen.get("a"), await seen.scan()) == (None, [("b", 2)])
        assert (await host.tidy()).keys == 1
        assert await keys(host, "keyed/once/seen/") == ["keyed/once/seen/b"]
        clock.advance(59)
        assert await seen.update("b", lambda n: (n or 0) + 10) == 10
        assert await use(host, KEY, "a")


async def test_a_scan_passes_over_any_number_of_lapsed_keys(store):
    clock = Clock()
    async with Host(store, plugins=[once(ttl=60)], clock=clock, background=False) as host:
        seen = host.keyed_state("once", "seen")
        await gather(*(partial(seen.set, f"{n:03}", n) for n in range(300)))
        clock.advance(60)
        await gather(*(partial(seen.set, f"{n:03}", n) for n in (150, 290, 299)))
        assert await seen.scan(limit=2) == [("150", 150), ("290", 290)]
        assert [key async for key, _ in seen.items()] == ["150", "290", "299"]

        async def work(tx):
            await tx.set(seen, "295", 0)
            await tx.unset(seen, "150")
            return await tx.scan(seen, limit=2)

        assert await host.facade("once").transaction(work) == [("290", 290), ("295", 0)]


async def test_a_ttl_that_is_added_counts_from_then_and_one_that_is_switched_off_removes_nothing():
    clock = Clock()
    async with Host(":memory:", plugins=[once()], clock=clock, background=False) as host:
        await host.keyed_state("once", "seen").set("a", 1)
        for plugins, removed in [([once(ttl=60)], 0), ([], 0), ([once()], 0), ([once(ttl=60)], 1)]:
            clock.advance(DAY)
            await host.reload(plugins=plugins)
            assert (await host.tidy()).keys == removed


async def test_a_key_that_is_written_during_the_sweep_stays(store):
    clock, meddled = Clock(), Meddled(store)
    options = {"plugins": [once(ttl=60)], "clock": clock, "background": False}
    async with Host(meddled, **options) as host, Host(store, **options) as other:
        await other.keyed_state("once", "seen").set("a", 1)
        clock.advance(60)

        async def renew():
            meddled.before_commit = None
            await other.keyed_state("once", "seen").set("a", 2)

        meddled.before_commit = renew
        assert (await host.tidy()).keys == 0
        assert await host.keyed_state("once", "seen").get("a") == 2


async def test_a_failing_lapsed_function_keeps_the_key():
    async with Host(":memory:", plugins=[once(lapsed=lambda value, now: 1 / 0)]) as host:
        await host.keyed_state("once", "seen").set("a", 1)
        assert (await host.tidy()).keys == 0
        assert "`lapsed` of 'seen' raised ZeroDivisionError" in host.diagnostics[0].message


@pytest.mark.parametrize(
    "options",
    [
        {"ttl": 0},
        {"ttl": "1h"},
        {"scope": "user"},
        {"keyed_by": "user"},
        {"lapsed": print, "scope": "session", "keyed_by": "session"},
        {"lapsed": lambda value: True},
    ],
)
async def test_wrong_options_fail_at_load(options):
    with pytest.raises(LoadError):
        await Host(":memory:", plugins=[once(**options)]).__aenter__()


async def test_a_budget_leaves_the_store_once_no_limit_counts_it(store):
    clock, windowed = Clock(), budget(1, window=60, per="principal")
    async with Host(
        store, plugins=[budget(1, per="principal")], clock=clock, background=False
    ) as host:
        pay = partial(host.check, KEY, "pay", {})
        assert await pay(principal="for-life")
        await host.reload(plugins=[windowed])
        assert await pay(principal="for-life") and await pay(principal="ada")
        clock.advance(59)
        assert (await host.tidy()).keys == 0
        assert not await pay(principal="ada")
        clock.advance(1)
        assert (await host.tidy()).keys == 1
        assert await keys(host, "keyed/budget/principals/") == ["keyed/budget/principals/for-life"]


SCOPED = once(scope="session")


async def test_scoped_keys_belong_to_the_root_and_go_with_it(store):
    async with Host(store, plugins=[SCOPED]) as host:
        seen = host.keyed_state("once", "seen")
        assert await use(host, "root") and await use(host, "other")
        assert not await use(host, "child", parent="root")
        await host.sessions.reset("child")
        assert await seen.of("child").scan() == [("a", 1)]
        await host.sessions.reset("root")
        assert len(await keys(host, "scoped/")) == 1
        assert await use(host, "child") and not await use(host, "root")
        await host.sessions.delete("root")
        await host.cleanup("disable", plugin_id="once", session_key="other")
        assert await keys(host, "scoped/") == await keys(host, "purge/") == []
        assert await seen.of("root").get("a") is None
        with pytest.raises(NotFoundError):
            await seen.of("root").set("a", 1)
        with pytest.raises(PluginError, match=r"\.of\(session_key\)"):
            await seen.get("a")


async def test_racing_calls_use_a_scoped_key_once(store):
    async with Host(store, plugins=[SCOPED]) as one, Host(store, plugins=[SCOPED]) as two:
        await one.sessions.upsert("root")
        calls = [
            partial(use, (one, two)[n % 2], f"child-{n % 3}", str(n % 5), parent="root")
            for n in range(40)
        ]
        assert sum(await gather(*calls)) == 5 == len(await keys(one, "scoped/"))


async def test_a_set_too_large_for_one_value_fits_in_scoped_keys(store):
    async with Host(store, plugins=[SCOPED]) as host:
        await host.sessions.upsert(KEY)
        seen = host.keyed_state("once", "seen").of(KEY)

        async def work(tx):
            await gather(*(partial(tx.set, seen, f"{n:01000}", n) for n in range(300)))

        await host.facade("once").transaction(work)
        assert len([key async for key in seen.items()]) == 300
        assert await host.call_tool(KEY, "peek", {}) == 7
        assert await host.call_tool("fresh", "peek", {}) == 7


async def test_a_session_cannot_shed_its_scoped_keys_under_a_parent():
    async with Host(":memory:", plugins=[SCOPED]) as host:
        await host.sessions.upsert("clean")
        assert await use(host, KEY)
        assert (await host.check(KEY, "use", {"id": "a"}, parent="clean")).code == "invalid_parent"
        await host.reload(plugins=[once("shadow", scope="session")])
        assert await use(host, "watched") and await use(host, "watched", parent="clean")


async def test_an_after_hooks_scoped_effect_is_dropped_after_a_reset(store):
    async with Host(store, plugins=[SCOPED]) as host:
        await host.sessions.upsert("root")
        early, late = [await host.check("child", "note", {"id": id}, parent="root") for id in "ab"]
        await host.report(early)
        assert not await use(host, "root", "a")
        await host.sessions.reset("root")
        await host.report(late)
        assert await keys(host, "scoped/") == []


async def test_a_guard_reaches_no_other_sessions_keys():
    @trusted("nosy")
    def nosy(api):
        seen = api.keyed_state("seen", int, scope="session")
        api.trusted_tool_policy("write", description="Write")(
            lambda call, ctx: Allow(seen.of("other").at("a").becomes(1))
        )

    async with Host(":memory:", plugins=[nosy]) as host:
        assert (await host.check(KEY, "pay", {})).code == "plugin_error"


async def test_scoped_keys_lapse_and_replay():
    clock, plugin = Clock(), once(scope="session", ttl=60)
    async with Host(":memory:", plugins=[plugin], clock=clock, background=False) as host:
        assert [await use(host, key) for key in ("a", "a", "b")] == [True, False, True]
        clock.advance(60)
        assert await use(host, "a")
        assert (await host.tidy()).keys == 1
        async with host.decisions.replay([plugin]) as results:
            assert [r.changed or r.unfaithful async for r in results] == [None] * 4


@trusted("helper")
def helper(api):
    api.expose((api, ended := []))
    api.session_extension("note", description="A note", cleanup=ended.append)
    api.keyed_state("seen", int, scope="session")


def idling(store, clock, **options):
    plugins = [helper, policy(lambda *_: Ask("Deploy?", expires_in=99 * DAY), tools="deploy")]
    options = {"sessions": SessionOptions(idle_days=30), "background": False} | options
    return Host(store, plugins=plugins, clock=clock, **options)


async def answer(host, key):
    [approval] = await host.approvals.pending()
    await host.approvals.resolve(approval.id, allow=True, by="ada")


ACTIVITIES = {
    "a check": lambda host, key: host.check(key, "read", {}),
    "a message": lambda host, key: host.sessions.append_message(
        key, role="user", content="Hi", timestamp=0
    ),
    "a write": lambda host, key: host.sessions.patch_extension(key, "helper", "note", 1),
    "a scoped key": lambda host, key: host.keyed_state("helper", "seen").of(key).set("a", 1),
    "an injection": lambda host, key: host.facade("helper")[0].inject(key, "Hi"),
    "an answer": answer,
    "a new child": lambda host, key: host.sessions.upsert("newborn", parent=key),
}


@pytest.mark.parametrize("pruned", [False, True], ids=["logged", "pruned"])
@pytest.mark.parametrize("activity", ACTIVITIES)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_any_activity_keeps_a_whole_family(store, activity, pruned):
    clock = Clock()
    async with idling(store, clock) as sweeper, idling(store, clock, sessions=None) as host:
        for key, parent in [
            ("root", None),
            ("child", "root"),
            ("grandchild", "child"),
            ("idle", None),
        ]:
            await host.check(key, "read", {}, parent=parent)
        await host.check("grandchild", "deploy", {})
        clock.advance(20 * DAY)
        await ACTIVITIES[activity](host, "grandchild")
        active = {"a new child": "newborn", "a scoped key": "root"}.get(activity, "grandchild")
        then = clock.now
        clock.advance(20 * DAY)
        if pruned:
            await host.decisions.prune(clock.now)
        assert await host.sessions.last_active(active) == then
        assert (await sweeper.tidy()).sessions == 1
        assert await host.sessions.get("idle") is None
        clock.advance(10 * DAY + 1)
        assert (await sweeper.tidy()).sessions == 3 + (active == "newborn")
        left = {key.partition("/")[0] for key in await keys(host, "")}
        assert left <= {"approval", "answered", "audit", "trimmed", "calls-lost"}
        assert {why.reason for why in sweeper.facade("helper")[1]} == {"delete"}


@pytest.mark.parametrize("activity", ["a check", "a message", "a write", "a new child"])
async def test_a_family_that_wakes_during_the_sweep_stays(store, activity):
    clock, meddled = Clock(), Meddled(store)
    async with idling(meddled, clock) as host, idling(store, clock) as other:
        await other.sessions.upsert("root")
        await other.sessions.upsert("child", parent="root")
        clock.advance(31 * DAY)

        async def wake():
            meddled.before_commit = None
            await ACTIVITIES[activity](other, "child")

        meddled.before_commit = wake
        assert (await host.tidy()).sessions == 0
        assert await host.check("child", "read", {})


async def test_an_old_session_that_was_just_imported_is_not_idle():
    clock = Clock()
    async with idling(":memory:", clock) as host:
        long_ago = clock.now - timedelta(days=400)
        await host.sessions.restore(SessionCopy(key=KEY, session_id="1", updated_at=long_ago))
        assert (await host.tidy()).sessions == 0


async def test_many_sessions_and_an_orphan_go_in_the_background(store, monkeypatch):
    for name in ("_FIRST_PAUSE", "_INTERVAL", "_SWEEP_REST"):
        monkeypatch.setattr(f"plugward.host._housekeeping.{name}", 0.01)
    clock = Clock()
    async with idling(store, clock, background=True) as host:
        await gather(*(partial(host.check, f"s{n:03}", "read", {}) for n in range(300)))
        await host.sessions.upsert("orphan", parent="s000")
        await host.sessions.delete("s000")
        clock.advance(20 * DAY)
        live = [f"s{n:03}" for n in range(1, 300, 7)]
        await gather(*(partial(host.check, key, "read", {}) for key in live))
        clock.advance(20 * DAY)
        with anyio.fail_after(60):
            while len(left := await host.sessions.list()) > len(live):  # noqa: ASYNC110
                await anyio.sleep(0.05)
        assert [entry.key for entry in left] == live


@pytest.mark.parametrize("count", [3, 300])
async def test_children_are_listed_also_if_format_1_made_them(store, count):
    async with Host(store) as host:
        await host.sessions.upsert("root")
        await host.sessions.upsert("root/other")
        names = [f"child-{n:03}" for n in range(count)]
        await gather(*(partial(host.sessions.upsert, key, parent="root") for key in names))
        await host.sessions.upsert("grandchild", parent=names[0])
        await host.store.commit(
            Batch(revision=1, writes=dict.fromkeys(await keys(host, "children/")))
        )
        await host.sessions.delete(names.pop())
        assert [entry.key for entry in await host.sessions.children("root")] == names
        [page] = await host.sessions.children("root", after=names[0], limit=1)
        assert (page.key, await host.sessions.children("root/other")) == (names[1], [])


def test_idle_days_come_from_the_config(tmp_path):
    path = tmp_path / "plugward.toml"
    path.write_text("[sessions]\nidle_days = 30")
    assert Config.read(path).sessions == SessionOptions(idle_days=30)
    for wrong in ("idle_days = 0", "idle_days = nan", "idle_day = 3", "idle_days = '30'"):
        path.write_text(f"[sessions]\n{wrong}")
        with pytest.raises(ConfigError, match="idle_day"):
            Config.read(path)


@pytest.mark.parametrize("pruned_since", [False, True])
async def test_calls_that_the_first_release_pruned_may_have_been_any_sessions(pruned_since):
    clock = Clock()
    async with idling(":memory:", clock) as host:
        await host.check(KEY, "read", {})
        clock.advance(30 * DAY)
        trimmed = f'"{clock.now.isoformat()}"'.encode()
        await host.store.commit(Batch(revision=1, writes={"trimmed": trimmed}))
        clock.advance(10 * DAY)
        if pruned_since:
            await host.check("later", "read", {})
            await host.decisions.prune(clock.now + timedelta(seconds=1))
        assert (await host.tidy()).sessions == 0
        clock.advance(21 * DAY)
        assert (await host.tidy()).sessions == 1


async def test_a_jump_of_the_systems_clock_removes_nothing_until_it_has_lasted(monkeypatch):
    class Jumping(datetime):
        ahead = timedelta()

        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + cls.ahead

    monkeypatch.setattr("plugward.host._base.clock.datetime", Jumping)
    async with Host(":memory:", plugins=[budget(1, window=3600, per="principal")]) as host:
        assert await host.check(KEY, "pay", {}, principal="ada")
        for days in (0, 1, 0, 1):
            Jumping.ahead = timedelta(days=days)
            assert (await host.tidy()).keys == 0
        monkeypatch.setattr("plugward.host._base.clock._DOUBT_A_JUMP_FOR", 0)
        assert (await host.tidy()).keys == 1
