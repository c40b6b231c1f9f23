"""A clock that is wrong for a moment jams nothing, and erases nothing."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from plugward.host import Host, RecordOptions
from plugward.sdk import Ask
from tests.support import KEY, Clock, budget, policy, trusted
from tests.support.probe import until

pytestmark = pytest.mark.anyio

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400


@contextmanager
def wrong_by(clock, seconds):
    clock.advance(seconds)
    yield
    clock.advance(-seconds)


async def spend(host, tries):
    return sum([bool(await host.check(KEY, "pay", {}, principal="ada")) for _ in range(tries)])


@pytest.mark.parametrize("per", ["session", "principal"])
@pytest.mark.parametrize("jump", [HOUR, YEAR, -HOUR, -YEAR])
@pytest.mark.parametrize("calls", [1, 5])
async def test_the_window_refills_once_the_clock_is_right_again(per, jump, calls):
    clock = Clock()
    async with Host(":memory:", plugins=[budget(5, window=60, per=per)], clock=clock) as host:
        with wrong_by(clock, jump):
            assert await spend(host, calls) == calls
        clock.advance(61)
        assert await spend(host, 1) == 1
        for _ in range(3):
            clock.advance(61)
            assert await spend(host, 9) == 5


async def test_it_refills_for_a_host_that_never_saw_the_wrong_time(store):
    clock, plugins = Clock(), [budget(1, window=60)]
    with wrong_by(clock, YEAR):
        async with Host(store, plugins=plugins, clock=clock) as host:
            assert await spend(host, 2) == 1
    for _ in range(3):
        clock.advance(61)
        async with Host(store, plugins=plugins, clock=clock) as host:
            assert await spend(host, 2) == 1


@pytest.mark.parametrize("jump", [HOUR, YEAR, -30, -HOUR, -YEAR])
@pytest.mark.parametrize("before", [3, 5])
async def test_what_was_really_spent_stays_spent(jump, before):
    clock = Clock()
    async with Host(":memory:", plugins=[budget(5, window=60)], clock=clock) as host:
        assert await spend(host, before) == before
        with wrong_by(clock, jump):
            during = await spend(host, 1)
        # Nothing can tell a jump ahead from time that has passed.
        assert during == (before < 5 or jump > 0)
        assert await spend(host, 9) == max(0, 5 - before - during)


async def test_a_worker_whose_clock_is_a_little_slow_gains_nothing(store):
    fast, slow, plugins = Clock(), Clock(), [budget(5, window=10)]
    fast.advance(45)
    async with (
        Host(store, plugins=plugins, clock=fast) as one,
        Host(store, plugins=plugins, clock=slow) as two,
    ):
        assert (await spend(one, 3), await spend(two, 9)) == (3, 2)


@pytest.mark.parametrize("wrong_calls", [1, 300])
async def test_pruning_goes_past_records_from_the_future(store, wrong_calls):
    clock = Clock()
    async with Host(store, clock=clock) as host:
        with wrong_by(clock, YEAR):
            for _ in range(wrong_calls):
                await host.report(await host.check(KEY, "t", {}))
        await host.flush()
        assert await host.decisions.prune(clock.now) == 0  # for all we know, they are new
        for _ in range(10):
            clock.advance(DAY)
            await host.report(await host.check(KEY, "t", {}))
        assert await host.decisions.prune(clock.now - timedelta(days=2.5)) == wrong_calls + 7
        assert [bool(record.report) for record in await host.decisions.list()] == [True] * 3


async def test_a_record_from_the_past_takes_no_newer_one_with_it():
    clock = Clock()
    async with Host(":memory:", clock=clock) as host:
        await host.check(KEY, "t", {})
        with wrong_by(clock, -YEAR):
            await host.check(KEY, "t", {})
        assert await host.decisions.prune(clock.now - timedelta(days=1)) == 0


async def test_housekeeping_erases_nothing_on_one_reading(monkeypatch):
    monkeypatch.setattr("plugward.host._housekeeping._FIRST_PAUSE", 0.01)
    monkeypatch.setattr("plugward.host._housekeeping._INTERVAL", 0.01)
    clock, readings = Clock(), []

    def sometimes_wrong():
        return clock.now + timedelta(days=365 * (readings.pop() if readings else 0))

    options = {"clock": sometimes_wrong, "records": RecordOptions(retention_days=7)}
    async with Host(":memory:", plugins=[policy(lambda *_: Ask("?"))], **options) as host:
        await host.check(KEY, "t", {})
        await host.flush()
        readings += [*[0] * 5, 1, *[0] * 4, 1, *[0] * 5, 1]
        await until(lambda: not readings)
        assert (len(await host.decisions.list()), len(await host.approvals.pending())) == (1, 1)


async def test_a_grant_for_a_question_from_the_future_still_expires():
    clock = Clock()
    async with Host(":memory:", plugins=[policy(lambda *_: Ask("?"))], clock=clock) as host:
        with wrong_by(clock, YEAR):
            held = await host.check(KEY, "t", {}, call_id="c1")
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        clock.advance(901)
        assert (await host.check(KEY, "t", {}, call_id="c1")).code == "approval_expired"


async def test_no_reading_in_the_past_refills_a_window():
    clock = Clock()
    async with Host(":memory:", plugins=[budget(5, window=60)], clock=clock) as host:
        assert await spend(host, 5) == 5
        for jump in (-2 * DAY, -DAY):
            with wrong_by(clock, jump):
                assert await spend(host, 1) == 0
            assert await spend(host, 1) == 0


async def test_a_call_from_before_the_last_prune_keeps_its_after_hooks_effects(store):
    @trusted("marks")
    def marks(api):
        seen = api.session_extension("seen", bool, description="Seen", default=False)
        api.after_tool_call("mark")(lambda call, outcome, ctx: seen.becomes(True))

    clock = Clock()
    async with Host(store, plugins=[marks], clock=clock) as host:
        await host.report(await host.check("old", "t", {}))
        clock.advance(DAY)
        assert await host.decisions.prune(clock.now) == 1
        with wrong_by(clock, -YEAR):
            decision = await host.check(KEY, "t", {})
        await host.report(decision)
        assert (await host.sessions.get(KEY)).extensions == {"marks": {"seen": True}}
