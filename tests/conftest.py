"""Fixtures for stores and backends. `support/matrix.py` says how much of that a test runs on."""

import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest

from plugward.stores import MemoryStore
from tests.support import matrix, postgres, scratch

ON_DISK = (
    "host/test_durable.py",
    "stores/test_sqlite_files.py",
)
"""The other tests have their folders in memory, where a flush costs nothing."""

# Many tests start a process, and each would otherwise compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PLUGWARD_HOOK_IDLE"] = "0"  # a test that wants the hook's server says so, and ends it
if folder := scratch.in_memory():
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", folder)


@pytest.hookimpl(trylast=True)  # after `-k`, so that `-k "postgres and trio"` gets every case
def pytest_collection_modifyitems(config, items):
    if not os.environ.get("PLUGWARD_TEST_ALL"):
        spare = matrix.spare_runs(items)
        config.hook.pytest_deselected(items=list(spare))
        items[:] = [item for item in items if item not in spare]


def pytest_itemcollected(item):
    """A file stays on one worker, so that no other starts its browser or its servers too."""
    if not item.get_closest_marker("xdist_group"):
        item.add_marker(pytest.mark.xdist_group(matrix.file_of(item)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What imports make is there to stay, and the collector would go through it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """The same for a framework, which the first test that needs it imports."""
    modules = len(sys.modules)
    result = yield
    if len(sys.modules) > modules + 100:
        gc.collect()
        gc.freeze()
    return result


@pytest.fixture
def tmp_path(request, tmp_path):
    if matrix.file_of(request.node).startswith(ON_DISK):
        with tempfile.TemporaryDirectory(prefix="plugward-") as folder:
            yield Path(folder).resolve()
    else:
        yield tmp_path


@pytest.fixture
def forked_plugins(monkeypatch):
    from tests.support.forked_plugins import fork_plugins

    fork_plugins(monkeypatch)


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
    postgres.discard(url)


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
