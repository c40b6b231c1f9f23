"""The upgrade from format 1: beside other hosts, under kills, and with old workers running."""

import itertools
import json
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import StoreError
from plugward.stores import Batch, LogQuery, copy_store, needs_upgrade, store_at, upgrade_store
from tests.compatibility import pins
from tests.compatibility.test_store_v1 import host_on
from tests.support import KEY, budget, cli, postgres
from tests.support.processes import race, spawn, wait_for_the_others

pytestmark = pytest.mark.anyio

PARAMS = {"password": "hunter2", "b": 1}


@pytest.fixture
def anyio_backend():
    return "asyncio"  # other processes do the work here


@pytest.fixture
def old_store(durable_store):
    pins.load(1, durable_store)
    return durable_store


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return pins.unpack_first_release(tmp_path_factory.mktemp("first-release"))


async def contents(location):
    """Read without upgrading. Returns whether it needs that too."""
    store = store_at(location, upgrade=False)
    await store.open()
    try:
        records, log = await store.scan("", limit=1000), await store.read_log(limit=1000)
        return needs_upgrade(store), records, log
    finally:
        await store.close()


def without_checksums(location):
    query = "SELECT count(*) FROM {schema}.%s WHERE checksum IS NULL"
    return sum(postgres.any_sql(location, query % table)[0][0] for table in ("records", "log"))


async def assert_upgraded_whole(location, before):
    assert await contents(location) == (False, *before[1:])
    assert without_checksums(location) == 0
    async with postgres.opened(location) as store:
        assert not await store.index_log()
        assert (
            len((await store.search_log(LogQuery(tool="deploy"), limit=50, newest_first=True)).ids)
            == 5
        )


async def use_as_one_of_many(location, folder):
    wait_for_the_others()
    async with host_on(location, folder) as host:
        paid = await host.check(KEY, "pay", {}, principal="ada")
        granted = await host.check(KEY, "deploy", PARAMS, call_id="granted")
        return [paid.allowed, granted.allowed, len(await host.decisions.list(tool="fetch"))]


def test_ten_hosts_upgrade_one_store_at_once(old_store, tmp_path):
    paid, granted, found = zip(
        *race(use_as_one_of_many, [[old_store, str(tmp_path)]] * 10), strict=True
    )
    assert (sum(paid), sum(granted), set(found)) == (1, 1, {1})  # one of two was left to pay
    assert without_checksums(old_store) == 0


def die_before_statement(number):
    """In this process, every statement to either database counts."""
    import psycopg

    count, connect, execute = itertools.count(), sqlite3.connect, psycopg.Connection.execute

    def step(statement):
        reads = (
            statement.lstrip().startswith(("SELECT", "SET", "--", "PRAGMA"))
            and "ALTER" not in statement
        )
        if not reads and next(count) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(step)
        return connection

    def counted(self, statement, *arguments, **options):
        step(statement.decode() if isinstance(statement, bytes) else statement)
        return execute(self, statement, *arguments, **options)

    sqlite3.connect, psycopg.Connection.execute = traced, counted


async def upgrade_in_forks():
    """For each line of input, fork a process that upgrades that store until it is killed."""
    import plugward.stores._postgres.schema
    import plugward.stores._sqlite.schema

    plugward.stores._postgres.schema._PAGE = plugward.stores._sqlite.schema._PAGE = 25
    for number in itertools.count():
        location = input()
        if not (pid := os.fork()):
            die_before_statement(number)
            ThreadPoolExecutor().submit(anyio.run, upgrade_store, location).result()
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


async def test_a_kill_at_any_step_loses_nothing(old_store, tmp_path, request):
    before, kills = await contents(old_store), 0
    with spawn(upgrade_in_forks) as upgrader:
        while True:
            pins.load(1, location := f"{old_store}x{kills}")
            print(location, file=upgrader.stdin, flush=True)
            status = int(upgrader.stdout.readline())
            assert (await contents(location))[1:] == before[1:]
            async with postgres.opened(location):
                pass
            await assert_upgraded_whole(location, before)
            async with host_on(location, tmp_path) as host:
                paid = [await host.check(KEY, "pay", {}, principal="ada") for _ in range(2)]
                ran = [await host.check(KEY, "deploy", PARAMS, call_id="granted") for _ in range(2)]
            assert list(map(bool, paid + ran)) == [True, False, True, False]
            if "://" in location:
                postgres.sql(location, "DROP SCHEMA {schema} CASCADE")
            if status != -signal.SIGKILL:
                break
            kills += 1
    assert (status, kills >= 8) == (0, True)


OLD_WORKER = """
import asyncio, json, logging, sys
from plugward.host import Host, PluginConfig

logging.disable()
budget = PluginConfig("budget", settings={"limits": [{"tools": "pay", "calls": 10**6}]})

async def main():
    async with Host(sys.argv[1], plugins=[budget]) as host:
        allowed = 0

        async def pay():
            nonlocal allowed
            while await host.check("busy", "pay", {}):
                allowed += 1
                if allowed == 20:
                    print("running")

        await host.check("known", "read", {})
        await asyncio.gather(*(pay() for _ in range(4)))
        await asyncio.to_thread(input)
        calls = [(key, tool) for key in ("known", "busy", "new") for tool in ("read", "pay")]
        print(json.dumps([allowed, [(await host.check(*call, {})).outcome for call in calls]]))

asyncio.run(main())
"""


async def test_a_running_worker_of_the_first_release_allows_nothing_afterwards(
    durable_store, first_release
):
    with pins.running(first_release, OLD_WORKER, durable_store) as worker:
        assert worker.stdout.readline() == "running\n"
        async with Host(durable_store, plugins=[budget(10**6, tools="pay")]) as host:
            print(file=worker.stdin, flush=True)
            allowed, afterwards = json.loads(worker.stdout.readline())
            assert afterwards == ["deny"] * 6
            [[(_, charged)]] = (
                (await host.sessions.get("busy")).extensions["budget"]["spent"].values()
            )
            found = await host.decisions.list(session_key="busy", outcome="allow", limit=10_000)
            assert int(charged) == len(found) == allowed
    refused = cli("sessions", "list", "--store", durable_store, cwd="/", env=first_release)
    assert (refused.returncode, "upgrade Plugward" in refused.stderr) == (1, True)


async def test_the_command_upgrades_once(old_store, tmp_path):
    before = await contents(old_store)
    runs = [cli("store", "upgrade", "--store", old_store, "--json", cwd=tmp_path) for _ in range(2)]
    assert [json.loads(run.stdout)["upgraded"] for run in runs] == [True, False]
    assert postgres.PASSWORD not in runs[0].stdout
    await assert_upgraded_whole(old_store, before)


async def test_progress_counts_each_record_and_twice_each_log_entry(old_store):
    (_, records, log), steps = await contents(old_store), []
    await upgrade_store(old_store, progress=steps.append)
    assert sum(steps) == len(records) + 2 * len(log)


async def test_looking_at_a_store_or_copying_it_does_not_upgrade_it(old_store, tmp_path):
    before = await contents(old_store)
    doctor = cli("doctor", "--store", old_store, cwd=tmp_path)
    assert (doctor.returncode, "it has format 1" in doctor.stdout) == (0, True)
    await copy_store(old_store, tmp_path / "copy.db")
    if "://" not in old_store:
        assert cli("store", "backup", "safe.db", "--store", old_store, cwd=tmp_path).returncode == 0
        assert await contents(tmp_path / "safe.db") == before
    store = store_at(old_store, upgrade=False)
    async with Host(store) as host:
        assert len(await host.decisions.list(tool="deploy")) == 5
        with pytest.raises(StoreError, match="has format 1"):
            await store.commit(Batch(revision=1, writes={"a": b"1"}))
    assert await contents(old_store) == before
    assert before[0]


async def test_an_upgrade_between_two_looks_at_the_schema_is_no_damage(
    postgres_location, monkeypatch, tmp_path
):
    import psycopg

    pins.load(1, postgres_location)
    execute, upgrades = psycopg.Connection.execute, []

    def overtaken(self, statement, *arguments, **options):
        if b"max(version)" in statement and not upgrades:
            upgrades.append(cli("store", "upgrade", "--store", postgres_location, cwd=tmp_path))
        return execute(self, statement, *arguments, **options)

    monkeypatch.setattr(psycopg.Connection, "execute", overtaken)
    assert (await contents(postgres_location))[0] is False
    assert [upgrade.returncode for upgrade in upgrades] == [0]


async def test_a_reader_of_format_1_goes_on_through_an_upgrade(old_store):
    store = store_at(old_store, upgrade=False)
    await store.open()
    try:
        before = [await store.scan("", limit=1000) for _ in range(10)]  # by now it is prepared
        await upgrade_store(old_store)
        assert [await store.scan("", limit=1000) for _ in range(10)] == before
    finally:
        await store.close()
