import os

import pytest

from plugward.stores import MemoryStore
from tests.support import postgres

# Many tests start a process, and each would otherwise compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PLUGWARD_HOOK_IDLE"] = "0"  # a test that wants the hook's server says so, and ends it


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def sqlite_location(tmp_path):
    return str(tmp_path / "state.db")


@pytest.fixture
def memory_location():
    return MemoryStore()


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.skipping_if_unavailable(), postgres.server() as url:
        yield url


@pytest.fixture
def postgres_location(postgres_server):
    url = postgres.fresh_store(postgres_server)
    yield url
    postgres.sql(url, "DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    with postgres.skipping_if_unavailable(), postgres.pooler(postgres_server) as url:
        yield url


@pytest.fixture
def pgbouncer_location(pgbouncer_server, postgres_location):
    return f"{pgbouncer_server}?schema={postgres.schema_of(postgres_location)}"


DURABLE = ["sqlite", "postgres"]


@pytest.fixture(params=["memory", *DURABLE])
def store(request):
    """What to give `Host` for an empty store of each kind. Several hosts may open it."""
    return request.getfixturevalue(f"{request.param}_location")


@pytest.fixture(params=DURABLE)
def durable_store(request):
    """The path or URL of an empty store that other processes can open."""
    return request.getfixturevalue(f"{request.param}_location")
