"""Durable, and never in the way: crashes, cancellation, damage and locks."""

import asyncio
import os
import sqlite3
import stat
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import pytest

from plugward.host import Host, RecordOptions
from plugward.sdk import StoreError
from plugward.stores import Batch, store_at
from tests.support import KEY, budget, extension, gather, policy
from tests.support.probe import until
from tests.support.processes import race, spawn, wait_for_the_others
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio


def counter():
    return extension(int, default=0)


def increment(count):
    return count + 1


async def count_until_killed(location):
    plugin, handles = counter()

    async def count():
        while True:
            print(await handles[0].update(KEY, increment))

    async with Host(location, plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        await gather(*[count] * 8)


async def test_a_killed_process_loses_nothing_acknowledged_and_leaves_no_lock(
    durable_store, anyio_backend
):
    with spawn(count_until_killed, durable_store, backend=anyio_backend) as worker:
        lines = [worker.stdout.readline() for _ in range(203)]
        worker.kill()
        lines += worker.stdout.readlines()
    acknowledged = max(int(line) for line in lines if line.endswith("\n"))
    plugin, handles = counter()
    async with Host(durable_store, plugins=[plugin]) as host:
        assert acknowledged < await handles[0].update(KEY, increment) <= acknowledged + 9
        await host.store.verify()


async def open_and_spend(location):
    wait_for_the_others()
    async with Host(location, plugins=[budget(2)]) as host:
        return (await host.check(KEY, "pay", {})).outcome


def test_processes_can_create_one_store_at_once(sqlite_location):
    assert sorted(race(open_and_spend, [(sqlite_location,)] * 4)) == ["allow"] * 2 + ["deny"] * 2


async def test_one_failing_update_fails_only_its_caller(store):
    plugin, handles = counter()

    async def failing(fn, error):
        with pytest.raises(error):
            await handles[0].update(KEY, fn)

    async with Host(store, plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        good = partial(handles[0].update, KEY, increment)
        crash = partial(failing, lambda n: 1 / 0, ZeroDivisionError)
        await gather(good, crash, partial(failing, exit, SystemExit), good)
        assert await handles[0].get(KEY) == 2


async def test_a_write_cancelled_before_it_is_applied_has_no_effect_and_one_after_commits(store):
    store, (plugin, handles) = Meddled(store), counter()
    async with Host(store, plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        begun, release = store.hold_next_commit()
        async with anyio.create_task_group() as group:
            group.start_soon(handles[0].update, KEY, lambda n: n + 1)
            await begun.wait()
            group.start_soon(handles[0].update, KEY, lambda n: n + 10)
            await anyio.wait_all_tasks_blocked()
            group.cancel_scope.cancel()
        release.set()
        assert await handles[0].update(KEY, lambda n: n + 100) == 101


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_native_cancellation_of_one_caller_strands_no_other(store, anyio_backend):
    store, (plugin, handles) = Meddled(store), counter()
    async with Host(store, plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        begun, release = store.hold_next_commit()
        first, *others = [asyncio.create_task(handles[0].update(KEY, increment)) for _ in range(3)]
        await begun.wait()
        first.cancel()
        release.set()
        assert await asyncio.gather(*others) == [2, 3]


async def test_shutdown_drains_writes_and_records(store):
    meddled, (plugin, handles) = Meddled(store), counter()
    async with anyio.create_task_group() as group, Host(meddled, plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        begun, release = meddled.hold_next_commit()
        group.start_soon(handles[0].update, KEY, increment)
        await begun.wait()
        group.start_soon(handles[0].update, KEY, increment)
        await anyio.wait_all_tasks_blocked()
        decision = await host.check(KEY, "read", {})
        release.set()
    async with Host(store, plugins=[plugin]) as host:
        assert await handles[-1].get(KEY) == 2
        assert (await host.decisions.get(decision.id)).outcome == "allow"


async def test_a_tight_loop_of_checks_does_not_starve_the_flush(store):
    async with Host(store) as host:
        await host.sessions.upsert(KEY)
        commits = host.statistics().commits
        while host.statistics().commits == commits:
            assert await host.check(KEY, "read", {})
            assert host.statistics().buffered_records < RecordOptions().buffer


async def test_durable_records_are_committed_before_the_check_returns(store):
    async with Host(store, records=RecordOptions(durable=True)) as host:
        await host.sessions.upsert(KEY)
        decision = await host.check(KEY, "read", {})
        assert host.statistics().buffered_records == 0
        assert len(await host.store.find_log([decision.id])) == 1


async def test_a_held_lock_stops_neither_the_loop_nor_read_only_checks(sqlite_location):
    plugins = [budget(5, tools="pay")]
    async with Host(sqlite_location, plugins=plugins) as host:
        await host.sessions.upsert(KEY)
        with closing(sqlite3.connect(sqlite_location, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")

            async def read_then_unlock():
                await until(lambda: host.statistics().queued_writes == 1)
                decision = await host.check(KEY, "read", {})
                other.execute("ROLLBACK")
                return decision

            assert all(await gather(partial(host.check, KEY, "pay", {}), read_then_unlock))


async def test_another_sessions_stuck_write_holds_up_no_read_only_check(sqlite_location):
    async with Host(sqlite_location, plugins=[budget(5, when="params.costs")]) as host:
        for key in (KEY, "other"):
            assert await host.check(key, "pay", {"costs": True})
        with closing(sqlite3.connect(sqlite_location, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")

            async def read_then_unlock():
                await until(lambda: host.statistics().queued_writes == 1)
                decision = await host.check("other", "pay", {"costs": False})
                other.execute("ROLLBACK")
                return decision

            charge = partial(host.check, KEY, "pay", {"costs": True})
            assert all(await gather(charge, read_then_unlock))


async def test_the_loop_runs_while_a_commit_waits_for_the_lock(sqlite_location):
    async def unlock(connection):
        connection.rollback()

    async with Host(sqlite_location, background=False) as host:
        with closing(sqlite3.connect(sqlite_location, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            async with anyio.create_task_group() as group:
                group.start_soon(unlock, other)
                await host.store.commit(Batch(revision=1, writes={"key": b"1"}))
        assert "key" in await host.store.read(["key"])


async def test_a_lock_that_outlasts_the_check_denies_and_charges_nothing(sqlite_location):
    async with Host(sqlite_location, plugins=[budget(1)], check_timeout=0.3) as host:
        with closing(sqlite3.connect(sqlite_location, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert (await host.check(KEY, "pay", {})).code == "busy"
    async with Host(sqlite_location, plugins=[budget(1)]) as host:
        assert await host.check(KEY, "pay", {})


async def test_no_plugin_code_runs_under_the_database_lock(sqlite_location):
    plugin, handles = counter()

    def take_the_lock(count):
        with closing(sqlite3.connect(sqlite_location, isolation_level=None, timeout=0)) as other:
            other.execute("BEGIN IMMEDIATE")
        return count + 1

    async with Host(sqlite_location, plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        assert await handles[0].update(KEY, take_the_lock) == 1


async def test_a_damaged_record_denies_and_is_left_as_it_is(store):
    raw = store_at(store)
    await raw.open()
    await raw.commit(Batch(revision=1, writes={f"session/{KEY}": b'{"uid": "trunc'}))
    await raw.close()
    async with Host(store, plugins=[policy(lambda *_: None)]) as host:
        for _ in range(2):
            assert (await host.check(KEY, "pay", {})).code == "store_damaged"
        assert await host.check("another", "pay", {})


def run_sql(statement):
    def change(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute(statement)

    return change


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda path: path.write_bytes(b""), "store_damaged"),
        (lambda path: path.write_bytes(b"not a database, but a letter\n" * 99), "store_damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "store_damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * 20480),
            "store_damaged",
        ),
        (run_sql("DROP TABLE records"), "store_damaged"),
        (run_sql("PRAGMA application_id = 7"), "store_damaged"),
        (run_sql("PRAGMA user_version = 99"), "store_too_new"),
    ],
)
async def test_an_unusable_file_is_reported_and_left_as_it_is(sqlite_location, spoil, code):
    async with Host(sqlite_location) as host:
        await host.sessions.upsert(KEY)
    path = Path(sqlite_location)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=path.name) as raised:
        await Host(sqlite_location).__aenter__()
    assert (raised.value.code, raised.value.fault) == (code, "store")
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")
async def test_the_files_are_private_and_in_wal_mode(tmp_path):
    path = tmp_path / "new folder?#" / "state é.db"
    async with Host(path) as host:
        await host.sessions.upsert(KEY)
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
        assert modes == {path.name + suffix: 0o600 for suffix in ("", "-wal", "-shm")}
        # Nothing short of a power cut shows this setting from outside.
        assert host.store._open.writer.execute("PRAGMA synchronous").fetchall() == [(2,)]
