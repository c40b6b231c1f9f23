"""Finding decisions through the index gives what reading the whole log gives, with less reading."""

import random
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Deny
from plugward.stores import LogQuery, Store, store_at
from tests.support import KEY, Clock, gather, policy
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio

TOOLS = ["pay", "Pay_Out", "read", "exec", "straße", "a[b]"]
DENY_EXEC = policy(lambda *_: Deny("no"), tools="exec")


async def fill(host, clock, dice, count):
    async def call():
        ids = {
            "principal": dice.choice([None, "ada", "bob"]),
            "call_id": f"c{dice.randrange(count)}",
        }
        key = f"s{int(dice.paretovariate(0.7))}"
        decision = await host.check(key, dice.choice(TOOLS), {}, **ids)
        if decision and dice.random() < 0.2:
            await host.report(decision, error="failed")

    for _ in range(count // 50):
        wrong = dice.choice([0] * 12 + [-9e6, 9e6])
        clock.advance(60 + wrong)
        await gather(*[call] * 50)
        clock.advance(-wrong)
    await host.check("nul\0", "pay", {})
    await host.flush()


def matching(records, filters):
    special = {
        "tool": lambda record, glob: fnmatchcase(record.tool.casefold(), glob.casefold()),
        "since": lambda record, moment: record.at >= moment,
        "until": lambda record, moment: record.at < moment,
    }
    for name, value in filters.items():
        fits = special.get(name, lambda record, value, name=name: getattr(record, name) == value)
        records = [record for record in records if fits(record, value)]
    return records


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_any_search_agrees_with_a_scan(durable_store):
    dice, clock = random.Random(15), Clock()
    start = clock.now
    async with (
        Host(durable_store, plugins=[DENY_EXEC], clock=clock, background=False) as host,
        Host(Meddled(durable_store), background=False) as scanning,
    ):
        await fill(host, clock, dice, 2500)
        await host.tidy()
        await host.decisions.prune(start + timedelta(minutes=3))
        await fill(host, clock, dice, 100)  # too few to be indexed
        choices = {
            "session_key": ["s1", "s2", "s9", "none", "nul\0", "\ud800"],
            "principal": ["ada", "eve"],
            "call_id": ["c7", "c70"],
            "tool": ["PAY", "pay*", "STRASSE", "*e*", "?[[]*", "zz*", "\0"],
            "outcome": ["allow", "deny", "pending"],
            "since": [start + timedelta(minutes=n) for n in (0, 20, 51, 999)],
            "until": [start + timedelta(minutes=n) for n in (0, 21, 52)],
            "code": ["denied"],
        }
        singles = [{name: value} for name, values in choices.items() for value in values]
        mixed = [
            {
                name: dice.choice(choices[name])
                for name in dice.sample(sorted(choices), dice.choice([2, 3]))
            }
            for _ in range(25)
        ]
        matched, log = 0, [record async for record in scanning.decisions.stream()]
        for filters in [{name: values[0]} for name, values in choices.items()] + mixed[:3]:
            scanned = [record async for record in scanning.decisions.stream(**filters)]
            assert scanned == matching(log, filters), filters
        for filters in singles + mixed:
            expected = matching(log, filters)
            assert [record async for record in host.decisions.stream(**filters)] == expected, (
                filters
            )
            paged, before, limit = [], None, max(3, len(expected) // 3)
            while page := await host.decisions.list(limit=limit, before=before, **filters):
                paged, before = paged + page, page[-1].position
            assert paged[::-1] == expected, filters
            matched += bool(expected)
        assert matched > 25


async def test_a_rare_match_is_found_without_reading_the_rest(durable_store):
    clock = Clock()
    start = clock.now
    async with Host(durable_store, plugins=[DENY_EXEC], clock=clock, background=False) as host:
        rare = await host.check("rare", "exec", {}, principal="ada", call_id="c1")
        clock.advance(60)
        for _ in range(30):  # in bursts, which share their commits
            await gather(*[partial(host.check, KEY, "read", {}, principal="bob")] * 100)
        await host.flush()
        while await host.store.index_log():
            pass
        for query in [
            LogQuery(session_keys=("rare",)),
            LogQuery(principal="ada"),
            LogQuery(call_id="c1"),
            LogQuery(outcome="deny"),
            LogQuery(tool="EX*"),
            LogQuery(tool="exec", outcome="deny", principal="ada"),
        ]:
            found = await host.store.search_log(query, limit=10, newest_first=True)
            assert (list(found.ids.values()), found.ended) == ([rare.id], True)
        early = LogQuery(until=start + timedelta(seconds=1))
        found = await host.store.search_log(early, limit=1100, newest_first=True)
        assert (list(found.ids.values()), found.ended) == ([rare.id], True)
        late = LogQuery(since=clock.now + timedelta(seconds=1))
        assert await host.store.search_log(late, limit=1, newest_first=True) == ({}, 1, True)


async def test_a_long_search_indexes_what_nobody_has(durable_store):
    async with Host(durable_store, background=False) as host:
        for _ in range(15):
            await gather(*[partial(host.check, KEY, "read", {})] * 100)
        assert await host.decisions.list(session_key="another") == []
        assert not await host.store.index_log(at_least=256)


async def test_a_running_host_keeps_the_index_up(durable_store, monkeypatch):
    monkeypatch.setattr("plugward.host._housekeeping._INDEX_INTERVAL", 0.01)
    async with Host(durable_store) as host:
        for _ in range(600):
            await host.check(KEY, "read", {})
        await host.flush()
        unindexed = partial(host.store.search_log, LogQuery(principal="ada"), newest_first=True)
        with anyio.fail_after(30):
            while len((await unindexed(limit=300)).ids) >= 256:  # noqa: ASYNC110
                await anyio.sleep(0.01)


async def test_a_follower_misses_nothing_while_the_index_grows(durable_store):
    async with Host(durable_store, background=False) as host:
        following = host.decisions.stream(session_key="mine", follow=True)
        for round in range(4):
            made = [await host.check(key, "read", {}) for key in ["mine", "other"] * 20]
            await host.flush()
            if round % 2:
                await host.store.index_log()
            assert [(await anext(following)).id for _ in range(20)] == [d.id for d in made[::2]]


async def test_a_store_that_only_has_the_first_releases_methods_is_searched_too():
    inner = store_at(":memory:")
    names = [name for name in vars(Store) if not name.startswith("_")]
    plain = type("Plain", (), {name: staticmethod(getattr(inner, name)) for name in names})()
    assert sorted(names) == [
        *("close", "commit", "find_log", "open", "read", "read_log", "read_nowait", "scan"),
        *("verify", "wait_for_signal"),
    ]
    async with Host(plain) as host:
        decision = await host.check(KEY, "pay", {}, call_id="c1")
        assert [record.id for record in await host.decisions.list(call_id="c1")] == [decision.id]


async def test_pruning_gives_disk_space_back(sqlite_location):
    def size():
        return sum(path.stat().st_size for path in Path(sqlite_location).parent.iterdir())

    clock = Clock()
    async with Host(sqlite_location, clock=clock, background=False) as host:
        await gather(*[partial(host.check, KEY, "read", {"text": "x" * 4000})] * 1000)
        await host.tidy()
        clock.advance(1)
        assert size() > 4_000_000
        assert await host.decisions.prune(clock.now) == 1000
        assert size() < 200_000
        assert await host.check(KEY, "read", {})
