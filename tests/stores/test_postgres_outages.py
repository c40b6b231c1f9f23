"""PostgreSQL going away: lost answers, restarts and silence. Always on a cluster of our own."""

import logging
import threading
import traceback
from contextlib import contextmanager
from functools import partial

import anyio
import anyio.to_thread
import pytest

from plugward.host import Host, RecordOptions
from plugward.sdk import Ask, StoreError
from plugward.stores import ABSENT, Batch, store_at
from plugward.testing import StoreFaultConformance
from tests.support import KEY, budget, gather, policy, postgres, scratch
from tests.support.postgres import PASSWORD, connect, opened, schema_of, sql, until
from tests.support.postgres_proxy import MOMENTS, Proxy

pytestmark = pytest.mark.anyio

once = pytest.mark.parametrize("anyio_backend", ["asyncio"])

OUR_CONNECTIONS = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'plugward'"


@pytest.fixture(scope="module")
def cluster():
    with postgres.skipping_if_unavailable(), postgres.Cluster(scratch.in_memory()) as cluster:
        yield cluster


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def url(proxy):
    return postgres.fresh_store(proxy.url)


@pytest.fixture
def direct(cluster, url):
    return f"{cluster.url}?schema={schema_of(url)}"


@pytest.fixture(autouse=True)
def no_password_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    yield
    assert PASSWORD not in "".join(map(logging.Formatter().format, caplog.get_records("call")))


class TestPostgresFaults(StoreFaultConformance):
    @pytest.fixture
    def new_store(self, url):
        return lambda: store_at(url)

    @pytest.fixture
    def hold_write_lock(self, direct):
        @contextmanager
        def hold():
            with connect(direct) as holder, holder.transaction():
                holder.execute(f"LOCK TABLE {schema_of(direct)}.records IN EXCLUSIVE MODE")
                yield

        return hold

    @pytest.fixture
    def make_unreachable(self, proxy):
        @contextmanager
        def go_down():
            proxy.go_down()
            yield
            proxy.come_back()

        return go_down

    @pytest.fixture
    def set_format_version(self, direct):
        return partial(sql, direct, "UPDATE {schema}.store_format SET version = %s")

    @pytest.fixture
    def damage(self, direct):
        return partial(sql, direct, "DROP TABLE {schema}.records")


async def pay(host):
    return (await host.check(KEY, "pay", {})).code


async def after_recovery(action):
    with anyio.fail_after(30):
        while (code := await action()) == "store_unavailable":  # noqa: ASYNC110
            await anyio.sleep(0.02)
    return code


async def reading(store):
    try:
        await store.read(["a"])
    except StoreError as error:
        return error.code


@pytest.mark.parametrize("moment", MOMENTS)
async def test_a_call_whose_commit_is_cut_is_allowed_and_charged_once(proxy, url, moment):
    async with Host(url, plugins=[budget(2)]) as host:
        cut = proxy.cut_next_commit(moment)
        assert await pay(host) is None
        assert cut.made.is_set()
        cut.release.set()
        assert [await pay(host), await pay(host)] == [None, "denied"]


@pytest.mark.parametrize("moment", MOMENTS)
async def test_a_batch_with_no_condition_is_not_applied_twice(proxy, url, moment):
    async with opened(url) as store:
        cut = proxy.cut_next_commit(moment)
        await store.commit(Batch(revision=1, log=[("once", b"")]))
        cut.release.set()
        if moment == "late":
            await until(cut.answered.is_set)
        assert [entry.id for entry in await store.read_log(limit=9)] == ["once"]


async def test_a_lost_answer_is_settled_even_if_the_record_has_changed_again(proxy, url, direct):
    overwrite = partial(sql, direct, "UPDATE {schema}.records SET rev = 9")
    async with opened(url) as store:
        proxy.cut_next_commit("after", then=overwrite)
        await store.commit(Batch(revision=1, expect={"a": ABSENT}, writes={"a": b""}))
        assert (await store.read(["a"]))["a"].revision == 9


async def test_a_commit_that_was_reported_as_failed_cannot_arrive_later(proxy, url):
    async with opened(url) as store:
        cuts = [proxy.cut_next_commit("late") for _ in range(3)]
        with pytest.raises(StoreError) as raised:
            await store.commit(Batch(revision=1, writes={"a": b""}))
        assert raised.value.code == "store_unavailable"
        for cut in cuts:
            cut.release.set()
            await until(cut.answered.is_set)
        assert await store.read(["a"]) == {}


@once
async def test_a_lost_answer_is_settled_across_a_crash_of_the_server(cluster, proxy, url):
    async def bring_back():
        await until(cut.made.is_set)
        await anyio.to_thread.run_sync(cluster.start)

    async with Host(url, plugins=[budget(1)]) as host:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("plugward.stores._postgres.commits.SETTLE_PATIENCE", 30)
            cut = proxy.cut_next_commit("after", then=partial(cluster.stop, "immediate"))
            assert await gather(partial(pay, host), bring_back) == [None, None]
        assert await pay(host) == "denied"


async def test_a_commit_that_cannot_be_settled_denies_and_may_be_charged(proxy, url, monkeypatch):
    monkeypatch.setattr("plugward.stores._postgres.commits.SETTLE_PATIENCE", 0.1)
    async with Host(url, plugins=[budget(2)]) as host:
        proxy.cut_next_commit("after", then=proxy.go_down)
        assert await pay(host) == "commit_unknown"
        proxy.come_back()
        await after_recovery(partial(reading, host.store))
        assert [await pay(host), await pay(host)] == [None, "denied"]


@once
@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_commit_to_a_server_that_had_already_stopped_is_not_in_doubt(cluster, direct, mode):
    async with opened(direct) as store:
        await store.read(["a"])
        cluster.stop(mode)
        try:
            with pytest.raises(StoreError) as raised:
                await store.commit(Batch(revision=1, writes={"a": b""}))
        finally:
            cluster.start()
        assert raised.value.code == "store_unavailable"


async def test_connections_that_died_while_idle_cost_no_call(proxy, url):
    async with Host(url, plugins=[budget(3)]) as host:
        for _ in range(3):
            proxy.sever()
            assert await pay(host) is None
        assert await pay(host) == "denied"


async def test_an_outage_denies_at_once_stays_bounded_and_ends_by_itself(proxy, url):
    plugins, records = [budget(2)], RecordOptions(buffer=50)
    async with Host(url, plugins=plugins, records=records, check_timeout=3600) as host:
        assert await pay(host) is None
        connections, threads = proxy.connections, threading.active_count()
        proxy.go_down()
        for _ in range(5):
            assert set(await gather(*[partial(pay, host)] * 100)) == {"store_unavailable"}
        assert host.statistics().buffered_records == 50
        assert host.statistics().queued_writes == 0
        assert proxy.connections - connections < 50  # it backs off; it does not try for each call
        assert threading.active_count() - threads < 10

        proxy.come_back()
        assert [await after_recovery(partial(pay, host)), await pay(host)] == [None, "denied"]
        assert len(await host.decisions.list(code="store_unavailable")) == 50


@once
async def test_a_silent_server_is_given_up_on(proxy, url, monkeypatch):
    async with opened(url.replace("schema=", "connect_timeout=2&schema=")) as store:
        assert await reading(store) is None
        with monkeypatch.context() as patch:
            patch.setattr("plugward.stores._postgres.connection.PATIENCE", 0.2)
            proxy.go_silent()
            assert await reading(store) == "store_unavailable"
        with anyio.fail_after(1.9):  # no caller waits for another attempt to connect
            assert await reading(store) == "store_unavailable"
        proxy.come_back()
        assert await after_recovery(partial(reading, store)) is None


async def test_cancelled_reads_leave_nothing_queued(proxy, url):
    async with opened(url) as store:
        await store.read(["a"])
        proxy.go_silent()
        with anyio.move_on_after(0.1):
            await gather(*[partial(store.scan, "", limit=1)] * 200)
        proxy.recording = True
        proxy.come_back()
        await store.scan("", limit=1)
        assert sum("records" in request for request in proxy.requests) <= 4


async def test_a_store_that_is_gone_after_an_outage_is_not_made_again(proxy, url, direct):
    async with Host(url, plugins=[budget(1)]) as host:
        assert await pay(host) is None
        proxy.go_down()
        assert await pay(host) == "store_unavailable"
        sql(direct, "ALTER SCHEMA {schema} RENAME TO aside")
        proxy.come_back()
        assert await after_recovery(partial(pay, host)) == "store_damaged"
        sql(direct, "ALTER SCHEMA aside RENAME TO {schema}")
        with anyio.fail_after(30):
            while (code := await pay(host)) == "store_damaged":  # noqa: ASYNC110
                await anyio.sleep(0.02)
        assert code == "denied"


async def test_a_waiter_hears_of_an_answer_given_while_it_was_cut_off(proxy, url, direct):
    async def answer():
        await until(lambda: sql(direct, "SELECT 1 FROM pg_stat_activity WHERE query ~ '^LISTEN'"))
        proxy.go_down()
        await operator.approvals.resolve(id, allow=True, by="ada")
        proxy.come_back()

    async with Host(url, plugins=[policy(lambda *_: Ask("?"))]) as host, Host(direct) as operator:
        id = (await host.check(KEY, "pay", {})).approval_id
        approval, _ = await gather(partial(host.approvals.wait, id, timeout=30), answer)
        assert approval.status == "granted"


async def test_a_read_only_check_is_one_round_trip_and_many_share_one(proxy, url):
    def reads():
        return [request for request in proxy.requests if "commit_batch" not in request]

    async with Host(url, plugins=[policy(lambda *_: None)], background=False) as host:
        assert await pay(host) is None  # creates the session
        proxy.recording = True
        assert await pay(host) is None
        assert [read for read in reads() if "SET " not in read] == [reads()[-1]]

        proxy.go_silent()
        async with anyio.create_task_group() as group:
            for _ in range(100):
                group.start_soon(host.store.read, ["a"])
            await anyio.wait_all_tasks_blocked()
            proxy.come_back()
        assert len([read for read in reads() if "SET " not in read]) <= 1 + 4


async def test_closing_leaves_no_connection_or_thread(url, direct):
    before = set(threading.enumerate())
    async with opened(url) as store:
        await store.wait_for_signal(await store.wait_for_signal(None))
        await gather(*[partial(store.scan, "", limit=1)] * 9)
        assert 1 <= len(sql(direct, OUR_CONNECTIONS)) <= 5
    await until(lambda: not sql(direct, OUR_CONNECTIONS))
    await until(lambda: not any("plugward" in t.name for t in set(threading.enumerate()) - before))


async def test_one_connection_serves_a_store_until_two_calls_overlap(proxy, url):
    async with opened(url) as store:
        await store.read(["a"])
        await store.commit(Batch(revision=1, writes={"a": b"1"}))
    assert proxy.connections == 1


async def test_an_opening_that_is_cancelled_leaves_no_connection(proxy, url, direct):
    before = set(threading.enumerate())
    proxy.go_silent()
    async with anyio.create_task_group() as group:
        group.start_soon(store_at(url).open)
        await until(lambda: proxy.connections)
        group.cancel_scope.cancel()
    proxy.come_back()
    await until(lambda: not any("plugward" in t.name for t in set(threading.enumerate()) - before))
    await until(lambda: not sql(direct, OUR_CONNECTIONS))


@once
async def test_a_dump_restores_to_a_working_store(cluster, direct):
    async with Host(direct, plugins=[budget(2)]) as host:
        assert await pay(host) is None
    cluster.dump_and_restore(direct)
    async with Host(direct, plugins=[budget(2)]) as host:
        await host.store.verify()
        assert [await pay(host), await pay(host)] == [None, "denied"]
        assert len(await host.decisions.list()) == 3


@once
async def test_a_role_needs_only_a_schema_of_its_own(cluster, direct):
    sql(direct, f"CREATE ROLE modest LOGIN PASSWORD '{PASSWORD}'")
    modest = direct.replace("//plugward:", "//modest:")
    with pytest.raises(StoreError, match="check the role's rights"):
        await store_at(modest).open()
    sql(direct, "CREATE SCHEMA {schema} AUTHORIZATION modest")
    async with Host(modest, plugins=[budget(1)]) as host:
        assert [await pay(host), await pay(host)] == [None, "denied"]


@once
async def test_keys_sort_by_code_point_in_a_database_with_a_locale(cluster, direct):
    if sql(direct, "SELECT current_setting('server_version_num')::int < 150000") == [(True,)]:
        pytest.skip("a database's locale comes from ICU only since PostgreSQL 15")
    sql(direct, "CREATE DATABASE english TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
    keys = ["B", "Z/", "a", "a/b", "aa", "é", "\uffff", "\U0001f600"]
    async with opened(direct.replace("/postgres?", "/english?")) as store:
        await store.commit(Batch(revision=1, writes=dict.fromkeys(keys, b"")))
        assert list(await store.scan("", limit=99)) == keys == sorted(keys)
        assert list(await store.scan("a", after="a", limit=99)) == ["a/b", "aa"]


@once
@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("@127", "-2@127", "password authentication failed"),
        ("/postgres?", "/missing?", 'database "missing" does not exist'),
        ("/postgres?", "/latin?", "encoded in LATIN1"),
        ("schema=", "sslmode=sometimes&schema=", "invalid sslmode"),
    ],
)
async def test_a_failure_to_open_names_its_cause_and_keeps_no_password(direct, right, wrong, cause):
    if "latin" in wrong:
        sql(direct, "CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1")
    with pytest.raises(StoreError, match=cause) as raised:
        await store_at(direct.replace(right, wrong)).open()
    assert raised.value.__cause__ is raised.value.__context__ is None
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))
