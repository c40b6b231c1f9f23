"""Refunds, slots and rows."""

import json
import random
from functools import partial

import anyio
import pytest

from plugward.host import Decision, Host
from plugward.sdk import Ask
from tests.plugins.budget.support import ACME, host_with, used
from tests.support import KEY, Clock, budget, gather, policy
from tests.support.processes import race, spawn, wait_for_the_others
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio

DAY = 86_400
REFUNDS = {
    "param": "amount",
    "total": 250,
    "window": DAY,
    "per": "attrs.tenant",
    "refund_on": ["error", "not_run"],
}
FRAGILE = {"concurrent": 3, "lease": 60, "per": "all"}


def refund(host, amount=50, key=KEY):
    return host.check(key, "refund", {"amount": amount}, attrs=ACME)


def later(seconds):
    (clock := Clock()).advance(seconds)
    return clock


async def race_to_refund(store, name):
    async with host_with(REFUNDS, store=store, clock=Clock()) as host:
        wait_for_the_others()
        decisions = await gather(*(partial(refund, host, key=f"{name}{n}") for n in range(15)))
        return [decision.to_json() for decision in decisions if decision]


async def race_to_report(store, decision, seconds):
    async with host_with(REFUNDS, store=store, clock=later(seconds)) as host:
        wait_for_the_others()
        await host.report(Decision.from_json(decision), error="the bank is closed")


async def test_thirty_racing_refunds_give_five_and_a_failure_frees_exactly_its_own(durable_store):
    first, second = race(race_to_refund, [(durable_store, "a"), (durable_store, "b")])
    allowed = first + second
    assert len(allowed) == 5
    async with host_with(REFUNDS, store=durable_store, clock=(clock := later(DAY / 2))) as host:
        race(race_to_report, [(durable_store, allowed[0], DAY / 2)] * 2)
        assert [bool(await refund(host, amount)) for amount in (51, 50, 1)] == [False, True, False]

        # The first charges leave the window. One that fails now has nothing left to free.
        clock.advance(DAY / 2 + 1)
        assert await refund(host, 200)
        race(race_to_report, [(durable_store, allowed[1], DAY + 1)] * 2)
        assert await used(host, attrs=ACME) == [250]


@pytest.mark.parametrize(
    ("outcome", "stays"),
    [({}, 50), ({"error": "x"}, 0), ({"ran": False}, 0), ({"cancelled": True}, 50)],
)
@pytest.mark.parametrize("changes", [{}, {"window": None}, {"per": "session"}])
async def test_only_the_listed_outcomes_are_refunded(outcome, stays, changes):
    async with host_with(REFUNDS | changes) as host:
        await refund(host, 0.1)
        await host.report(await refund(host), **outcome)
        assert await used(host, attrs=ACME) == [stays + 0.1]


@pytest.mark.parametrize("per", ["session", "attrs.tenant"])
async def test_a_refund_after_the_count_was_cleared_frees_nobody_elses(per):
    async with host_with(REFUNDS | {"per": per, "window": None}, clock=Clock()) as host:
        early = await refund(host)
        await host.cleanup("reset", plugin_id="budget")
        await refund(host)
        await host.report(early, error="late")
        assert await used(host, attrs=ACME) == [50]


async def test_refunds_begin_with_the_calls_that_were_checked_under_them():
    async with host_with(REFUNDS | {"refund_on": []}, clock=Clock()) as host:
        before = await refund(host, 1)
        await host.reload(settings={"budget": {"limits": [REFUNDS]}})
        for decision in (await refund(host, 20), before):
            await host.report(decision, error="x")
        assert await used(host, attrs=ACME) == [1]


async def test_an_approved_call_is_charged_and_refunded_once():
    async with host_with(REFUNDS, others=[policy(lambda *_: Ask("?"))]) as host:
        await host.approvals.resolve((await refund(host)).approval_id, allow=True, by="ada")
        decision = await refund(host)
        assert await used(host, attrs=ACME) == [50]
        await host.report(decision, error="x")
        assert await used(host, attrs=ACME) == [0]


@pytest.mark.parametrize("seed", range(5))
async def test_the_count_is_always_the_sum_of_the_unrefunded_charges_in_the_window(seed):
    dice, clock, calls = random.Random(seed), Clock(), []
    async with host_with(REFUNDS | {"window": 100}, clock=clock) as host:
        for _ in range(150):
            clock.advance(dice.choice([0, 0, 1, 7, 30]))
            if decision := await refund(host, amount := dice.randrange(90)):
                calls.append([decision, clock(), amount])
            if dice.random() < 0.5:
                call = dice.choice(calls[-12:])
                await host.report(call[0], error="x")
                call[2] = 0
            least, most = (
                sum(amount for _, at, amount in calls if (clock() - at).total_seconds() < age)
                for age in (100, 102)
            )
            assert least <= (await used(host, attrs=ACME))[0] <= min(most, 250)


async def run_fragile(store, log):
    async def tool(params):
        for line in ("+", "-"):
            with open(log, "a") as file:  # noqa: PTH123
                file.write(line)
            await host.check(KEY, "read", {})  # so that other calls get in between

    async def keep_trying():
        while not (decision := await host.check(KEY, "fragile", {})):
            assert decision.code == "denied"
        async with host.running(decision):
            await tool({})

    async with host_with(FRAGILE | {"tools": "fragile"}, store=store) as host:
        wait_for_the_others()
        await gather(*[keep_trying] * 12)


async def test_never_more_than_three_run_at_once_in_two_processes(durable_store, tmp_path):
    race(run_fragile, [(durable_store, str(log := tmp_path / "log"))] * 2)
    steps = log.read_text()
    running = [steps[:end].count("+") - steps[:end].count("-") for end in range(len(steps))]
    assert (len(steps), max(running) <= 3) == (48, True)


async def hold_a_slot(store):
    async with host_with(FRAGILE, store=store, clock=Clock()) as host:
        print(json.dumps((await host.check(KEY, "fragile", {})).to_json()))
        await anyio.sleep_forever()


async def test_a_killed_workers_slot_returns_and_its_late_report_frees_no_other(durable_store):
    with spawn(hold_a_slot, durable_store) as worker:
        lost = Decision.from_json(worker.stdout.readline())
    async with host_with(FRAGILE, store=durable_store, clock=(clock := later(59))) as host:
        check = partial(host.check, KEY, "fragile", {})
        *running, denied = [await check() for _ in range(3)]
        assert all(running)
        assert "when a running call ends, or else in 1 s" in denied.reason
        clock.advance(1)
        assert await check()
        await host.report(lost)
        assert not await check()
        for _ in range(2):
            await host.report(running[0], cancelled=True)
        assert [bool(await check()) for _ in range(2)] == [True, False]


async def run_all(host, calls, **caller):
    return "".join(["y" if await host.check(KEY, c, {"c": c}, **caller) else "n" for c in calls])


async def test_a_row_of_the_same_call_is_stopped_until_another_call_ends_it():
    async with host_with({"repeats": 3}) as host:
        assert await run_all(host, "aaaaabaaaa") == "yyynnyyyyn"
        assert "in a row" in (await host.check(KEY, "A", {"c": "a"})).reason
        assert await host.check(KEY, "gpt-5", {}, kind="model")
        assert await run_all(host, "a") == "n"
        assert await host.check("child", "a", {"c": "a"}, parent=KEY)
        assert await host.check(KEY, "a", {"c": "other"})


async def test_a_tool_outside_the_limit_ends_the_row_and_so_does_a_window():
    limit = {"tools": "a", "repeats": 2, "window": 60, "per": "principal"}
    async with host_with(limit, clock=(clock := Clock())) as host:
        assert await run_all(host, "aabbbaaa", principal="ada") == "yyyyyyyn"
        assert await run_all(host, "ba") == "yn"
        clock.advance(60)
        assert await run_all(host, "aaa", principal="ada") == "yyn"


@pytest.mark.parametrize("policy_awaits", [False, True])
async def test_a_check_that_is_cancelled_during_its_commit_gives_its_slot_back(
    store, policy_awaits
):
    async def cancel_the_caller():
        scope.cancel()
        await left.wait()

    async def awaits(call, ctx):
        await anyio.lowlevel.checkpoint()

    meddled, left = Meddled(store), anyio.Event()
    plugins = [budget(concurrent=1)] + [policy(awaits)] * policy_awaits
    async with Host(meddled, plugins=plugins) as host:
        meddled.before_commit = cancel_the_caller
        with anyio.CancelScope() as scope:
            await host.check(KEY, "pay", {})
        left.set()
    async with Host(store, plugins=plugins) as host:
        assert await host.check(KEY, "pay", {})
        assert [r.report and r.report.status async for r in host.decisions.stream()] == [
            "not_run",
            None,
        ]
