"""Params near their limit are checked as strictly as small ones, and cost no other call."""

import enum
import time
from collections import OrderedDict, namedtuple
from datetime import date
from functools import partial

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Ask, Rewrite
from tests.host.test_values import cyclic, nested
from tests.support import KEY, budget, gather, policy, trusted

pytestmark = pytest.mark.anyio

ROWS = [{"id": n, "name": "abc", "v": 1.5} for n in range(10_000)]
Point = namedtuple("Point", "x y")


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (float("nan"), "nan, which JSON cannot carry, at $.rows[10000]"),
        (Point(1, float("inf")), "inf, which JSON cannot carry, at $.rows[10000][1]"),
        (OrderedDict(a={1: 2}), "key of type int, not a string, at $.rows[10000].a"),
        ("\ud800", "lone surrogate, which is not valid Unicode, at $.rows[10000]"),
        ({"\ud800": 1}, "lone surrogate"),
        (cyclic(), "cycle, at $.rows[10000].a[0]"),
        ({1, 2}, "set, which is not JSON"),
        (date.min, "date, which is not JSON"),
        (nested(63), "64 levels"),
        ([10**5000], "not valid"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_bad_value_among_many_is_found_and_named(value, message):
    async with Host(":memory:") as host:
        assert message in (await host.check(KEY, "t", {"rows": [*ROWS, value]})).reason


async def test_whatever_small_params_may_hold_large_ones_may_too():
    odd = [nested(62), Point(1, (2,)), OrderedDict(a=Colour.RED), {Colour.RED: None}, 2**200]
    async with Host(":memory:") as host:
        small = await host.check(KEY, "t", {"rows": odd})
        large = await host.check(KEY, "t", {"rows": odd + ROWS})
    assert large.params["rows"] == small.params["rows"] + ROWS


async def test_they_are_copied_rewritten_approved_and_redacted(store):
    def clear(call, ctx):
        call.params["rows"].clear()

    def ask(call, ctx):
        return Ask(f"{len(call.params['rows'])} rows, with {call.params['password']}")

    hook = trusted("hook")(
        lambda api: api.before_tool_call("h")(lambda call, ctx: Rewrite(call.params | {"n": 1}))
    )
    plugins = [hook, budget(1), policy(clear, "clear"), policy(ask)]
    params = {"rows": ROWS, "password": "hunter22"}
    async with Host(store, plugins=plugins) as host:
        held = await host.check(KEY, "t", params)
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        decision = await host.check(KEY, "t", params)
        await host.report(decision, error="bad login hunter22")
        record = await host.decisions.get(decision.id)
    assert decision.params == params | {"n": 1}
    assert (record.cut, record.steps[-1].reason) == (True, "10000 rows, with [redacted]")
    assert "hunter22" not in repr(record)


@pytest.mark.parametrize("culprit", ["a slow policy", "large params"])
async def test_a_policy_is_not_blamed_for_the_time_that_another_call_held_the_loop(culprit):
    waiting, answered = anyio.Event(), anyio.Event()

    async def lookup(call, ctx):
        waiting.set()
        await answered.wait()

    def dawdle(params, *_):
        time.sleep(0.6)
        return params if isinstance(params, dict) else None

    async def other():
        await waiting.wait()
        if culprit == "large params":
            await host.check("other", "insert", {"rows": ROWS}, normalize=dawdle)
        else:
            await host.check("other", "slow", {})
        answered.set()

    plugins = [policy(lookup, tools="pay", timeout=0.5), policy(dawdle, "slow", tools="slow")]
    async with Host(":memory:", plugins=plugins) as host:
        decision, _ = await gather(partial(host.check, KEY, "pay", {}), other)
    assert decision.allowed


async def test_callers_that_fill_the_embedders_thread_pool_still_get_an_answer():
    def handler():
        return anyio.from_thread.run(host.check, KEY, "t", {"text": "x" * 300_000})

    pool = anyio.to_thread.current_default_thread_limiter()
    async with Host(":memory:") as host:
        handlers = [partial(anyio.to_thread.run_sync, handler)] * int(pool.total_tokens)
        assert all(await gather(*handlers))
