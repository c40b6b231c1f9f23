"""What each backend does with code of its own."""

import anyio
import pytest

from plugward.host import Host
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio


async def test_a_write_that_is_cancelled_while_it_is_queued_has_no_effect(memory_location):
    slow = Meddled(memory_location)
    async with Host(slow, background=False) as host:
        begun, release = slow.hold_next_commit()
        async with anyio.create_task_group() as group:
            group.start_soon(host.sessions.upsert, "first")
            await begun.wait()
            async with anyio.create_task_group() as queued:
                queued.start_soon(host.sessions.upsert, "cancelled")
                await anyio.wait_all_tasks_blocked()
                queued.cancel_scope.cancel()
            release.set()
        await host.sessions.upsert("last")
        assert await host.sessions.get("cancelled") is None
