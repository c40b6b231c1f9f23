"""The one lifecycle of an allowed call: `host.running`, and `call_tool` on top of it."""

import asyncio
import dataclasses
import json
import pickle
from functools import partial

import anyio
import anyio.lowlevel
import pytest
from msgspec import Struct
from pydantic import BaseModel

from plugward.host import ApprovalPending, Host, ToolFailed, Withheld
from plugward.sdk import Allow, Ask, Deny, Outcome, Replace, UsageError
from tests.support import KEY, Clock, after, budget, gather, policy, trusted
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio

CARD = "card 4111 declined"


def slots(statuses):
    @trusted("slots")
    def register(api):
        taken = api.session_extension("taken", int, description="In flight", default=0)
        take = api.trusted_tool_policy("take", description="Take a slot")
        take(lambda call, ctx: Allow(taken.becomes(ctx.get(taken) + 1)))

        @api.after_tool_call("free")
        def free(call, outcome, ctx):
            statuses.append(outcome.status)
            return taken.becomes(ctx.get(taken) - 1)

    return register


async def ending(host):
    [record] = await host.decisions.list()
    return record.report.status, await host.session_extension("slots", "taken").get(KEY)


async def fail(run):
    raise OSError(CARD)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda run: run.succeeded(1), "ok"),
        (lambda run: anyio.lowlevel.checkpoint(), "ok"),
        (lambda run: run.failed("no", {"isError": True}), "error"),
        (fail, "error"),
        (lambda run: run.skipped("no"), "not_run"),
        (lambda run: run.cancelled(), "cancelled"),
    ],
)
async def test_each_way_to_end_is_reported_once(store, body, status):
    seen = []
    async with Host(store, plugins=[slots(seen)]) as host:
        try:
            async with host.running(await host.check(KEY, "t", {})) as run:
                await body(run)
        except OSError as error:
            assert type(error) is OSError
        assert (await ending(host), seen) == ((status, 0), [status])
        with pytest.raises(UsageError, match="already been reported"):
            await run.succeeded()


async def test_only_an_allowed_call_runs():
    async with Host(":memory:", plugins=[budget(0)]) as host:
        with pytest.raises(UsageError, match="allowed"):
            host.running(await host.check(KEY, "t", {}))


async def test_a_cancelled_call_tool_is_reported(store):
    async def stall(params):
        scope.cancel()
        await anyio.sleep_forever()

    async with Host(store, plugins=[slots([])]) as host:
        with anyio.CancelScope() as scope:
            await host.call_tool(KEY, "t", {}, run=stall)
        assert scope.cancelled_caught
        assert await ending(host) == ("cancelled", 0)


async def test_a_cancellation_after_the_tool_does_not_lose_its_result(store):
    def finish(params):
        scope.cancel()
        return "done"

    async with Host(store, plugins=[slots([])]) as host:
        with anyio.CancelScope() as scope:
            await host.call_tool(KEY, "t", {}, run=finish)
        assert await ending(host) == ("ok", 0)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_report_outlasts_a_second_cancellation_and_the_host_waits_for_it(store):
    meddled, running = Meddled(store), asyncio.Event()

    async def stall(params):
        running.set()
        await anyio.sleep_forever()

    async with Host(meddled, plugins=[slots([])]) as host:
        task = asyncio.create_task(host.call_tool(KEY, "t", {}, run=stall))
        await running.wait()
        reading, release = asyncio.Event(), asyncio.Event()
        meddled.before_read = lambda: (reading.set(), release.wait())[1]
        task.cancel()
        await reading.wait()
        task.cancel()
        await asyncio.wait([task])
        asyncio.get_running_loop().call_soon(release.set)
    async with Host(store, plugins=[slots([])]) as host:
        assert await ending(host) == ("cancelled", 0)


async def test_a_replacement_is_all_that_is_left_of_an_errors_text(store):
    def mask(call, outcome, ctx):
        return Replace(outcome.error.replace("4111", "****"))

    plugins = [after(mask), after(lambda call, o, ctx: Replace(f"<{o.error}>"), "second")]
    async with Host(store, plugins=plugins) as host:
        with pytest.raises(OSError) as raised:
            await host.call_tool(KEY, "t", {}, run=fail)
        [record] = await host.decisions.list()
    failure = raised.value
    assert isinstance(failure, ToolFailed)
    assert str(failure) == record.report.error == "<OSError: card **** declined>"
    assert ("4111" in repr(failure), failure.__suppress_context__) == (False, True)
    assert (record.report.status, str(failure.error)) == ("error", CARD)
    assert str(pickle.loads(pickle.dumps(failure))) == str(failure)


async def test_an_error_that_cannot_be_vetted_is_withheld():
    async with Host(":memory:", plugins=[after(lambda *_: 1 / 0)]) as host:
        with pytest.raises(ToolFailed, match="withheld") as raised:
            await host.call_tool(KEY, "t", {}, run=fail)
    assert isinstance(raised.value.result, Withheld)


async def test_an_error_of_a_final_class_is_replaced_too():
    async with Host(":memory:", plugins=[after(lambda *_: Replace({"hidden": True}))]) as host:
        with pytest.raises(ToolFailed, match=r'^\{"hidden":true\}$'):
            await host.call_tool(KEY, "t", {"id": CARD}, run=Model.model_validate)


async def test_a_cancelled_run_of_an_approval_is_in_doubt():
    async with Host(":memory:", plugins=[policy(lambda *_: Ask("Sure?"))]) as host:
        first = (await host.check(KEY, "t", {})).approval_id
        await host.approvals.resolve(first, allow=True, by="ada")
        await host.report(await host.check(KEY, "t", {}), cancelled=True)
        assert (await host.approvals.get(first)).outcome == "cancelled"
        again = (await host.check(KEY, "t", {})).approval_id
        assert (await host.approvals.get(again)).repeats == first
        await host.approvals.settle(first, outcome="not_run", by="ada")
        assert (await host.approvals.get(again)).repeats is None


class Model(BaseModel):
    id: str
    total: int


@dataclasses.dataclass
class Data:
    id: str
    total: int


class Packed(Struct):
    id: str
    total: int


ORDER = {"id": "A1", "total": 20}
IMAGE = {"type": "image", "data": "AA=="}
CYCLE = ["A1"]
CYCLE.append(CYCLE)


def text(value):
    return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}


@pytest.mark.parametrize(
    ("result", "data"),
    [
        *((form, ORDER) for form in (ORDER, Model(**ORDER), Data(**ORDER), Packed(**ORDER))),
        *((form, ORDER) for form in (json.dumps(ORDER), text(ORDER), [text(ORDER)])),
        ({"content": [text(ORDER)], "structuredContent": ORDER, "isError": False}, ORDER),
        ({"content": [text("7")], "structuredContent": {"result": 7}}, 7),
        ({"content": [text(1), text(2)], "structuredContent": {"result": [1, 2]}}, [1, 2]),
        (
            {"content": [text("more")], "structuredContent": ORDER},
            {"content": "more", "structuredContent": ORDER},
        ),
        ([text("see"), IMAGE], ["see", IMAGE]),
        ({"orders": (Model(**ORDER),), 1: float("nan")}, {"orders": [ORDER], "1": None}),
        ({("A1", 2): "paid"}, "{('A1', 2): 'paid'}"),
        (CYCLE, "['A1', [...]]"),
        *((same, same) for same in ("007", "1e5", "{broken", '"quoted"', "", [], None)),
        *((same, same) for same in (["half \ud83d"], [text("hi") | {"author": "ada"}])),
    ],
)
def test_data_is_the_result_as_plain_json(result, data):
    assert Outcome(result).data == data


INNER = policy(lambda call, ctx: Ask("Sure?"), "inner", tools="pay")
OUTER = partial(Host.check, session_key=KEY, tool="delegate", params={"task": "pay"}, call_id="c1")


async def pause(host, decision):
    held = await host.check(KEY, "pay", {})
    async with host.running(decision) as run:
        await run.paused(held.approval_id)
    await host.approvals.resolve(held.approval_id, allow=True, by="ada")
    assert await host.check(KEY, "pay", {})


async def test_a_paused_call_is_resumed_once_and_neither_charged_nor_asked_again(store):
    plugins = [INNER, budget(1, tools="delegate"), policy(lambda *_: Ask("?"), tools="delegate")]
    async with Host(store, plugins=plugins) as one, Host(store, plugins=plugins) as two:
        await one.approvals.resolve((await OUTER(one)).approval_id, allow=True, by="ada")
        first = await OUTER(one)
        for _ in range(2):
            await pause(one, first)
            resumed = await gather(*(partial(OUTER, host) for host in (one, two) * 3))
            assert [decision for decision in resumed if decision] == [first]
        await two.report(first, result="done")
        [record] = await two.decisions.list(outcome="allow", tool="delegate")
        assert (record.report.status, len(await one.approvals.pending())) == ("ok", 0)
        assert (await one.approvals.get(first.approval_id)).outcome == "ok"


@pytest.mark.parametrize(
    "other", [{"params": {"task": "more"}}, {"call_id": "c9"}, {"principal": "eve"}]
)
async def test_a_pause_covers_only_its_own_call(other):
    async with Host(":memory:", plugins=[INNER, budget(1, tools="delegate")]) as host:
        await pause(host, await OUTER(host))
        assert not await OUTER(host, **other)
        assert await OUTER(host)


async def test_call_tool_pauses_for_a_call_inside_it_and_waits_for_the_answer():
    async def delegate(params):
        starts.append(1)
        return await host.call_tool(KEY, "pay", {}, run=lambda params: "paid")

    starts, mask = [], after(lambda call, outcome, ctx: Replace("x") if outcome.error else None)
    async with Host(":memory:", plugins=[INNER, budget(1, tools="delegate"), mask]) as host:
        for _ in range(3):
            with pytest.raises(ApprovalPending) as pending:
                await host.call_tool(KEY, "delegate", {}, run=delegate)
        await host.approvals.resolve(pending.value.decision.approval_id, allow=True, by="ada")
        assert await host.call_tool(KEY, "delegate", {}, run=delegate) == "paid"
        assert not await host.check(KEY, "delegate", {})
    assert len(starts) == 2


async def test_a_pause_gets_past_neither_a_new_question_nor_a_settled_approval():
    ask = policy(lambda *_: Ask("?"), tools="delegate")
    async with Host(":memory:", plugins=[INNER]) as host:
        await pause(host, await OUTER(host))
        await host.reload(plugins=[INNER, ask])
        held = await OUTER(host)
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        await pause(host, await OUTER(host))
        await host.approvals.settle(held.approval_id, outcome="not_run", by="ada")
        assert (await OUTER(host)).code == "approval_used"


async def test_a_denial_still_stops_a_paused_call():
    plugins = [INNER, budget(1, tools="delegate")]
    async with Host(":memory:", plugins=plugins) as host:
        await pause(host, await OUTER(host))
        await host.reload(plugins=[*plugins, policy(lambda *_: Deny("closed"))])
        assert (await OUTER(host)).reason == "closed"


async def test_a_pause_ends_with_a_reset_or_a_day_after_its_approval():
    clock = Clock()
    async with Host(":memory:", plugins=[INNER, budget(1, tools="delegate")], clock=clock) as host:
        await pause(host, first := await OUTER(host))
        await host.sessions.reset(KEY)
        await pause(host, second := await OUTER(host))
        clock.advance(86_400 + 900)
        assert (second.id != first.id, (await OUTER(host)).code) == (True, "denied")
