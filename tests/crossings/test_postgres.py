"""PostgreSQL that is not as a new one is: with other defaults, behind a pooler, or demoted."""

import pytest

from plugward.host import Host
from plugward.sdk import StoreError
from plugward.stores import Batch
from tests.support import KEY, postgres, scratch
from tests.support.postgres import opened, sql

pytestmark = pytest.mark.anyio

SETTINGS = {"wal_level": "replica", "default_transaction_isolation": "repeatable read"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def cluster():
    with (
        postgres.skipping_if_unavailable(),
        postgres.Cluster(scratch.in_memory(), postgres.QUICK | SETTINGS) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="module")
def pooler(cluster):
    with postgres.skipping_if_unavailable(), postgres.pooler(cluster.url) as url:
        yield url


async def test_behind_a_pooler_no_write_keeps_the_servers_older_snapshot(pooler):
    """In such a snapshot, a commit would miss a change that it had waited for."""
    async with opened(url := postgres.fresh_store(pooler)) as store:
        sql(
            url,
            """
            CREATE FUNCTION {schema}.insist() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                ASSERT current_setting('transaction_isolation') = 'read committed';
                RETURN NULL;
            END $$;
            CREATE TRIGGER insist BEFORE INSERT OR DELETE ON {schema}.log
                EXECUTE FUNCTION {schema}.insist()
            """,
        )
        await store.commit(Batch(revision=1, log=[("kept", b""), ("gone", b"")]))
        await store.remove_log(["gone"])
        assert [entry.id for entry in await store.read_log(limit=9)] == ["kept"]


@pytest.mark.parametrize("error", ["QueryCanceled", "AdminShutdown"])
async def test_an_error_that_follows_the_commit_is_not_taken_for_a_refusal(
    pooler, monkeypatch, error
):
    import psycopg

    execute = psycopg.Connection.execute

    def interrupted(self, statement, *arguments, **options):
        cursor = execute(self, statement, *arguments, **options)
        if statement.lstrip().startswith(b"CALL"):
            raise getattr(psycopg.errors, error)
        return cursor

    async with opened(postgres.fresh_store(pooler)) as store:
        monkeypatch.setattr(psycopg.Connection, "execute", interrupted)
        await store.commit(Batch(revision=1, log=[("once", b"")]))
        assert [entry.id for entry in await store.read_log(limit=9)] == ["once"]


async def test_a_primary_that_comes_back_as_a_standby_allows_nothing(cluster, pooler):
    """It would not know of a halt or a taint on the new primary."""
    pooled = postgres.fresh_store(pooler)
    async with Host(pooled, background=False) as host:
        assert await host.check(KEY, "read", {})
        await host.flush()
        cluster.stop()
        (cluster.folder / "data" / "standby.signal").touch()
        cluster.start()
        assert (await host.check(KEY, "read", {})).code == "store_unavailable"
    for url in (pooled, f"{cluster.url}?schema={postgres.schema_of(pooled)}"):
        with pytest.raises(StoreError, match="standby"):
            async with opened(url):
                pass
    sql(cluster.url, "SELECT pg_promote()")  # for the other tests
