"""Async policies that queue on one record start from each other's uncommitted effects."""

from functools import partial

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Allow, Deny, StoreError
from tests.support import KEY, gather, trusted
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio

CALLS = 20


class Race(Meddled):
    """All calls read 0, and one wins. The next charge is held until the queue has counted to 5."""

    def __init__(self, location, limit):
        super().__init__(location)
        self.evaluations, self.charges, self.then = 0, 0, None
        all_have_read, self.ahead = anyio.Event(), anyio.Event()

        @trusted("quota")
        def register(api):
            self.used = api.session_extension("used", int, description="Calls", default=0)

            @api.trusted_tool_policy("cap", description="Cap")
            async def cap(call, ctx):
                count = ctx.get(self.used)
                self.evaluations += 1
                if self.evaluations == CALLS:
                    all_have_read.set()
                if count == 5:
                    self.ahead.set()
                await all_have_read.wait()
                return Deny("spent") if count >= limit else Allow(self.used.becomes(count + 1))

        self.plugin = register

    async def commit(self, batch):
        if batch.writes and self.evaluations:
            self.charges += 1
            if self.charges == 2:
                with anyio.fail_after(10):
                    await self.ahead.wait()
                await self.then()
        await super().commit(batch)

    async def run(self, then):
        """The code of each decision, and what was charged."""
        self.then = then
        async with Host(self, plugins=[self.plugin]) as host:
            await host.sessions.upsert(KEY)
            decisions = await gather(*[partial(host.check, KEY, "pay", {})] * CALLS)
            return [decision.code for decision in decisions], await self.used.get(KEY)


@pytest.mark.parametrize("limit", [5, 1000])
async def test_the_queue_moves_on_during_a_commit(store, limit):
    codes, charged = await Race(store, limit).run(anyio.lowlevel.checkpoint)
    assert set(codes) <= {None, "denied"}
    assert codes.count(None) == charged == min(limit, CALLS)


@pytest.mark.parametrize("limit", [CALLS // 2, 1000])
async def test_what_was_built_on_a_failed_commit_is_judged_again(store, limit):
    async def fail():
        raise StoreError("the disk is full")

    codes, charged = await Race(store, limit).run(fail)
    failed = codes.count("store_unavailable")
    assert failed > 0
    assert codes.count(None) == charged == min(limit, CALLS - failed)


async def test_what_was_built_on_an_overtaken_commit_is_judged_again(store):
    async with Host(store, plugins=[Race(store, 10).plugin]) as rival:
        overtake = partial(rival.sessions.patch_extension, KEY, "quota", "used", 8)
        codes, charged = await Race(store, 10).run(overtake)
    assert (codes.count(None), codes.count("denied"), charged) == (3, CALLS - 3, 10)
