"""One approval, one run."""

import json
from functools import partial

import anyio
import pytest

from plugward.host import ApprovalPending, Host, ToolDenied
from plugward.sdk import Ask, Deny, NotFoundError, Rewrite, UsageError
from tests.support import KEY, Clock, budget, gather, policy, trusted
from tests.support.processes import race, spawn, wait_for_the_others

pytestmark = pytest.mark.anyio

PARAMS = {"to": "ada", "amount": 3}


class Asker:
    """A policy whose verdict the test sets."""

    def __init__(self, id="asker"):
        self.verdict = Ask(f"{id} wants to know")
        self.plugin = policy(lambda call, ctx: self.verdict, id)


def ask_once():
    """Its own effect silences it."""

    @trusted("once")
    def register(api):
        asked = api.session_extension("asked", bool, description="Asked", default=False)

        @api.trusted_tool_policy("first", description="Ask the first time")
        def first(call, ctx):
            return None if ctx.get(asked) else Ask("First time", asked.becomes(True))

    return register


async def granted(host, key=KEY, params=PARAMS, **options):
    decision = await host.check(key, "pay", params, **options)
    return await host.approvals.resolve(decision.approval_id, allow=True, by="ada")


async def status(host, id):
    return (await host.approvals.get(id)).status


NEW, SAME, ALLOW, USE = "a new approval", "the same approval", "allow", "use the grant"
TABLE = {
    # The state: with a call id (asked, not asked), and without one (asked, not asked).
    "none": (NEW, ALLOW, NEW, ALLOW),
    "open": (SAME, ALLOW, SAME, ALLOW),
    "granted": (USE, USE, USE, USE),
    "refused": ("approval_refused",) * 4,
    "refused, expired": ("approval_refused", "approval_refused", NEW, ALLOW),
    "used": ("approval_used", "approval_used", NEW, ALLOW),
    "used, expired": ("approval_used", "approval_used", NEW, ALLOW),
    "open, expired": ("approval_expired", "approval_expired", NEW, ALLOW),
    "granted, expired": ("approval_expired", "approval_expired", NEW, ALLOW),
}


async def test_every_cell_of_the_table(store):
    asker, clock = Asker(), Clock()

    async def cell(state, call_id, asked):
        check = partial(host.check, f"{state} {call_id} {asked}", "pay", PARAMS, call_id=call_id)
        asker.verdict = Ask("May I?")
        id = None if state == "none" else (await check()).approval_id
        if state.startswith(("granted", "refused", "used")):
            await host.approvals.resolve(id, allow="refused" not in state, by="ada")
        if state.startswith("used"):
            assert await check()
        clock.advance(900 if "expired" in state else 899)
        asker.verdict = asker.verdict if asked else None
        decision = await check()
        if decision.outcome == "pending":
            return SAME if decision.approval_id == id else NEW
        if decision.allowed and decision.approval_id:
            assert (await host.approvals.get(id)).used_by == decision.id
            return USE
        return decision.code or ALLOW

    columns = [("c1", True), ("c1", False), (None, True), (None, False)]
    async with Host(store, plugins=[asker.plugin], clock=clock) as host:
        found = {state: tuple([await cell(state, *c) for c in columns]) for state in TABLE}
    assert found == TABLE


async def test_a_grant_is_bound_to_the_exact_call_whatever_the_order_of_its_keys(store):
    call = {"session_key": KEY, "tool": "pay", "call_id": "c1", "principal": "ada"}
    call["params"] = {"a": 1, "b": [{"x": 1, "y": 2}, 10**30]}
    others = [
        {"session_key": KEY.upper()},
        {"tool": "Pay"},
        {"call_id": "c2"},
        {"call_id": None},
        {"principal": "eve"},
        {"principal": None},
        {"params": {"a": True, "b": [{"x": 1, "y": 2}, 10**30]}},
        {"params": {"a": 1, "b": [{"x": 1, "y": 2}, 10**30 + 1]}},
        {"params": {"a": 1, "b": [10**30, {"x": 1, "y": 2}]}},
        {"params": call["params"] | {"c": None}},
    ]
    async with Host(store, plugins=[Asker().plugin]) as host:
        id = (await host.check(**call)).approval_id
        await host.approvals.resolve(id, allow=True, by="ada")
        for other in others:
            assert (await host.check(**call | other)).outcome == "pending", other
        shuffled = await host.check(**call | {"params": {"b": [{"y": 2, "x": 1}, 10**30], "a": 1}})
        assert (shuffled.outcome, shuffled.approval_id) == ("allow", id)


async def test_the_approver_sees_the_rewritten_params_and_a_change_needs_a_new_approval(store):
    account = "checking"

    @trusted("router")
    def router(api):
        api.before_tool_call("route")(lambda call, ctx: Rewrite(call.params | {"from": account}))

    async with Host(store, plugins=[Asker().plugin, router]) as host:
        decision = await host.check(KEY, "pay", PARAMS, call_id="c1")
        [approval] = await host.approvals.pending()
        assert approval.params == PARAMS | {"from": "checking"}
        approval.params["amount"] = decision.params["amount"] = 999  # only copies
        await host.approvals.resolve(approval.id, allow=True, by="ada")

        account = "savings"
        again = await host.check(KEY, "pay", PARAMS, call_id="c1")
        assert again.outcome == "pending"
        assert again.approval_id != approval.id
        account = "checking"
        allowed = await host.check(KEY, "pay", PARAMS, call_id="c1")
        assert (allowed.outcome, allowed.params) == ("allow", PARAMS | {"from": "checking"})


async def test_two_policies_share_one_approval_which_expires_with_the_sooner(store):
    one, two = Asker("one"), Asker("two")
    two.verdict = Ask("Sure?", description="It is a lot", expires_in=60)
    async with Host(store, plugins=[one.plugin, two.plugin]) as host:
        decision = await host.check(KEY, "pay", PARAMS)
        [approval] = await host.approvals.pending()
    assert decision.reason == "waiting for approval: one wants to know; Sure?"
    asks = [(ask.plugin_id, ask.title, ask.description) for ask in approval.asks]
    assert asks == [("one", "one wants to know", ""), ("two", "Sure?", "It is a lot")]
    assert (approval.expires_at - approval.requested_at).total_seconds() == 60


@pytest.mark.parametrize("answered", [False, True])
async def test_an_approval_does_not_cover_a_policy_that_asks_later(store, answered):
    late = Asker("late")
    async with Host(store, plugins=[Asker().plugin, late.plugin]) as host:
        late.verdict = None
        first = (await host.check(KEY, "pay", PARAMS, call_id="c1")).approval_id
        if answered:
            await host.approvals.resolve(first, allow=True, by="ada")
        late.verdict = Ask("Me too")
        assert (await host.check(KEY, "pay", PARAMS, call_id="c1")).outcome == "pending"
        [second] = await host.approvals.pending()
        assert (await status(host, first), len(second.asks)) == ("void", 2)


async def test_a_grant_never_overrides_a_later_denial(store):
    asker = Asker()
    async with Host(store, plugins=[asker.plugin]) as host:
        approval = await granted(host)
        asker.verdict = Deny("frozen")
        assert (await host.check(KEY, "pay", PARAMS)).reason == "frozen"
        assert await status(host, approval.id) == "granted"


async def test_only_an_approved_call_is_charged_and_only_once(store):
    async with Host(store, plugins=[budget(2), Asker().plugin]) as host:
        check = partial(host.check, KEY, "pay", PARAMS)
        refused, approved = await check(call_id="no"), await check(call_id="yes")
        await host.approvals.resolve(refused.approval_id, allow=False, by="ada")
        assert not any([await check(call_id=id) for id in ("no", "yes", "no", "yes")])
        await host.approvals.resolve(approved.approval_id, allow=True, by="ada")
        assert (await host.sessions.get(KEY)).extensions == {}

        assert sum(map(bool, await gather(*[partial(check, call_id="yes")] * 20))) == 1
        [[(_, spent)]] = (await host.sessions.get(KEY)).extensions["budget"]["spent"].values()
        assert spent == "1"


def racing_plugins(kind):
    return [ask_once() if kind == "silenced" else Asker().plugin]


async def use_grants(location, cases):
    async with (
        Host(location, plugins=racing_plugins("asks")) as asks,
        Host(location, plugins=racing_plugins("silenced")) as silenced,
    ):
        hosts = {"asks": asks, "silenced": silenced}
        wait_for_the_others()
        calls = [partial(hosts[k].check, key, "pay", PARAMS, call_id=id) for k, key, id in cases]
        return [decision.code or "allow" for decision in await gather(*calls)]


async def test_three_processes_race_for_one_grant_after_a_restart(durable_store, anyio_backend):
    losers = {
        ("asks", "c1"): "approval_used",
        ("asks", None): "approval_required",
        ("silenced", "c1"): "approval_used",
    }
    cases = [(kind, f"{kind} {id} {n}", id) for kind, id in losers for n in range(5)]
    for kind in ("asks", "silenced"):
        async with Host(durable_store, plugins=racing_plugins(kind)) as host:
            for _, key, id in (case for case in cases if case[0] == kind):
                await granted(host, key, call_id=id)

    results = race(use_grants, [(durable_store, cases)] * 3, backend=anyio_backend)
    for (kind, key, id), *codes in zip(cases, *results, strict=True):
        assert sorted(codes) == ["allow", losers[kind, id], losers[kind, id]], key

    async with Host(durable_store, plugins=[ask_once()]) as host:
        _, key, id = cases[-1]
        assert (await host.check(key, "pay", PARAMS, call_id=id)).code == "approval_used"


async def test_racing_workers_open_one_approval_and_the_first_answer_stands(store):
    async def answer(host, allow):
        try:
            return (await host.approvals.resolve(id, allow=allow, by=str(allow))).status
        except UsageError as error:
            return error.code

    plugins = [Asker().plugin]
    async with Host(store, plugins=plugins) as one, Host(store, plugins=plugins) as two:
        checks = [partial(host.check, KEY, "pay", PARAMS) for host in (one, two)] * 5
        [id] = {decision.approval_id for decision in await gather(*checks)}
        answers = await gather(*[partial(answer, one, True), partial(answer, two, False)] * 3)
        answers.remove(await status(one, id))
        assert answers == ["approval_closed"] * 5


async def test_a_refusals_reason_reaches_the_caller(store):
    async def run(params):
        raise AssertionError("it ran")

    async with Host(store, plugins=[Asker().plugin]) as host:
        with pytest.raises(ApprovalPending) as pending:
            await host.call_tool(KEY, "pay", PARAMS, run=run)
        id = pending.value.decision.approval_id
        await host.approvals.resolve(id, allow=False, by="ada", reason="wrong account")
        with pytest.raises(ToolDenied, match=r"^refused by ada: wrong account$"):
            await host.call_tool(KEY, "pay", PARAMS, run=run)


async def test_bad_answers_change_nothing():
    clock = Clock()
    async with Host(":memory:", plugins=[Asker().plugin], clock=clock) as host:
        id = (await host.check(KEY, "pay", PARAMS)).approval_id
        for bad in [{"allow": "no"}, {"by": " "}, {"by": None}, {"reason": 3}]:
            with pytest.raises(UsageError):
                await host.approvals.resolve(id, **{"allow": True, "by": "ada"} | bad)
        for timeout in (-1, float("nan"), "5"):
            with pytest.raises(UsageError, match="timeout"):
                await host.approvals.wait(id, timeout=timeout)
        with pytest.raises(NotFoundError):
            await host.approvals.resolve("nope", allow=True, by="ada")
        with pytest.raises(NotFoundError):
            await host.approvals.wait("nope")
        assert await status(host, id) == "pending"
        clock.advance(900)
        assert await host.approvals.pending() == []
        with pytest.raises(UsageError, match="already expired"):
            await host.approvals.resolve(id, allow=True, by="ada")


async def wait_for(location, id):
    async with Host(location) as host:
        print((await host.approvals.wait(id, timeout=0)).status)
        approval = await host.approvals.wait(id)
        return [approval.status, approval.reason]


async def test_wait_wakes_when_another_process_answers(durable_store, anyio_backend):
    async with Host(durable_store, plugins=[Asker().plugin]) as host:
        id = (await host.check(KEY, "pay", PARAMS)).approval_id
        with spawn(wait_for, durable_store, id, backend=anyio_backend) as waiter:
            assert waiter.stdout.readline() == "pending\n"
            await host.approvals.resolve(id, allow=False, by="ada", reason="not today")
            assert json.loads(waiter.stdout.readline()) == ["refused", "not today"]


@pytest.mark.parametrize("ending", ["expired", "void"])
async def test_wait_ends_when_no_answer_can_come(ending):
    clock = Clock()

    async def end():
        await anyio.wait_all_tasks_blocked()
        await host.sessions.reset(KEY) if ending == "void" else clock.advance(900)

    async with Host(":memory:", plugins=[Asker().plugin], clock=clock) as host:
        id = (await host.check(KEY, "pay", PARAMS)).approval_id
        approval, _ = await gather(partial(host.approvals.wait, id), end)
        assert approval.status == ending


@pytest.mark.parametrize("verb", ["reset", "delete"])
async def test_ending_a_session_voids_its_approvals(store, verb):
    async with Host(store, plugins=[Asker().plugin]) as host:
        session_id = (await host.sessions.upsert(KEY)).session_id
        grant = await granted(host, call_id="c1")
        waiting = await host.check(KEY, "pay", PARAMS, call_id="c2")
        bystander = await host.check("other", "pay", PARAMS)

        await getattr(host.sessions, verb)(KEY)
        if verb == "delete":  # not even the same session_id brings a grant back
            await host.sessions.upsert(KEY, session_id=session_id)
        assert [approval.id for approval in await host.approvals.pending()] == [
            bystander.approval_id
        ]
        for id in (grant.id, waiting.approval_id):
            assert await status(host, id) == "void"
            with pytest.raises(UsageError, match="already void"):
                await host.approvals.resolve(id, allow=True, by="ada")
        assert (await host.check(KEY, "pay", PARAMS, call_id="c1")).outcome == "pending"


async def test_pending_approvals_are_bounded_for_each_session(store):
    clock = Clock()
    async with Host(store, plugins=[Asker().plugin], clock=clock) as host:
        decisions = await gather(*(partial(host.check, KEY, "pay", {"n": n}) for n in range(70)))
        codes = [decision.code for decision in decisions]
        assert (codes.count("approval_required"), codes.count("too_many_approvals")) == (64, 6)
        assert (await host.check("other", "pay", {})).outcome == "pending"

        first, second = await host.approvals.pending(session_key=KEY, limit=2)
        assert await host.approvals.pending(after=first.id, limit=1) == [second]
        assert (await host.check(KEY, "pay", first.params)).approval_id == first.id
        await host.approvals.resolve(first.id, allow=False, by="ada")
        assert (await host.check(KEY, "pay", {"n": -1})).outcome == "pending"
        assert (await host.check(KEY, "pay", {"n": -2})).code == "too_many_approvals"
        clock.advance(900)
        assert (await host.check(KEY, "pay", {"n": -2})).outcome == "pending"


async def test_a_grant_that_was_never_reported_is_not_run_again_silently(store):
    clock = Clock()
    async with Host(store, plugins=[Asker().plugin], clock=clock) as host:
        named, bare = await granted(host, call_id="c1"), await granted(host)
        assert await host.check(KEY, "pay", PARAMS, call_id="c1")
        lost = await host.check(KEY, "pay", PARAMS)
        assert {(a.status, a.outcome) async for a in host.approvals.stream()} == {
            ("used", "unknown")
        }
        denial = await host.check(KEY, "pay", PARAMS, call_id="c1")
        assert (denial.approval_id, denial.code) == (named.id, "approval_used")
        assert "outcome is unknown" in denial.reason

        for _ in range(3):  # the warning outlives an expiry, and a prune
            clock.advance(1000)
            await host.decisions.prune(clock.now)
            await host.check(KEY, "pay", PARAMS)
            [repeat] = await host.approvals.pending()
            assert repeat.repeats == bare.id

        await host.report(lost, result="late")
        assert (await host.approvals.get(bare.id)).outcome == "ok"
        assert (await host.approvals.get(repeat.id)).repeats is None
        assert (await host.approvals.pending())[0].repeats is None


async def test_the_first_report_settles_the_outcome(store):
    async with Host(store, plugins=[Asker().plugin]) as host:
        for outcome, report in {
            "ok": {},
            "error": {"error": "x"},
            "not_run": {"ran": False},
        }.items():
            approval = await granted(host)
            assert approval.repeats is None
            decision = await host.check(KEY, "pay", PARAMS)
            await host.report(decision, **report)
            await host.report(decision, error="again")
            assert (await host.approvals.get(approval.id)).outcome == outcome


async def test_pruning_keeps_live_approvals_and_lets_no_call_id_run_again(store):
    clock = Clock()
    async with Host(store, plugins=[ask_once()], clock=clock) as host:
        used = await granted(host, call_id="c1")
        await host.report(await host.check(KEY, "pay", PARAMS, call_id="c1"))
        clock.advance(1000)
        grant = await granted(host, "granted")
        waiting = await host.check("waiting", "pay", PARAMS)
        clock.advance(1)
        await host.decisions.prune(clock.now)

        assert await host.approvals.get(used.id) is None
        assert (await host.check(KEY, "pay", PARAMS, call_id="c1")).outcome == "deny"
        assert await status(host, waiting.approval_id) == "pending"
        assert (await host.check("granted", "pay", PARAMS)).approval_id == grant.id


async def test_an_approval_is_closed_when_its_call_is_allowed_without_it(store):
    asking = [True]
    async with Host(store, plugins=[policy(lambda *_: Ask("Sure?") if asking else None)]) as host:
        held = await host.check(KEY, "pay", {}, call_id="c1")
        asking.clear()
        closed, decision = await gather(
            partial(host.approvals.wait, held.approval_id),
            partial(host.check, KEY, "pay", {}, call_id="c1"),
        )
        assert (decision.outcome, closed.status) == ("allow", "void")
        assert await host.approvals.pending() == []
        with pytest.raises(UsageError, match="already void"):
            await host.approvals.resolve(held.approval_id, allow=True, by="ada")
