"""The tests of the guarantees, as they are written, with their plugins isolated.

Each start of a process takes a moment, so by default each test runs a fixed sample of its cases,
stores and backends. `PLUGWARD_TEST_ALL=1` runs them all. Tests that share memory with
their plugins cannot run so; those that order a race by such memory are written again below.
"""

from functools import partial
from pathlib import Path

import pytest

from plugward.host import Host
from tests.host import (
    test_approvals,
    test_closed_on_fault,
    test_durable,
    test_erasure,
    test_exact,
    test_gate,
    test_memos,
    test_redaction,
    test_report,
    test_running,
    test_shadow,
    test_slot_contract,
)
from tests.isolation.support import written
from tests.support import KEY, gather
from tests.support.isolating import isolate_plugins
from tests.support.probe import until
from tests.support.processes import spawn

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("forked_plugins")]

_AS_WRITTEN = {
    test_exact: """
        parallel_calls_get_exactly_the_budget three_processes_share_one_budget
        two_hosts_share_one_budget a_repeated_call_id_is_charged_each_time
        a_call_that_is_not_allowed_changes_no_state
    """,
    test_gate: """
        a_hook_cannot_rewrite_a_call_past_a_policy nothing_changes_checked_params_in_place
        rewrites_chain_by_priority_and_replace_the_params_whole deny_beats_ask_and_ask_beats_allow
        a_policy_cannot_use_the_awaited_verbs
        a_write_that_a_policy_never_awaits_denies_rather_than_goes_uncounted
    """,
    test_approvals: """
        only_an_approved_call_is_charged_and_only_once ending_a_session_voids_its_approvals
        a_grant_is_bound_to_the_exact_call_whatever_the_order_of_its_keys
        racing_workers_open_one_approval_and_the_first_answer_stands
        three_processes_race_for_one_grant_after_a_restart
    """,
    test_closed_on_fault: """
        a_faulty_policy_denies_one_call a_faulty_async_policy_denies_one_call
        a_faulty_hook_denies_one_call an_effect_that_does_not_fit_its_type_is_a_fault
        reading_a_rejected_extension_is_a_fault_even_if_caught
    """,
    test_report: """
        a_failing_after_hook_withholds_the_result
        effects_commit_once_for_each_decision_from_any_host
        an_effect_for_an_earlier_session_id_is_dropped_and_recorded
    """,
    test_memos: "a_denied_call_leaves_none it_reaches_another_host_and_is_not_part_of_the_decision",
    test_running: "a_cancelled_call_tool_is_reported",
    test_shadow: """
        it_never_rewrites_replaces_or_withholds a_shadow_that_hangs_leaves_the_real_gate_its_time
    """,
    test_slot_contract: """
        a_failing_projector_clears_the_slot_and_keeps_the_state
        cleanup_finds_the_slots_of_a_plugin_that_is_gone
    """,
    test_redaction: "a_cut_does_not_leave_half_a_secret",
    test_durable: "a_damaged_record_denies_and_is_left_as_it_is",
    test_erasure: "a_decision_in_another_hosts_buffer_is_not_taken_for_erased",
}
for _module, _names in _AS_WRITTEN.items():
    globals().update({f"test_{n}": getattr(_module, f"test_{n}") for n in _names.split()})


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _isolated(request, monkeypatch):
    if request.function.__module__ == __name__:
        yield
        return
    isolated = isolate_plugins(monkeypatch)
    yield
    assert isolated or "processes" in request.node.name  # whose plugins are in its workers


RACES = """
    is_open = api.session_extension("open", bool, description="Open", default=True)
    passed = api.session_extension("passed", int, description="Count", default=0)
    banned = api.keyed_state("banned", bool)
    left = api.keyed_state("left", int)
    changed = anyio.Event()

    async def after_the_change(verdict):
        print("has read")
        await changed.wait()
        return verdict

    @api.session_action("go", description="Lets the policies go on")
    async def go(params, ctx):
        changed.set()

    @api.session_action("count", description="Adds one")
    async def count(params, ctx):
        return await passed.update(ctx.session_key, lambda n: n + 1)

    @api.trusted_tool_policy("door", description="Session state", tools="door", timeout=30)
    async def door(call, ctx):
        return await after_the_change(Allow(passed.becomes(1)) if ctx.get(is_open) else Deny("no"))

    @api.trusted_tool_policy("ban", description="Keyed state", tools="ban", timeout=30)
    async def ban(call, ctx):
        return await after_the_change(Deny("no") if await ctx.fetch(banned, "eve") else None)

    @api.trusted_tool_policy("pay", description="Key", tools="pay", reads=lambda _: [left.at("k")])
    def pay(call, ctx):
        return Allow(left.at("k").becomes(n - 1)) if (n := ctx.get(left, "k")) else Deny("spent")
"""


@pytest.mark.parametrize("tool", ["door", "ban"])
async def test_a_policy_is_judged_again_when_what_it_read_changes(store, tmp_path, caplog, tool):
    async def change():
        await until(lambda: "has read" in caplog.text)
        if tool == "door":
            await host.sessions.patch_extension(KEY, "far", "open", False)
        else:
            await host.keyed_state("far", "banned").set("eve", True)
        await host.actions.run(KEY, "far", "go")

    async with Host(store, plugins=[written(tmp_path, RACES)]) as host:
        await host.sessions.upsert(KEY)
        decision, _ = await gather(partial(host.check, KEY, tool, {}), change)
        assert decision.reason == "no"
        assert await host.session_extension("far", "passed").get(KEY) == 0


async def test_a_shared_key_and_updates_are_exact_across_hosts(store, tmp_path):
    plugins = [written(tmp_path, RACES)]
    async with Host(store, plugins=plugins) as one, Host(store, plugins=plugins) as two:
        await one.keyed_state("far", "left").set("k", 7)
        checks = [partial(host.check, f"s{n}", "pay", {}) for n, host in enumerate([one, two] * 15)]
        codes = [decision.code for decision in await gather(*checks)]
        assert (codes.count(None), codes.count("denied")) == (7, 23)
        counts = [
            partial(host.actions.run, "s0", "far", "count") for host in [one] * 40 + [two] * 8
        ]
        assert sorted(await gather(*counts)) == list(range(1, 49))


async def count_until_killed(location, folder):
    async with Host(location, plugins=[written(Path(folder), RACES)]) as host:
        await host.sessions.upsert(KEY)
        while True:
            print(await host.actions.run(KEY, "far", "count"))


async def test_a_kill_of_both_processes_loses_nothing_acknowledged(durable_store, tmp_path):
    with spawn(count_until_killed, durable_store, str(tmp_path)) as worker:
        lines = [worker.stdout.readline() for _ in range(30)]
        worker.kill()
        lines += worker.stdout.readlines()
    acknowledged = max(int(line) for line in lines if line.endswith("\n"))
    async with Host(durable_store) as host:  # the state outlives its plugin, too
        stored = (await host.sessions.get(KEY)).extensions["far"]["passed"]
        assert acknowledged <= stored <= acknowledged + 1
