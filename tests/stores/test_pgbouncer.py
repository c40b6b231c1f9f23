"""PostgreSQL behind PgBouncer in transaction mode, where no two statements share a session."""

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Ask
from plugward.stores import store_at
from plugward.testing import StoreConformance
from tests.host.test_exact import *  # noqa: F403 - they run again, on the stores below
from tests.support import KEY, gather, policy, postgres

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def store(pgbouncer_location):
    return pgbouncer_location


@pytest.fixture
def durable_store(pgbouncer_location):
    return pgbouncer_location


class TestThroughThePooler(StoreConformance):
    @pytest.fixture
    def new_store(self, store):
        return lambda: store_at(store)


async def test_a_waiter_wakes_and_the_pools_other_clients_inherit_nothing(store):
    asking = policy(lambda call, ctx: Ask("sure?"))
    async with Host(store, plugins=[asking]) as agent, Host(store) as operator:
        held = await gather(*[lambda: agent.check(KEY, "pay", {})] * 8)
        async with anyio.create_task_group() as group:
            group.start_soon(agent.approvals.wait, held[0].approval_id)
            await operator.approvals.resolve(held[0].approval_id, allow=True, by="ada")
        assert await agent.check(KEY, "pay", {})
    left = """
        SELECT name FROM pg_settings WHERE source = 'session'
            AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')
            AND name <> 'transaction_isolation'  -- each transaction starts it afresh
        UNION ALL SELECT name FROM pg_prepared_statements
        UNION ALL SELECT pg_listening_channels()
    """
    assert [postgres.sql(store, left) for _ in range(8)] == [[]] * 8


async def test_an_error_that_says_nothing_of_the_tables_is_not_called_damage(store):
    async with Host(store) as host:
        postgres.sql(
            store,
            """
            CREATE FUNCTION {schema}.object() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN RAISE duplicate_prepared_statement; END';
            CREATE TRIGGER object BEFORE INSERT ON {schema}.records
                EXECUTE FUNCTION {schema}.object()
            """,
        )
        assert (await host.check(KEY, "pay", {})).code == "store_unavailable"
