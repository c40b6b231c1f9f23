"""`plugward store copy` and `plugward store backup`."""

import errno
import json
import sqlite3
import stat
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Ask, StoreError
from plugward.stores import Batch, SqliteStore, back_up, copy_store, store_at
from tests.support import KEY, budget, policy, postgres
from tests.support.postgres import opened
from tests.support.processes import spawn

PLUGINS = [budget(3, tools="pay"), policy(lambda call, ctx: Ask("Deploy?"), tools="deploy")]


async def fill(location, rows=1200):
    """More than two pages, with keys and values that a careless copy would bend."""
    writes = {f"é\U0001f600/{n}": bytes([n % 256]) * (n % 7) for n in range(rows)}
    log = [(f"id-{n % 400}", b"\0%d" % n) for n in range(rows)]
    async with opened(location) as store:
        await store.commit(Batch(revision=1, writes=writes, log=log))


async def contents(location):
    async with opened(location) as store:
        records, log = await store.scan("", limit=10**4), await store.read_log(limit=10**4)
    return [(key, value) for key, (_, value) in records.items()], [entry[1:] for entry in log]


async def touch(location, revision=2):
    async with opened(location) as store:
        await store.commit(Batch(revision=revision, writes={"a": b"%d" % revision}))


def test_a_copy_to_postgres_and_back_holds_the_same(run, postgres_location):
    anyio.run(fill, "one.db")
    there = run("store", "copy", "one.db", postgres_location, "--json")
    back = run("store", "copy", postgres_location, "two.db")

    assert (there.status, back.status) == (0, 0)
    assert json.loads(there.out) == {
        "from": str(Path("one.db").resolve()),
        "to": str(store_at(postgres_location)),
        "records": 1200,
        "log_entries": 1200,
        "verified": True,
    }
    assert "Records: 1,200. Log entries: 1,200." in back.out
    assert postgres.PASSWORD not in f"{there}{back}"
    original = anyio.run(contents, "one.db")
    assert anyio.run(contents, postgres_location) == original == anyio.run(contents, "two.db")


def test_budgets_approvals_and_decisions_carry_on_after_a_copy(run, durable_store):
    async def before():
        async with Host("old.db", plugins=PLUGINS) as host:
            paid = [await host.check(KEY, "pay", {}) for _ in range(2)]
            asked = await host.check(KEY, "deploy", {}, call_id="c")
            await host.approvals.resolve(asked.approval_id, allow=True, by="ada")
            return paid[0].id

    async def after(decision_id):
        async with Host(durable_store, plugins=PLUGINS) as host:
            assert (await host.decisions.get(decision_id)).outcome == "allow"
            tools = ["pay", "pay", "deploy", "deploy"]
            return [(await host.check(KEY, tool, {}, call_id="c")).code for tool in tools]

    decision_id = anyio.run(before)
    assert run("store", "copy", "old.db", durable_store).status == 0
    assert anyio.run(after, decision_id) == [None, "denied", None, "approval_used"]


def test_the_source_of_a_copy_is_the_usual_store_unless_it_is_given(run):
    anyio.run(fill, "one.db", 3)
    Path("plugward.toml").write_text('store = "one.db"')
    assert run("store", "copy", "two.db").status == 0
    assert run("store", "copy", "three.db", "--store", "two.db").status == 0
    assert anyio.run(contents, "three.db") == anyio.run(contents, "one.db")
    assert run("store", "copy", "one.db", "four.db", "--store", "two.db").status == 2
    assert run("store", "copy", "one.db", "two.db", "four.db").status == 2


def test_a_long_copy_shows_progress_on_standard_error(run, monkeypatch):
    monkeypatch.setattr("plugward.cli._output._QUIET_SECONDS", 0)
    anyio.run(fill, "one.db")
    result = run("store", "copy", "one.db", "two.db", "--json")
    assert result.err.splitlines()[0] == "rows copied: 500"
    assert "rows verified: " in result.err
    assert json.loads(result.out)["verified"]


@pytest.mark.parametrize("held", [{"writes": {"a": b"1"}}, {"log": [("a", b"1")]}])
def test_a_target_that_holds_anything_is_left_alone(run, durable_store, held):
    async def occupy():
        async with opened(durable_store) as store:
            await store.commit(Batch(revision=1, **held))
        return await contents(durable_store)

    anyio.run(fill, "one.db", 3)
    before = anyio.run(occupy)
    result = run("store", "copy", "one.db", durable_store)
    assert (result.status, "is not empty" in result.err) == (1, True)
    assert anyio.run(contents, durable_store) == before


def test_a_source_that_does_not_exist_creates_nothing(run, durable_store):
    for _ in range(2):
        result = run("store", "copy", durable_store, "two.db")
        assert (result.status, "there is no store at" in result.err) == (1, True)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("target", "status", "cause"),
    [
        ("./one.db", 1, "onto itself"),
        (":memory:", 2, "does not outlast"),
        ("mysql://ada:secret@127.0.0.1/db", 1, "no store for mysql://"),
        ("notes.txt", 1, "damaged"),
    ],
)
def test_a_bad_target_is_named(run, target, status, cause):
    anyio.run(fill, "one.db", 3)
    Path("notes.txt").write_text("mine " * 100)
    result = run("store", "copy", "one.db", target)
    assert (result.status, cause in result.err, "secret" in result.err) == (status, True, False)
    assert Path("notes.txt").read_text() == "mine " * 100


class Hooked(SqliteStore):
    """Runs `hook` in the middle of being read."""

    def __init__(self, path, hook):
        super().__init__(path)
        self.hooks = [hook]

    async def read_log(self, **options):
        if options["after"] and self.hooks:
            await self.hooks.pop()()
        return await super().read_log(**options)


@pytest.mark.anyio
async def test_a_source_that_changes_fails_the_copy_and_a_second_try_works(tmp_path, durable_store):
    await fill(source := tmp_path / "one.db")
    with pytest.raises(StoreError, match="stop its workers") as raised:
        await copy_store(Hooked(source, partial(touch, source)), durable_store)
    assert raised.value.code == "copy_mismatch"
    assert await contents(durable_store) == ([], [])

    assert await copy_store(source, durable_store) == (1201, 1200)
    assert await contents(durable_store) == await contents(source)


@pytest.mark.anyio
async def test_a_cancelled_copy_takes_back_what_it_wrote(tmp_path):
    async def cancel():
        scope.cancel()

    await fill(source := tmp_path / "one.db")
    with anyio.CancelScope() as scope:
        await copy_store(Hooked(source, cancel), tmp_path / "two.db")
    assert scope.cancelled_caught
    assert await contents(tmp_path / "two.db") == ([], [])


@pytest.mark.anyio
@pytest.mark.parametrize("loses", ["a byte", "an entry"])
async def test_a_target_that_loses_data_fails_the_verification(tmp_path, loses):
    class Lossy(SqliteStore):
        async def commit(self, batch):
            if loses == "an entry":
                batch.log = batch.log[1:]
            else:
                batch.writes = {key: value and value[:5] for key, value in batch.writes.items()}
            await super().commit(batch)

    await fill(tmp_path / "one.db", 20)
    with pytest.raises(StoreError, match="does not hold what was copied"):
        await copy_store(tmp_path / "one.db", Lossy(tmp_path / "two.db"))


@pytest.mark.anyio
async def test_a_failed_copy_never_erases_what_another_wrote(tmp_path):
    await fill(tmp_path / "one.db")
    async with opened(tmp_path / "two.db") as early:
        intrude = partial(early.commit, Batch(revision=5, writes={"theirs": b"1"}))
        with pytest.raises(StoreError, match="is something else writing"):
            await copy_store(Hooked(tmp_path / "one.db", intrude), tmp_path / "two.db")
        assert await early.read(["theirs"]) == {"theirs": (5, b"1")}


async def copy_halfway(source, target):
    def hang(rows):
        print("halfway")
        sys.stdin.readline()

    await copy_store(source, target, on_copied=hang)


def test_no_host_starts_on_a_copy_that_was_killed(run, tmp_path, durable_store):
    anyio.run(fill, "one.db")
    with spawn(copy_halfway, str(tmp_path / "one.db"), durable_store) as process:
        assert process.stdout.readline() == "halfway\n"
    result = run("sessions", "list", "--store", durable_store)
    assert (result.status, "a copy that has not finished" in result.err) == (1, True)


def test_a_backup_is_one_private_file_with_what_the_journal_holds(run):
    Path("plugward.toml").write_text('store = "live.db"')
    anyio.run(touch, "live.db")
    with closing(sqlite3.connect("live.db")) as worker:
        worker.execute("SELECT * FROM log").fetchall()  # so that the journal is not folded in
        anyio.run(fill, "live.db")
        assert Path("live.db-wal").stat().st_size > 0
        result = run("store", "backup", "safe.db", "--json")

    saved = Path("safe.db").stat()
    assert (result.status, json.loads(result.out)["bytes"]) == (0, saved.st_size)
    assert stat.S_IMODE(saved.st_mode) == 0o600
    assert [path.name for path in Path().glob("*safe*")] == ["safe.db"]
    assert anyio.run(contents, "safe.db") == anyio.run(contents, "live.db")


def test_a_backup_works_on_a_filesystem_without_hard_links(run, monkeypatch):
    def link(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    anyio.run(fill, "live.db", 3)
    monkeypatch.setattr("os.link", link)
    assert run("store", "backup", "safe.db", "--store", "live.db").status == 0
    assert anyio.run(contents, "safe.db") == anyio.run(contents, "live.db")


def test_a_backup_is_of_one_moment_and_holds_up_no_writer(tmp_path):
    async def grow():
        async with opened(live) as store:
            await store.commit(Batch(revision=1, writes={"big": bytes(10 * 2**20)}))
        return await contents(live)

    def write_meanwhile(size):
        steps.append(size)
        assert len(steps) < 10, "the backup keeps starting again"
        anyio.run(touch, live, 1 + len(steps))

    live, steps = tmp_path / "live.db", []
    before = anyio.run(grow)
    size = back_up(live, tmp_path / "safe.db", progress=write_meanwhile)
    assert (len(steps), sum(steps)) == (3, size)
    assert anyio.run(contents, tmp_path / "safe.db") == before


@pytest.mark.parametrize(
    ("store", "target", "cause"),
    [
        ("live.db", "taken.db", "exists"),
        ("live.db", "live.db", "exists"),
        ("live.db", "stale.db", "stale.db-wal exists"),
        ("live.db", "no/such/folder.db", "cannot write the backup"),
        ("missing.db", "safe.db", "there is no store"),
        ("torn.db", "safe.db", "is damaged"),
        ("postgresql://ada:secret@127.0.0.1/db", "safe.db", "pg_dump"),
    ],
)
def test_a_backup_that_fails_says_why_and_changes_no_file(run, store, target, cause):
    anyio.run(fill, "live.db")
    whole = Path("live.db").read_bytes()
    Path("torn.db").write_bytes(whole[:-20480] + b"\xff" * 4096 + whole[-16384:])
    Path("taken.db").write_text("mine")
    Path("stale.db-wal").write_text("left behind")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    result = run("store", "backup", target, "--store", store)
    assert (result.status, cause in result.err, "secret" in result.err) == (1, True, False)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
