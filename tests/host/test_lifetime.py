"""A host inside other people's lifetimes."""

import asyncio
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from plugward.host import Host
from plugward.sdk import UsageError
from tests.support import KEY, budget


@pytest.mark.filterwarnings("ignore:Using `httpx` with")
def test_the_host_works_inside_an_asgi_lifespan(sqlite_location, anyio_backend):
    from starlette.testclient import TestClient

    @asynccontextmanager
    async def lifespan(app):
        async with Host(sqlite_location, plugins=[budget(2)]) as host:
            yield {"host": host}

    async def pay(request):
        return JSONResponse((await request.state.host.check(KEY, "pay", {})).outcome)

    app = Starlette(routes=[Route("/pay", pay)], lifespan=lifespan)
    outcomes = []
    for _ in range(2):
        with TestClient(app, backend=anyio_backend) as client:
            outcomes += [client.get("/pay").json() for _ in range(2)]
    assert outcomes == ["allow", "allow", "deny", "deny"]


@pytest.mark.anyio
async def test_an_exception_from_the_body_comes_out_as_itself(store):
    error = KeyError("mine")
    with pytest.raises(KeyError) as raised:
        async with Host(store):
            raise error
    assert raised.value is error


@pytest.mark.anyio
async def test_a_cancelled_host_still_flushes_and_closes(sqlite_location):
    with anyio.CancelScope() as scope:
        async with Host(sqlite_location) as host:
            await host.sessions.upsert(KEY)
            decision = await host.check(KEY, "read", {})
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    for thread in threading.enumerate():
        if thread.name == "plugward-sqlite":
            thread.join()
    async with Host(sqlite_location) as host:
        assert await host.decisions.get(decision.id)


@pytest.mark.asyncio
async def test_one_task_may_start_a_host_and_another_stop_it(sqlite_location):
    before = asyncio.all_tasks()
    host = await asyncio.create_task(Host(sqlite_location, plugins=[budget(1)]).__aenter__())
    assert await host.check(KEY, "pay", {})
    await asyncio.create_task(host.__aexit__(None, None, None))
    assert asyncio.all_tasks() == before


@pytest.mark.anyio
async def test_a_host_runs_once_at_a_time_and_can_run_again():
    host = Host(":memory:", plugins=[budget(1)])
    async with host:
        assert await host.check(KEY, "pay", {})
        with pytest.raises(UsageError, match="already running"):
            await host.__aenter__()
    with pytest.raises(UsageError, match="async with"):
        await host.sessions.get(KEY)
    async with host:
        assert not await host.check(KEY, "pay", {})


def test_importing_the_host_imports_no_extra():
    script = "import sys, plugward.host; print(*{name.split('.')[0] for name in sys.modules})"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    extras = (
        "trio psycopg starlette httpx click rich pydantic_ai langchain agents fastmcp mcp pytest"
    )
    assert not set(imported) & set(extras.split())
