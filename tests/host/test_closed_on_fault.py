"""Closed on fault: a failure denies one call and names the culprit, and the next call works."""

import asyncio
import threading
import time
from functools import partial

import anyio
import anyio.lowlevel
import pytest

from plugward.host import Host, RecordOptions
from plugward.sdk import Allow, Ask, Deny, Rewrite, StoreError
from tests.support import KEY, budget, extension, gather, policy, trusted
from tests.support.stores import Meddled, raising

pytestmark = pytest.mark.anyio

TIMEOUT = 0.05


def throw(error):
    raise error


async def hang_shielded():
    with anyio.move_on_after(4 * TIMEOUT, shield=True):
        await anyio.sleep_forever()


async def swallow_cancellation():
    try:
        await anyio.sleep_forever()
    except BaseException:
        return Allow()


async def overrun_without_yielding():
    time.sleep(2 * TIMEOUT)


async def throw_later(error):
    await anyio.lowlevel.checkpoint()
    raise error


SYNC = {
    "raises": (lambda: throw(ValueError("s3cret detail")), "plugin_error"),
    "exits": (lambda: throw(SystemExit(1)), "plugin_error"),
    "fakes a cancellation": (lambda: throw(asyncio.CancelledError()), "plugin_error"),
    "overruns": (lambda: time.sleep(2 * TIMEOUT), "plugin_timeout"),
    "returns False": (lambda: False, "bad_verdict"),
    "returns True": (lambda: True, "bad_verdict"),
    "returns the class": (lambda: Allow, "bad_verdict"),
    "returns a coroutine": (lambda: anyio.lowlevel.checkpoint(), "bad_verdict"),
    "rewrites": (lambda: Rewrite({}), "bad_verdict"),
    "allows with no effect": (lambda: Allow("fine"), "bad_verdict"),
    "denies with no text": (lambda: Deny(None), "bad_verdict"),
    "asks for ever": (lambda: Ask("?", expires_in=float("inf")), "invalid_input"),
}
ASYNC = {
    "raises": (lambda: throw_later(ValueError("s3cret detail")), "plugin_error"),
    "exits": (lambda: throw_later(SystemExit(1)), "plugin_error"),
    "fakes a cancellation": (lambda: throw_later(asyncio.CancelledError()), "plugin_error"),
    "hangs": (anyio.sleep_forever, "plugin_timeout"),
    "hangs behind a shield": (hang_shielded, "plugin_timeout"),
    "swallows its cancellation": (swallow_cancellation, "plugin_timeout"),
    "overruns": (overrun_without_yielding, "plugin_timeout"),
}


async def assert_one_call_is_denied(store, plugin, code):
    timeout = TIMEOUT if code == "plugin_timeout" else 30
    async with Host(store, plugins=[budget(1), plugin(timeout)]) as host:
        decision = await host.check(KEY, "bad", {})
        assert (decision.outcome, decision.code) == ("deny", code)
        assert (decision.plugin_id, decision.policy_id) == ("guard", "check")
        assert "guard/check" in decision.reason
        assert "s3cret" not in decision.reason
        assert (await host.decisions.get(decision.id)).fault
        assert await host.check(KEY, "good", {})  # and the budget of one was still whole


@pytest.mark.parametrize("fault", SYNC)
async def test_a_faulty_policy_denies_one_call(store, fault):
    misbehave, code = SYNC[fault]
    plugin = partial(policy, lambda call, ctx: misbehave(), tools="bad")
    await assert_one_call_is_denied(store, lambda timeout: plugin(timeout=timeout), code)


@pytest.mark.parametrize("fault", ASYNC)
async def test_a_faulty_async_policy_denies_one_call(store, fault):
    misbehave, code = ASYNC[fault]

    async def judge(call, ctx):
        return await misbehave()

    await assert_one_call_is_denied(store, lambda t: policy(judge, tools="bad", timeout=t), code)


async def test_a_blocking_policy_is_abandoned_at_its_deadline(store):
    release = threading.Event()
    plugin = partial(policy, lambda call, ctx: release.wait(), tools="bad", blocking=True)
    try:
        await assert_one_call_is_denied(store, lambda t: plugin(timeout=t), "plugin_timeout")
    finally:
        release.set()


@pytest.mark.parametrize(
    ("verdict", "code"),
    [
        (lambda: throw(KeyError()), "plugin_error"),
        (Allow, "bad_verdict"),
        (lambda: Rewrite([1]), "invalid_value"),
        (lambda: Rewrite({"x": float("nan")}), "invalid_value"),
    ],
)
async def test_a_faulty_hook_denies_one_call(store, verdict, code):
    @trusted("guard")
    def hook(api):
        api.before_tool_call("check", tools="bad")(lambda call, ctx: verdict())

    await assert_one_call_is_denied(store, lambda _: hook, code)


@pytest.mark.parametrize("value", ["five", float("nan"), object()])
async def test_an_effect_that_does_not_fit_its_type_is_a_fault(store, value):
    @trusted("guard")
    def plugin(api):
        count = api.session_extension("count", int, description="Count")
        api.trusted_tool_policy("check", description="Bad effect", tools="bad")(
            lambda call, ctx: Allow(count.becomes(value))
        )

    await assert_one_call_is_denied(store, lambda _: plugin, "invalid_value")


@pytest.mark.parametrize("by_name", [False, True])
async def test_reading_a_rejected_extension_is_a_fault_even_if_caught(store, by_name):
    @trusted("guard")
    def plugin(api):
        count = api.session_extension("count", int, description="Count", slot_key="updatedAt")

        @api.trusted_tool_policy("check", description="Careless", tools="bad")
        def careless(call, ctx):
            try:
                ctx.get("count" if by_name else count)
            except Exception:
                return Allow()

    await assert_one_call_is_denied(store, lambda _: plugin, "rejected_extension")


async def test_stored_state_that_does_not_fit_is_never_read_as_the_default(store):
    writer, handles = extension(str, id="guard")
    async with Host(store, plugins=[writer]) as host:
        await host.sessions.upsert(KEY)
        await handles[-1].set(KEY, "many")

    @trusted("guard")
    def reader(api):
        count = api.session_extension("state", int, description="Count", default=0)
        api.trusted_tool_policy("check", description="Reads", tools="bad")(
            lambda call, ctx: Deny("spent") if ctx.get(count) else None
        )

    await assert_one_call_is_denied(store, lambda _: reader, "state_invalid")


@pytest.mark.parametrize("step", ["before_read", "before_commit"])
@pytest.mark.parametrize("error", [StoreError("down"), OSError("password=hunter2")])
async def test_a_failing_store_denies_and_recovers(store, step, error):
    store = Meddled(store)
    async with Host(store, plugins=[budget(1)]) as host:
        setattr(store, step, raising(error))
        decision = await host.check(KEY, "pay", {})
        assert (decision.outcome, decision.code) == ("deny", "store_unavailable")
        assert "hunter2" not in decision.reason
        setattr(store, step, None)
        assert await host.check(KEY, "pay", {})
        assert (await host.decisions.get(decision.id)).fault


async def test_a_store_that_never_answers_a_read_denies(store):
    store = Meddled(store)
    async with Host(store, check_timeout=TIMEOUT) as host:
        store.before_read = anyio.sleep_forever
        assert (await host.check(KEY, "pay", {})).code == "store_unavailable"
        store.before_read = None


async def test_a_commit_that_never_answers_is_unknown():
    store = Meddled(":memory:")
    async with Host(store, plugins=[budget(5)], check_timeout=0.5) as host:
        _, release = store.hold_next_commit()
        assert (await host.check(KEY, "pay", {})).code == "commit_unknown"
        release.set()


async def test_a_commit_whose_answer_is_lost_denies_and_is_not_repeated(store):
    store = Meddled(store)
    async with Host(store, plugins=[budget(2)]) as host:
        store.after_commit = raising(StoreError("cut", code="commit_unknown"))
        decision = await host.check(KEY, "pay", {})
        store.after_commit = None
        assert decision.code == "commit_unknown"
        assert [bool(await host.check(KEY, "pay", {})) for _ in range(2)] == [True, False]
        assert (await host.decisions.get(decision.id)).code == "commit_unknown"


async def test_checks_wait_and_then_deny_when_records_cannot_be_written(store):
    store = Meddled(store)
    async with Host(store, records=RecordOptions(buffer=3), check_timeout=0.5) as host:
        await host.sessions.upsert(KEY)
        store.before_commit = raising(StoreError("disk full"))
        decisions = [await host.check(KEY, "read", {}) for _ in range(4)]
        assert [decision.code for decision in decisions] == [None] * 3 + ["records_full"]
        assert host.statistics().buffered_records == 3
        store.before_commit = None
        assert await host.check(KEY, "read", {})
        assert len(await host.decisions.list(outcome="allow")) == 4


@pytest.mark.parametrize(
    "call",
    [
        *[(key, "pay", {}) for key in ("", "  ", None, "a\0b", "\ud800", "k" * 2000)],
        *[(KEY, tool, {}) for tool in ("", None, " pay", "\ud800")],
        *[(KEY, "pay", params) for params in (None, [], {"x": object()}, {1: 2})],
    ],
    ids=range(14),
)
async def test_an_invalid_call_is_denied_and_recorded(call):
    async with Host(":memory:") as host:
        decision = await host.check(*call)
        assert decision.code in ("invalid_input", "invalid_value", "over_limit")
        assert not decision
        assert (await host.decisions.get(decision.id)).code == decision.code
        assert await host.sessions.list() == []


async def test_a_broken_clock_denies():
    times = [0]
    async with Host(":memory:", clock=lambda: times[0], background=False) as host:
        times.clear()
        assert (await host.check(KEY, "pay", {})).code == "internal_error"


async def test_a_host_that_is_not_running_denies():
    host = Host(":memory:")
    assert (await host.check(KEY, "pay", {})).code == "not_running"
    async with host:
        assert await host.check(KEY, "pay", {})
    assert (await host.check(KEY, "pay", {})).code == "not_running"


async def test_a_hanging_policy_holds_up_no_other_call(store):
    hanging, done = anyio.Event(), anyio.Event()

    async def hang(call, ctx):
        hanging.set()
        await done.wait()

    async def meanwhile():
        await hanging.wait()
        decision = await host.check(KEY, "pay", {})
        done.set()
        return decision

    async with Host(store, plugins=[budget(5), policy(hang, tools="slow", timeout=60)]) as host:
        assert all(await gather(partial(host.check, KEY, "slow", {}), meanwhile))


async def test_the_deadline_of_the_check_ends_a_policy_that_has_a_longer_one():
    async def hang(call, ctx):
        await anyio.sleep_forever()

    async with Host(":memory:", plugins=[policy(hang, timeout=3600)], check_timeout=0.05) as host:
        with anyio.fail_after(20):
            assert (await host.check(KEY, "pay", {})).outcome == "deny"
