"""What is particular to PostgreSQL while it is up: locks, the log's order, signals, the schema."""

import itertools
import random
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager
from functools import partial

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import StoreError
from plugward.stores import ABSENT, Batch, Conflict, store_at
from tests.support import KEY, budget, gather
from tests.support.postgres import connect, opened, schema_of, sql, until
from tests.support.processes import spawn

pytestmark = pytest.mark.anyio

revisions = itertools.count(1)


@pytest.fixture
def url(postgres_location):
    """Named, so that its connections can be told from others' on a shared server."""
    name = schema_of(postgres_location)
    return postgres_location.replace("schema=", f"application_name={name}&schema=")


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the server does the work here; the outage tests cover trio


def batch(**changes):
    return Batch(revision=next(revisions), **changes)


@contextmanager
def stalling(url):
    """Hold any commit that logs the id `stall` at its very end, with every lock taken."""
    number = random.getrandbits(60)
    sql(
        url,
        f"""
        CREATE FUNCTION {{schema}}.stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared({number}); RETURN NULL; END';
        CREATE TRIGGER stall AFTER INSERT ON {{schema}}.log
        FOR EACH ROW WHEN (NEW.id = 'stall') EXECUTE FUNCTION {{schema}}.stall()
        """,
    )
    with connect(url) as holder:
        holder.execute(f"SELECT pg_advisory_lock({number})")
        yield


def waiting_for_locks(url):
    query = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND application_name"
    return len(sql(url, f"{query} = %s", schema_of(url)))


async def outcome(store, **changes):
    try:
        await store.commit(batch(**changes))
    except Conflict:
        return "conflict"
    except StoreError as error:
        return error.code
    return "done"


async def test_a_commit_in_flight_holds_up_only_those_that_touch_its_keys(url):
    async with opened(url) as slow, opened(url) as other, anyio.create_task_group() as group:
        await slow.commit(first := batch(writes={"read": b"", "written": b""}))
        read = {"read": first.revision, "absent": ABSENT}
        with stalling(url):
            writes = {"written": b"1", "new": b"1"}
            group.start_soon(slow.commit, batch(expect=read, writes=writes, log=[("stall", b"")]))
            await until(lambda: waiting_for_locks(url))

            assert await outcome(other, expect=read, writes={"b": b""}, log=[("b", b"")]) == "done"
            assert (await other.read(["written"]))["written"].value == b""
            for key in read:
                assert await outcome(other, writes={key: b"2"}) == "busy"
            assert await outcome(other, expect={"new": ABSENT}, writes={"c": b""}) == "busy"


@pytest.mark.parametrize("padding", [0, 3000], ids=["key locks", "a giant batch"])
async def test_a_commit_that_waited_sees_what_it_waited_for(url, padding):
    # Whatever isolation the server would give it.
    strict = url.replace(
        "schema=", "options=-cdefault_transaction_isolation%3Dserializable&schema="
    )
    expect = dict.fromkeys(["a", *map(str, range(padding))], ABSENT)
    outcomes = []

    async def insist():
        while not outcomes or outcomes[-1] == "busy":
            outcomes.append(await outcome(other, expect=expect, writes={"b": b""}))

    async with opened(url) as slow, opened(strict) as other:
        async with anyio.create_task_group() as group:
            with stalling(url):
                group.start_soon(slow.commit, batch(writes={"a": b""}, log=[("stall", b"")]))
                await until(lambda: waiting_for_locks(url))
                group.start_soon(insist)
                await until(lambda: waiting_for_locks(url) == 2 or "done" in outcomes)
        assert outcomes[-1] == "conflict"


async def test_batches_that_cross_never_deadlock(url):
    keys = [f"key-{number}" for number in range(100)]
    patient = "SELECT replace(pg_get_functiondef('{schema}.commit_batch'::regproc), '250ms', '0')"

    async def scramble(store, seed):
        shuffled = random.Random(seed).sample
        writes = [dict.fromkeys(shuffled(keys, 60), b"") for _ in range(15)]
        return {await outcome(store, writes=each) for each in writes}

    async with AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(opened(url)) for _ in range(4)]
        sql(url, sql(url, patient)[0][0])  # so that `busy` can only mean a deadlock
        results = await gather(*(partial(scramble, s, seed) for seed, s in enumerate(stores)))
    assert results == [{"done"}] * 4


async def test_a_giant_batch_does_not_wait_for_a_vacuum(url):
    async with opened(url) as store:
        with connect(url) as vacuum, vacuum.transaction():
            vacuum.execute(f"LOCK TABLE {schema_of(url)}.records IN SHARE UPDATE EXCLUSIVE MODE")
            assert await outcome(store, writes=dict.fromkeys(map(str, range(3000)), b"")) == "done"


async def test_a_batch_may_have_more_keys_than_the_server_has_locks(url):
    keys = [str(number) for number in range(20_000)]
    async with opened(url) as store:
        expect, writes = dict.fromkeys(keys, ABSENT), dict.fromkeys(keys, b"")
        assert await outcome(store, expect=expect, writes=writes) == "done"
        assert len(await store.read(keys)) == 20_000


async def test_a_log_reader_waits_for_an_earlier_entry_that_commits_later(url):
    async def read():
        pages.append([entry.id for entry in await quick.read_log(limit=10)])

    pages = []
    async with opened(url) as slow, opened(url) as quick, anyio.create_task_group() as group:
        with stalling(url):
            group.start_soon(slow.commit, batch(log=[("stall", b"")]))
            await until(lambda: waiting_for_locks(url))
            await quick.commit(batch(log=[("overtakes", b"")]))
            group.start_soon(read)
            await until(lambda: pages or waiting_for_locks(url) == 2)
            await quick.commit(batch(log=[("is not held up by the reader", b"")]))
    assert pages == [["stall", "overtakes"]]


async def test_a_log_reader_waits_for_no_lost_position_and_no_stranger(url):
    async with opened(url) as store:
        with connect(url) as stranger, stranger.transaction():
            stranger.execute("SELECT txid_current()")
            await store.commit(batch(log=[("a", b"")]))
            sql(url, "SELECT nextval('{schema}.log_position_seq')")
            await store.commit(batch(log=[("b", b"")]))
            assert [entry[:2] for entry in await store.read_log(limit=9)] == [(1, "a"), (3, "b")]


async def pay_once(url):
    async with Host(url, plugins=[budget(5)]) as host:
        return (await host.check(KEY, "pay", {})).code


async def test_a_worker_that_is_stopped_in_mid_commit_holds_no_lock(url):
    async with Host(url, plugins=[budget(5)]) as host:
        with connect(url) as holder, spawn(pay_once, url) as worker:
            with holder.transaction():
                holder.execute(f"LOCK TABLE {schema_of(url)}.log IN EXCLUSIVE MODE")
                await until(lambda: waiting_for_locks(url))
                worker.send_signal(signal.SIGSTOP)
            assert await host.check(KEY, "pay", {})
            worker.send_signal(signal.SIGCONT)
            assert worker.stdout.readline() == "null\n"
        assert [bool(await host.check(KEY, "pay", {})) for _ in range(4)] == [True] * 3 + [False]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_signal_wakes_a_waiter_without_polling(url, monkeypatch):
    for name in ("POLL_WHILE_LISTENING", "POLL_WHILE_DEAF"):
        monkeypatch.setattr(f"plugward.stores._postgres.signals.{name}", 3600)
    async with opened(url) as waiter, opened(url) as sender:
        with anyio.fail_after(30):
            await waiter.wait_for_signal(None)
            seen = await waiter.wait_for_signal(0)  # it wakes once when it begins to listen
            await sender.commit(batch(writes={"quiet": b""}))
            with anyio.move_on_after(0.1) as quiet:
                await waiter.wait_for_signal(seen)
            assert quiet.cancelled_caught
            signalling = partial(sender.commit, batch(writes={"a": b""}, signal=True))
            await gather(partial(waiter.wait_for_signal, seen), signalling)


async def test_ten_workers_create_one_store_at_once(url):
    async def start(number):
        async with opened(url) as store:
            await store.commit(batch(writes={str(number): b""}))

    await gather(*(partial(start, number) for number in range(10)))
    assert sql(url, "SELECT version FROM {schema}.store_format") == [(2,)]
    assert sql(url, "SELECT count(*) FROM {schema}.records") == [(10,)]


async def test_a_store_can_share_a_schema_but_takes_over_no_table(url):
    sql(url, "CREATE SCHEMA {schema}; CREATE TABLE {schema}.log (line text)")
    with pytest.raises(StoreError, match="is not a Plugward store"):
        await store_at(url).open()
    sql(url, "ALTER TABLE {schema}.log RENAME TO diary")
    async with opened(url) as store:
        assert await outcome(store, writes={"a": b""}) == "done"


async def test_a_later_format_with_other_tables_is_not_added_to(url):
    sql(url, "CREATE SCHEMA {schema}; CREATE TABLE {schema}.store_format AS SELECT 3 AS version")
    with pytest.raises(StoreError) as raised:
        await store_at(url).open()
    assert raised.value.code == "store_too_new"
    tables = sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = %s", schema_of(url))
    assert tables == [("store_format",)]


@pytest.mark.parametrize("harm", ["DROP SCHEMA {schema} CASCADE", "DROP TABLE {schema}.records"])
async def test_a_store_that_vanishes_under_a_host_denies(url, harm):
    async with Host(url, plugins=[budget(1)]) as host:
        assert await host.check(KEY, "pay", {})
        sql(url, harm)
        assert (await host.check(KEY, "pay", {})).code == "store_damaged"


async def test_verify_finds_a_sequence_that_a_restore_left_behind(url):
    async with opened(url) as store:
        await store.commit(batch(log=[("a", b"")] * 600))
        await store.verify()
        sql(url, "ALTER TABLE {schema}.log ALTER position RESTART")
        with pytest.raises(StoreError, match="sequence is behind"):
            await store.verify()


async def test_a_commit_is_flushed_even_where_the_server_would_not(url):
    lax = url.replace("schema=", "options=-csynchronous_commit%3Doff&schema=")
    async with opened(lax) as store:
        sql(
            url,
            "ALTER TABLE {schema}.log ADD flush text DEFAULT current_setting('synchronous_commit')",
        )
        await store.commit(batch(log=[("a", b"")]))
    assert sql(url, "SELECT flush FROM {schema}.log") == [("on",)]


async def test_old_receipts_are_cleared_away(url):
    for _ in range(2):
        async with opened(url) as store:
            await store.commit(batch(writes={"a": b""}))
        sql(url, "UPDATE {schema}.receipts SET at = at - interval '4 days'")
    async with opened(url) as store:
        await store.commit(batch(writes={"a": b""}))
    assert sql(url, "SELECT count(*) FROM {schema}.receipts") == [(2,)]


def test_the_host_does_not_import_psycopg():
    code = "import sys, plugward.host; sys.exit('psycopg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
