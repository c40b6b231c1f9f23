"""`api.transaction`: all of a plugin's writes or none, as if nothing else ran meanwhile."""

from contextlib import suppress
from functools import partial

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import NotFoundError, PluginError, UsageError
from tests.support import KEY, gather
from tests.support.probe import probe, probing
from tests.support.processes import race, wait_for_the_others

pytestmark = pytest.mark.anyio


def declare(api):
    return {
        "rows": api.keyed_state("rows", int),
        "totals": api.keyed_state("totals", int),
        "used": api.session_extension("used", int, description="A count", default=0, slot_key="n"),
    }


async def test_writes_across_keys_and_sessions_commit_together_or_not_at_all(store):
    async with probing(store, declare) as p:
        await gather(*(partial(p.host.sessions.upsert, key) for key in "ab"))

        async def state():
            slots = [entry.slots for entry in await p.host.sessions.list()]
            return await p.rows.scan(), await p.used.get("a"), slots

        async def work(last_session, tx):
            await tx.set(p.rows, "x", 1)
            await tx.set(p.used, "a", await tx.get(p.rows, "x") + 1)
            await tx.set(p.used, last_session, await tx.get(p.used, "a") + 1)
            return "done"

        with pytest.raises(NotFoundError):
            await p.api.transaction(partial(work, "no such session"))
        assert await state() == ([], 0, [{}, {}])

        assert await p.api.transaction(partial(work, "b")) == "done"
        assert await state() == ([("x", 1)], 2, [{"n": 2}, {"n": 3}])


async def test_a_cancelled_transaction_writes_nothing():
    async with probing(":memory:", declare) as p:

        async def work(tx):
            await tx.set(p.rows, "x", 1)
            scope.cancel()
            await anyio.sleep_forever()

        with anyio.CancelScope() as scope:
            await p.api.transaction(work)
        await p.host.flush()
        assert await p.rows.scan() == []


async def test_a_scan_sees_the_transactions_own_writes(store):
    async with probing(store, declare) as p:
        await gather(*(partial(p.rows.set, key, 0) for key in "acegi"))

        async def work(tx):
            for key in "ac":
                await tx.unset(p.rows, key)
            for key in "bez":
                await tx.set(p.rows, key, 1)
            return await tx.scan(p.rows, limit=3), await tx.scan(p.rows, after="g")

        first, second = await p.api.transaction(work)
        assert (first, second) == ([("b", 1), ("e", 1), ("g", 0)], [("i", 0), ("z", 1)])


async def overtaken(p, rival, work):
    """Run `work`, with `rival` committing just after its first attempt. Return every attempt."""
    attempts = []

    async def attempt(tx):
        attempts.append(await work(tx))
        has_read.set()
        await has_written.wait()

    async def interfere():
        await has_read.wait()
        await rival()
        has_written.set()

    has_read, has_written = anyio.Event(), anyio.Event()
    await gather(partial(p.api.transaction, attempt), interfere)
    return attempts


@pytest.mark.parametrize(
    ("verb", "arguments", "total"),
    [("set", ("r/new", 10), 13), ("set", ("r/1", 10), 12), ("unset", ("r/1",), 2)],
    ids=["insert", "update", "delete"],
)
async def test_a_change_in_a_scanned_range_runs_it_again(store, verb, arguments, total):
    async with probing(store, declare) as p, probing(store, declare) as other:
        await gather(partial(p.rows.set, "r/1", 1), partial(p.rows.set, "r/2", 2))

        async def add_up(tx):
            await tx.set(p.rows, "own insert", 0)  # which must not hide the rival's
            await tx.set(p.totals, "r", seen := sum(n for _, n in await tx.scan(p.rows, "r/")))
            return seen

        rival = partial(getattr(other.rows, verb), *arguments)
        assert await overtaken(p, rival, add_up) == [3, total]
        assert await p.totals.get("r") == total


async def test_only_a_change_to_what_was_read_runs_it_again():
    async with probing(":memory:", declare) as p:

        async def copy(tx):
            await tx.set(p.totals, "copy", (seen := await tx.get(p.rows, "x")) or 0)
            return seen

        assert await overtaken(p, partial(p.rows.set, "unrelated", 1), copy) == [None]
        assert await overtaken(p, partial(p.rows.set, "x", 1), copy) == [None, 1]


async def test_one_that_only_reads_still_sees_one_moment():
    async with probing(":memory:", declare) as p:
        read = partial(overtaken, p, partial(p.rows.set, "x", 1))
        assert await read(lambda tx: tx.scan(p.rows)) == [[], [("x", 1)]]


async def test_catching_every_error_does_not_hide_a_conflict():
    async with probing(":memory:", declare) as p:
        has_read, has_written = anyio.Event(), anyio.Event()

        async def work(tx):
            seen = await tx.get(p.rows, "x")
            has_read.set()
            await has_written.wait()
            with suppress(Exception):
                await tx.scan(p.rows)
            await tx.set(p.totals, "copy", seen or 0)

        async def interfere():
            await has_read.wait()
            await p.rows.set("x", 5)
            has_written.set()

        await gather(partial(p.api.transaction, work), interfere)
        assert await p.totals.get("copy") == 5


async def take_seats(location, name):
    async with probing(location, declare) as p:

        async def take(seat, tx):
            if free := len(await tx.scan(p.rows, "seat/")) < 10:
                await tx.set(p.rows, seat, 1)
            return free

        wait_for_the_others()
        seats = (f"seat/{name}{number}" for number in range(15))
        return sum(await gather(*(partial(p.api.transaction, partial(take, s)) for s in seats)))


def test_a_cap_on_a_range_is_exact_across_processes(durable_store):
    workers = [(durable_store, name) for name in "ab"]
    assert sum(race(take_seats, workers)) == 10


async def test_concurrent_transfers_keep_the_sum(store):
    async with probing(store, declare) as one, probing(store, declare) as two:

        async def transfer(p, source, target, tx):
            for key, change in ((source, -1), (target, 1)):
                await tx.set(p.rows, key, (await tx.get(p.rows, key) or 0) + change)

        moves = [(one, "a", "b"), (two, "b", "a"), (two, "b", "c")] * 8
        await gather(*(partial(m[0].api.transaction, partial(transfer, *m)) for m in moves))
        assert await one.rows.scan() == [("a", 0), ("b", -8), ("c", 8)]


async def test_concurrent_writes_to_one_session_within_a_transaction_all_count(store):
    def two_values(api):
        return {"handles": [api.session_extension(n, int, description="A value") for n in "ab"]}

    async with probing(store, two_values) as p:
        await p.host.sessions.upsert(KEY)
        await p.api.transaction(lambda tx: gather(*(partial(tx.set, h, KEY, 1) for h in p.handles)))
        assert (await p.host.sessions.get(KEY)).extensions == {"probe": {"a": 1, "b": 1}}


async def test_misuse_is_named():
    async with Host(":memory:", plugins=[probe(declare), probe(declare, "other")]) as host:
        p, other = host.facade("probe"), host.facade("other")

        async def leak(tx):
            return tx

        ended = await p.api.transaction(leak)
        for work, why in [
            (lambda tx: tx.get(other.rows, "x"), "another plugin"),
            (lambda tx: tx.scan(p.used), "only keyed state"),
            (lambda tx: p.rows.set("x", 1), "`set` cannot be used inside"),
            (lambda tx: p.api.inject(KEY, "text"), "`inject` cannot be used inside"),
            (lambda tx: p.api.transaction(leak), "`transaction` cannot be used inside"),
            (lambda tx: ended.set(p.rows, "x", 1), "has ended"),
            (lambda tx: None, "async function"),
        ]:
            with pytest.raises(PluginError, match=why):
                await p.api.transaction(work)


async def test_a_transaction_has_a_limit():
    async with probing(":memory:", declare) as p:

        async def work(tx):
            for number in range(20_001):
                await tx.get(p.rows, str(number))

        with pytest.raises(UsageError, match="20,000 records"):
            await p.api.transaction(work)
