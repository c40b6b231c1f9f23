"""A SQLite store keeps its promises whatever the process, or an operator, does to its files."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import StoreError
from plugward.stores import Batch, SqliteStore, back_up
from tests.support import KEY, budget
from tests.support.processes import race, spawn, wait_for_the_others

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform != "linux", reason="the locks are Linux's"),
]

SUFFIXES = ["", "-wal", "-shm"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def new_host(location, calls=5):
    return Host(location, plugins=[budget(calls, tools="pay")])


async def spend(host, tries=10):
    return sum([(await host.check(KEY, "pay", {})).allowed for _ in range(tries)])


def read_the_files(location):
    for suffix in SUFFIXES:
        Path(location + suffix).read_bytes()


def visit(location, statement="SELECT count(*) FROM records"):
    """Another program opens the store and closes it."""
    script = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute(sys.argv[2])"
    subprocess.run([sys.executable, "-c", f"{script}; c.close()", location, statement], check=True)


async def spend_after_reading_the_files(location):
    async with new_host(location) as host:
        before = await spend(host, 2)
        read_the_files(location)
        visit(location)
        print(before + await spend(host))
        await anyio.sleep_forever()


async def test_charges_survive_a_tool_that_reads_the_files_and_then_a_kill(sqlite_location):
    with spawn(spend_after_reading_the_files, sqlite_location) as worker:
        assert worker.stdout.readline() == "5\n"
    async with new_host(sqlite_location) as host:
        assert await spend(host) == 0


async def spend_while_reading_the_files(location):
    def search():
        while not done.wait(0.0001):  # many times a commit, and without starving it
            Path(location + "-shm").read_bytes()

    done = threading.Event()
    async with new_host(location, 600) as host:
        wait_for_the_others()
        threading.Thread(target=search, daemon=True).start()
        decisions = [await host.check(KEY, "pay", {}) for _ in range(300)]
        done.set()
    return [decision.code for decision in decisions]


async def test_processes_stay_exact_while_their_own_threads_read_the_files(sqlite_location):
    codes = race(spend_while_reading_the_files, [[sqlite_location]] * 3)
    codes = [code for each in codes for code in each]
    assert (codes.count(None), codes.count("denied")) == (600, 300)
    async with Host(sqlite_location) as host:
        await host.store.verify()
        assert len(await host.decisions.list(outcome="allow", limit=1000)) == 600


async def fork_and_leave(location, moment):
    """The child opens a host of its own, before or after its parent has left, and is killed."""
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()

    async def child():
        if moment == "after":
            os.read(from_parent, 1)
        async with new_host(location) as host:
            if moment == "before":
                os.write(to_parent, b".")
                os.read(from_parent, 1)
            if "://" not in location:
                visit(location)
            os.write(to_parent, b"%d" % await spend(host))
            os._exit(0)

    async with new_host(location) as host:
        allowed = await spend(host, 1)
        if (pid := os.fork()) == 0:
            thread = threading.Thread(target=anyio.run, args=[child])
            thread.start()
            thread.join()
            os._exit(1)
        os.close(to_parent)
        if moment == "before":
            os.read(from_child, 1)
    os.write(to_child, b".")
    allowed += int(os.read(from_child, 10))
    os.waitpid(pid, 0)
    return allowed


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_forked_childs_own_host_loses_nothing(durable_store, moment):
    with spawn(fork_and_leave, durable_store, moment) as worker:
        assert worker.stdout.readline() == "5\n"
    async with new_host(durable_store) as host:
        assert await spend(host) == 0


async def fork_during_commits(location):
    async def child():
        async with new_host(location, 10**6) as host:
            return await spend(host, 1)

    def fork_children():
        for _ in range(15):
            if (pid := os.fork()) == 0:
                os._exit(anyio.run(child))
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    statuses, allowed = [], 0
    async with new_host(location, 10**6) as host:
        forker = threading.Thread(target=fork_children)
        forker.start()
        while forker.is_alive():
            allowed += await spend(host, 1)
        [[_, charged]] = (await host.sessions.get(KEY)).extensions["budget"]["spent"].popitem()[1]
    return statuses, int(charged) - allowed


async def test_a_fork_in_the_middle_of_commits_leaves_both_sides_working(sqlite_location):
    with spawn(fork_during_commits, sqlite_location) as worker:
        assert worker.stdout.readline() == f"[{[1] * 15}, 15]\n"


def delete(suffix):
    return lambda location, backup: Path(location + suffix).unlink()


def replace_by_a_copy(suffix):
    def spoil(location, backup):
        Path(shutil.copyfile(location + suffix, backup)).replace(location + suffix)

    return spoil


def delete_all(location, backup):
    shutil.rmtree(Path(location).parent)


def move_away(location, backup):
    Path(location).rename(location + ".old")


def move_a_backup_there(location, backup):
    Path(backup).replace(location)


def copy_a_backup_over_it(location, backup):
    shutil.copyfile(backup, location)


@pytest.mark.parametrize(
    "spoil",
    [
        *map(delete, SUFFIXES),
        *map(replace_by_a_copy, SUFFIXES),
        *(delete_all, move_away, move_a_backup_there, copy_a_backup_over_it),
    ],
)
async def test_a_store_that_is_taken_from_under_a_host_denies_every_call(tmp_path, spoil):
    location, backup = str(tmp_path / "data" / "state.db"), str(tmp_path / "backup.db")
    async with new_host(location) as host:
        await spend(host, 1)
        back_up(location, backup)
        await spend(host, 1)
        spoil(location, backup)
        decisions = [await host.check(KEY, tool, {}) for tool in ("pay", "read", "pay")]
        assert [decision.code for decision in decisions] == ["store_damaged"] * 3
        with pytest.raises(StoreError, match="while it was open"):
            await host.sessions.list()


async def test_a_check_that_only_reads_notices_at_once(sqlite_location):
    async with new_host(sqlite_location) as host:
        await spend(host, 1)
        Path(sqlite_location).unlink()
        assert (await host.check(KEY, "read", {})).code == "store_damaged"


async def test_an_overwrite_is_noticed_after_a_crash_too(sqlite_location, tmp_path):
    with spawn(spend_after_reading_the_files, sqlite_location) as worker:
        worker.stdout.readline()
    async with new_host(tmp_path / "other.db") as other:
        await spend(other, 1)
    async with new_host(sqlite_location) as host:
        shutil.copyfile(tmp_path / "other.db", sqlite_location)
        assert (await host.check(KEY, "pay", {})).code == "store_damaged"


async def test_what_a_deleted_wal_held_is_saved_when_the_host_leaves(sqlite_location):
    async with new_host(sqlite_location) as host:
        await spend(host)
        Path(sqlite_location + "-wal").unlink()
    async with new_host(sqlite_location) as host:
        assert await spend(host) == 0


async def test_a_touch_or_another_programs_checkpoint_is_no_damage(sqlite_location):
    async with new_host(sqlite_location) as host:
        for mode in ("PASSIVE", "RESTART", "TRUNCATE"):
            assert await spend(host, 1) == 1
            visit(sqlite_location, f"PRAGMA wal_checkpoint({mode})")
            assert await host.check(KEY, "read", {})
            os.utime(sqlite_location, (1, 1))
        assert await spend(host) == 2


async def test_the_last_host_to_leave_takes_the_side_files_with_it(sqlite_location):
    async with new_host(sqlite_location) as first:
        async with new_host(sqlite_location) as second:
            await spend(second, 1)
        read_the_files(sqlite_location)
        assert await spend(first) == 4
    assert [path.name for path in Path(sqlite_location).parent.iterdir()] == ["state.db"]


async def test_a_copy_that_is_not_in_wal_mode_opens(sqlite_location, tmp_path):
    async with new_host(sqlite_location) as host:
        await spend(host, 2)
    with closing(sqlite3.connect(sqlite_location)) as connection:
        connection.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    async with new_host(tmp_path / "copy.db") as host:
        assert await spend(host) == 3


async def test_no_commit_starts_while_another_is_still_checkpointing(sqlite_location):
    """SQLite's own lock is free by then, which is what its WAL-reset bug needs."""
    one, other = SqliteStore(sqlite_location), SqliteStore(sqlite_location)
    await one.open()
    await other.open()
    committed, finish = threading.Event(), threading.Event()

    def linger(connection):
        connection.commit()
        committed.set()
        finish.wait()

    async with anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, one._open.write, linger)
        await anyio.to_thread.run_sync(committed.wait)
        try:
            with pytest.raises(StoreError) as raised:
                await other.commit(Batch(revision=1, writes={"key": b"1"}))
        finally:
            finish.set()
    assert raised.value.code == "busy"
    await other.commit(Batch(revision=1, writes={"key": b"1"}))
    await one.close()
    await other.close()


async def test_the_wal_shrinks_again_after_a_large_commit(sqlite_location):
    async with Host(sqlite_location) as host:
        await host.store.commit(Batch(revision=1, writes={"large": b"1" * 40 * 2**20}))
        wal = Path(sqlite_location + "-wal")
        assert wal.stat().st_size > 40 * 2**20
        await host.sessions.upsert(KEY)
        assert wal.stat().st_size <= 16 * 2**20


@pytest.mark.parametrize(
    ("version", "warns"),
    [
        *(((3, 40, 1), True), ((3, 44, 5), True), ((3, 44, 6), False), ((3, 45, 9), True)),
        *(((3, 50, 6), True), ((3, 50, 7), False), ((3, 51, 2), True), ((3, 51, 3), False)),
    ],
)
def test_an_old_sqlite_is_a_hazard_only_without_our_write_lock(monkeypatch, version, warns):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    assert SqliteStore("state.db").hazards == []
    monkeypatch.setattr("plugward.stores._sqlite.locks.WriteLock.EXISTS", False)
    assert any("3.51.3" in hazard for hazard in SqliteStore("state.db").hazards) == warns
