import pytest
from scheduled_job import register

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_each_failure_is_told_once(plugin_host):
    host = await plugin_host(register, settings={"session": "ops"})
    await host.say("Good morning", session="ops")
    await host.run_jobs()  # the schedule starts here
    for _ in range(2):
        await host.call("fetch", error="timed out")
    await host.call("search", result="fine")

    for expected in (["Failed calls: fetch (2)"], []):
        host.clock.advance(days=1)
        assert await host.run_jobs() == 1
        assert await host.next_turn("ops") == expected
