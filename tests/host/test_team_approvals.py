"""Terms, edits and standing grants."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

import anyio
import pytest

from plugward.host import Host, LoadError, PluginConfig, Remember
from plugward.sdk import Ask, Deny, Rewrite, UsageError
from tests.host.test_erasure import everything
from tests.support import KEY, Clock, budget, gather, policy, trusted
from tests.support.processes import race, wait_for_the_others
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio

PAY = {"to": "bob", "amount": 500}
MANAGER = {"roles": ["manager"]}


def rules(*listed):
    return PluginConfig("rules", settings={"rules": list(listed)})


def asking(id="guard", **terms):
    return policy(lambda call, ctx: Ask("A payment", **terms), id, tools="pay")


def pay(host, params=PAY, key=KEY, **about):
    return host.check(key, "pay", params, **{"principal": "ann", "call_id": "c1"} | about)


async def vote(host, held, by, allow=True, **more):
    """The approval's status afterwards, or the code of the refusal to count the vote."""
    try:
        return (await host.approvals.resolve(held.approval_id, allow=allow, by=by, **more)).status
    except UsageError as error:
        return error.code


# Terms


async def test_two_managers_neither_of_whom_asked(store):
    plugin = asking(approvers=["role:manager", "cfo"], quorum=2, not_requester=True)
    async with Host(store, plugins=[plugin]) as host:
        held = await pay(host)
        for by, more, expected in [
            ("ann", MANAGER, "not_entitled"),
            ("\N{FULLWIDTH LATIN CAPITAL LETTER A}nn ", MANAGER, "not_entitled"),
            ("eve", {}, "not_entitled"),
            ("role:manager", {}, "not_entitled"),
            ("cfo", {"verified": False}, "not_entitled"),
            ("eve", {"allow": False}, "not_entitled"),
            ("ada", MANAGER, "pending"),
            ("ADA", MANAGER, "already_voted"),
        ]:
            assert await vote(host, held, by, **more) == expected, by
        assert (await pay(host)).approval_id == held.approval_id
        assert [v.by for a in await host.approvals.pending() for v in a.votes] == ["ada"]
        assert await vote(host, held, "cfo", reason="fine") == "granted"
        assert (await host.decisions.get((await pay(host)).id)).approver == "ada, cfo"
        votes = (await host.approvals.get(held.approval_id)).votes
    assert [(v.by, v.roles, v.reason) for v in votes] == [
        ("ada", ("manager",), None),
        ("cfo", (), "fine"),
    ]


async def test_the_terms_of_each_policy_must_be_met_and_one_refusal_closes():
    plugins = [
        asking("legal", approvers=["lee"]),
        asking("money", approvers=["role:manager"]),
        asking(),
    ]
    async with Host(":memory:", plugins=plugins) as host:
        held = await pay(host)
        assert await vote(host, held, "lee", verified=False) == "pending"
        assert await vote(host, held, "ada", **MANAGER) == "pending"
        assert await vote(host, held, "lee", remember=Remember()) == "grant_not_allowed"
        assert await vote(host, held, "lee") == "granted"
        held = await pay(host, call_id="c2")
        assert [await vote(host, held, "lee", allow) for allow in (True, False)] == [
            "pending",
            "refused",
        ]


@pytest.mark.parametrize("answered", [False, True])
async def test_stricter_terms_after_a_reload_need_a_new_approval(answered):
    async with Host(":memory:", plugins=[asking()]) as host:
        held = await pay(host)
        if answered:
            await vote(host, held, "ada")
        await host.reload(plugins=[asking(quorum=2)])
        again = await pay(host)
        assert (again.outcome, again.approval_id != held.approval_id) == ("pending", True)


async def cast(store, id, votes):
    async with Host(store) as host:
        wait_for_the_others()
        for by, amount in votes:
            with suppress(UsageError):
                params = amount and PAY | {"amount": amount}
                await host.approvals.resolve(id, allow=True, by=by, params=params)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_racing_votes_of_one_person_and_the_requester_meet_no_quorum(durable_store):
    async with Host(durable_store, plugins=[asking(quorum=2, not_requester=True)]) as host:
        held = await pay(host)
        votes = [["ada", None], ["ann", None], ["Ada", None]] * 5
        race(cast, [[durable_store, held.approval_id, votes]] * 3)
        assert len((await host.approvals.get(held.approval_id)).votes) == 1
        # Each of these votes is an edit, and so voids all before it.
        edits = [
            [[by, 1 + n * 10 + k] for k in range(5)] for n, by in enumerate(["bo", "cy", "di"])
        ]
        race(cast, [[durable_store, held.approval_id, own] for own in edits])
        approval = await host.approvals.get(held.approval_id)
        assert (approval.status, approval.revision, (await pay(host)).outcome) == (
            "pending",
            15,
            "pending",
        )


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"action": "ask", "approvers": ["ada"], "quorum": 2}, "can never be met"),
        ({"action": "ask", "quorum": 0}, "quorum must be"),
        ({"action": "ask", "approvers": ["role:"]}, "approvers must be"),
        ({"action": "allow", "quorum": 2}, 'must be "ask"'),
        ({"action": "ask", "tools": "send", "quorum": 2}, "can never apply"),
    ],
)
async def test_terms_that_could_not_work_fail_the_load(rule, message):
    with pytest.raises(LoadError, match=message):
        await Host(
            ":memory:", plugins=[rules({"tools": "send*", "action": "ask"}, rule)]
        ).__aenter__()


async def test_a_refusal_is_in_the_log_when_it_is_given(store):
    async with Host(store, plugins=[asking()]) as host:
        held = await pay(host, PAY | {"password": "hunter2hunter2"})
        await vote(host, held, "ada", False, reason="not with hunter2hunter2")
        refusal, waited = await host.decisions.list(principal="ann")
        assert (refusal.code, refusal.approver, refusal.call_id) == (
            "approval_refused",
            "ada",
            "c1",
        )
        assert (waited.id, waited.approval_status) == (held.id, "refused")
        assert "hunter2" not in str(await everything(host))
        async with host.decisions.replay([asking()]) as results:
            assert [result.changed async for result in results] == [False]
        assert (await host.erase("ann")).decisions == 2


# Edits

LIMITS = rules(
    {"when": "params.to == 'eve'", "action": "deny"},
    {"name": "huge", "when": "params.amount > 1000", "action": "ask", "quorum": 2},
    {"name": "large", "when": "params.amount > 100", "action": "ask"},
)


@pytest.mark.parametrize("call_id", ["c1", None])
@pytest.mark.parametrize("amount", [50, 200])
async def test_the_retry_runs_the_edit_once_and_is_charged_for_that(store, call_id, amount):
    plugins = [LIMITS, budget(param="amount", total=600)]
    async with Host(store, plugins=plugins) as host:
        held = await pay(host, call_id=call_id)
        for n in range(4):  # now the original no longer fits
            assert await pay(host, {"to": "cy", "amount": 100}, call_id=f"other {n}")
        edit = {"to": "bob", "amount": amount, "password": "hunter2hunter2"}
        assert await vote(host, held, "ada", params=edit) == "granted"
        [ran] = filter(None, await gather(*[partial(pay, host, call_id=call_id)] * 10))
        assert (ran.params, ran.edited_by) == (edit, "ada")
        assert f'"amount":{amount}' in ran.notice
        [usage] = await host.facade("budget").status(KEY)
        assert usage.used == 400 + amount
        record, approval = (
            await host.decisions.get(ran.id),
            await host.approvals.get(held.approval_id),
        )
        assert (record.original_params, record.params["amount"], record.editor) == (
            PAY,
            amount,
            "ada",
        )
        assert (approval.original_params, approval.params, approval.edited_by) == (
            PAY,
            record.params,
            "ada",
        )
        assert "hunter2" not in str([ran.notice, await everything(host)])
        await host.verify()
        async with host.decisions.replay(plugins) as results:
            assert not [result async for result in results if result.changed]


async def retry(store):
    async with Host(store, plugins=[LIMITS, budget(param="amount", total=9000)]) as host:
        wait_for_the_others()
        calls = [partial(pay, host, call_id=id) for id in ("forbidden", "lowered")] * 5
        return [decision.params for decision in await gather(*calls) if decision]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_racing_retries_run_neither_an_original_nor_an_edit_that_a_rule_forbids(
    durable_store,
):
    async with Host(durable_store, plugins=[LIMITS, budget(param="amount", total=9000)]) as host:
        for id, edit in [("forbidden", {"to": "eve"}), ("lowered", {"amount": 120})]:
            await vote(host, await pay(host, call_id=id), "ada", params=PAY | edit)
        ran = [params for own in race(retry, [[durable_store]] * 3) for params in own]
        assert ran == [PAY | {"amount": 120}]
        assert (await host.facade("budget").status(KEY))[0].used == 120
        assert (
            "ada edited the call, and the edit was denied"
            in (await pay(host, call_id="forbidden")).reason
        )


async def test_an_edit_that_raises_a_new_question_is_asked_about_with_its_terms(store):
    async with Host(store, plugins=[LIMITS]) as host:
        await vote(host, await pay(host), "ada", params=(edit := PAY | {"amount": 5000}))
        held = await pay(host)
        [approval] = await host.approvals.pending()
        assert (approval.params, approval.original_params, approval.edited_by) == (edit, PAY, "ada")
        assert [await vote(host, held, by) for by in ("ada", "bo")] == ["pending", "granted"]
        assert (await pay(host)).params == edit
        assert await host.store.scan("edit/", limit=1) == {}


async def test_an_edit_voids_votes_and_nobody_agrees_to_one_unseen():
    async with Host(":memory:", plugins=[LIMITS]) as host:
        held = await pay(host, huge := PAY | {"amount": 5000})
        assert await vote(host, held, "ada", params=huge) == "pending"  # the same, so no edit
        assert await vote(host, held, "bo", params=PAY | {"amount": 5}, revision=0) == "pending"
        assert (await pay(host, huge)).outcome == "pending"
        assert await vote(host, held, "cy", revision=0) == "approval_edited"
        assert await vote(host, held, "ada", revision=1) == "granted"
        assert (await pay(host, huge)).params["amount"] == 5


async def test_hooks_see_an_edit_and_what_they_change_is_asked_about():
    @trusted("hooks")
    def hooks(api):
        @api.before_tool_call("euros")
        def euros(call, ctx):
            is_barred = call.params["to"] == "eve"
            return Deny("barred") if is_barred else Rewrite(call.params | {"currency": "EUR"})

    async with Host(":memory:", plugins=[hooks, asking()]) as host:
        await vote(host, await pay(host, call_id="c0"), "ada", params=PAY | {"to": "eve"})
        assert "barred" in (await pay(host, call_id="c0")).reason
        await vote(host, await pay(host), "ada", params=PAY | {"amount": 5, "currency": "USD"})
        held = await pay(host)
        assert (await host.approvals.get(held.approval_id)).params["currency"] == "EUR"
        await vote(host, held, "ada")
        assert (await pay(host)).params == PAY | {"amount": 5, "currency": "EUR"}


async def test_a_policy_can_forbid_edits_and_standing_grants():
    async with Host(":memory:", plugins=[asking(allow_edit=False, allow_remember=False)]) as host:
        held = await pay(host)
        assert await vote(host, held, "ada", params={}) == "edit_not_allowed"
        assert await vote(host, held, "ada", remember=Remember()) == "grant_not_allowed"
        assert (await host.approvals.get(held.approval_id)).votes == []


@pytest.mark.parametrize("end", ["reset", "expiry", "refusal"])
async def test_an_edit_that_is_never_used_leaves_no_secret(store, end):
    clock = Clock()
    async with Host(store, plugins=[asking(quorum=2)], clock=clock, background=False) as host:
        await vote(host, held := await pay(host), "ada", params={"password": "hunter2hunter2"})
        if end == "refusal":
            await vote(host, held, "bo", False)
        else:
            await vote(host, held, "bo")
            await host.sessions.reset(KEY) if end == "reset" else clock.advance(900)
        await host.tidy()
        assert "hunter2" not in str(await everything(host))
        assert not await pay(host)


@pytest.mark.parametrize(
    "answer", [{"params": PAY | {"amount": 5}}, {"remember": Remember(calls=1)}]
)
async def test_a_paused_call_is_resumed_as_it_was_allowed(answer):
    async with Host(":memory:", plugins=[asking(), budget(1)]) as host:
        await vote(host, await pay(host), "ada", **answer)
        call_id = "c1" if "params" in answer else "c2"
        first = await pay(host, call_id=call_id)
        await host.running(first).paused()
        again = await pay(host, call_id=call_id)
        assert (again.id, again.params, again.notice) == (first.id, first.params, first.notice)
        assert not await pay(host, call_id=call_id)
        assert await host.store.scan("edit/", limit=1) == {}


# Standing grants

FOUR_MORE = Remember(calls=4, seconds=3600, same=["to"])


async def ten_payments(store, name, distinct):
    async with Host(store, plugins=[asking()]) as host:
        wait_for_the_others()
        ids = [f"{name}{n}" if distinct else None for n in range(10)]
        return sum(map(bool, await gather(*(partial(pay, host, call_id=id) for id in ids))))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("distinct", [False, True], ids=["equal calls", "call ids"])
async def test_this_and_four_more_allows_five_of_forty_and_none_after_a_revoke(
    durable_store, distinct
):
    async with Host(durable_store, plugins=[asking()]) as host:
        await vote(
            host, await pay(host, call_id="a0" if distinct else None), "ada", remember=FOUR_MORE
        )
        assert sum(race(ten_payments, [[durable_store, name, distinct] for name in "abcd"])) == 5
        assert await host.approvals.grants() == []

        held = await pay(host, PAY | {"amount": 1}, call_id="again")
        await vote(host, held, "ada", remember=Remember(same=["to"]))
        await host.approvals.revoke(held.approval_id, by="bo")
        assert sum(race(ten_payments, [[durable_store, name, distinct] for name in "ef"])) == 0


async def test_a_standing_grant_covers_only_what_it_said(store):
    clock, limit = Clock(), budget(param="amount", total=1500)
    others = rules({"when": "params.amount == 13", "action": "ask"})
    async with Host(store, plugins=[asking(), others, limit], clock=clock) as host:
        held = await pay(host, attrs=(acme := {"tenant": "acme"}))
        said = await host.approvals.covers(held.approval_id, FOUR_MORE)
        assert "up to 4 further calls of pay by ann" in said
        assert "the same to, and any amount and any other params" in said
        await vote(host, held, "ada", remember=FOUR_MORE)
        check = partial(pay, host, call_id=None, attrs=acme)
        for other in [
            check(PAY | {"to": "eve"}),
            check({"amount": 5}),
            check(PAY | {"amount": 13}),
            check(principal="eve"),
            check(attrs={"tenant": "globex"}),
            check(key="another"),
            check(key="child", parent=KEY),
        ]:
            assert (await other).outcome == "pending"
        assert (await check(PAY | {"amount": 2000})).plugin_id == "budget"
        allowed = await check(PAY | {"amount": 7})
        assert (await host.decisions.get(allowed.id)).approver == "ada"
        [grant] = await host.approvals.grants()
        assert (grant.id, grant.covers, grant.calls_left) == (allowed.grant_id, said, 3)
        async with host.decisions.replay([asking(), others, limit]) as results:
            assert not [result async for result in results if result.changed]
        clock.advance(3599)
        await host.decisions.prune(clock.now)
        assert await check(PAY | {"amount": 8})
        clock.advance(1)
        assert (bool(await check(PAY | {"amount": 9})), await host.approvals.grants()) == (
            False,
            [],
        )


@pytest.mark.parametrize("end", ["reset", "delete", "stricter terms", "a refusal"])
async def test_a_standing_grant_gives_way(store, end):
    async with Host(store, plugins=[asking()]) as host:
        if end == "a refusal":
            await vote(host, await pay(host, call_id="c2"), "bo", False)
        await vote(host, await pay(host), "ada", remember=Remember())
        if end == "stricter terms":
            await host.reload(plugins=[asking(approvers=["cfo"])])
        elif end != "a refusal":
            await getattr(host.sessions, end)(KEY)
            assert await host.approvals.grants() == []
        assert not await pay(host, call_id="c2")


async def test_a_standing_grant_releases_the_calls_that_already_wait(store):
    async with Host(store, plugins=[asking()]) as host:
        first, *others = [await pay(host, call_id=f"c{n}") for n in range(7)]
        stranger = await pay(host, PAY | {"to": "eve"})
        await vote(host, first, "ada", remember=FOUR_MORE)
        waiting = [approval.id for approval in await host.approvals.pending()]
        assert waiting == [held.approval_id for held in (*others[4:], stranger)]
        assert [bool(await pay(host, call_id=f"c{n}")) for n in range(7)] == [True] * 5 + [
            False
        ] * 2


@pytest.mark.parametrize(
    ("terms", "remember", "message"),
    [
        ({"quorum": 2}, Remember(), "needs a quorum"),
        ({}, Remember(same=["too"]), "did you mean"),
        ({}, Remember(same="to"), "must be a list"),
        ({}, Remember(calls=0), "whole number"),
        ({}, Remember(seconds=0), "must be seconds"),
    ],
)
async def test_a_bad_standing_grant_changes_nothing(terms, remember, message):
    async with Host(":memory:", plugins=[asking(**terms)]) as host:
        id = (await pay(host)).approval_id
        with pytest.raises(UsageError, match=f"(?i){message}"):
            await host.approvals.resolve(id, allow=True, by="ada", remember=remember)
        assert (await host.approvals.get(id)).votes == []


# Waiting


async def test_waiters_share_one_watcher_and_each_is_woken_by_its_own_answer(durable_store):
    async def count():
        reads.append(1)

    async def wait(id):
        woken.append((await host.approvals.wait(id)).id)
        heard.release()

    meddled, reads, woken, heard = Meddled(durable_store), [], [], anyio.Semaphore(0)
    async with (
        Host(meddled, plugins=[asking()], background=False) as host,
        Host(durable_store) as other,
        anyio.create_task_group() as group,
    ):
        ids = [
            held.approval_id
            for held in await gather(*(partial(pay, host, key=f"s{n}") for n in range(200)))
        ]
        for id in ids:
            group.start_soon(wait, id)
        await other.approvals.resolve(ids[0], allow=True, by="ada")
        await heard.acquire()
        await gather(
            *(partial(host.approvals.get, id) for id in ids)
        )  # behind the waiters' own reads
        meddled.before_read = count
        await other.approvals.resolve(ids[1], allow=False, by="ada")
        await heard.acquire()
        assert (woken, len(reads) < 100) == (ids[:2], True)
        group.cancel_scope.cancel()


# Where these meet tidying, pauses, reloads and replay

LARGE = {"tools": "pay", "when": "params.amount > 100", "action": "ask"}


async def test_the_original_never_runs_under_an_edit_that_was_tidied_away(durable_store):
    clock = Clock()
    async with Host(durable_store, plugins=[asking()], clock=clock) as host:
        await vote(host, await pay(host), "ada", params=PAY | {"amount": 5})
        clock.advance(885)
        async with Host(durable_store, clock=lambda: clock() + timedelta(seconds=20)) as ahead:
            await ahead.tidy()
        assert (await pay(host)).code == "approval_expired"


async def test_an_edit_does_not_take_up_the_pause_of_another_call():
    small = PAY | {"amount": 50}
    async with Host(":memory:", plugins=[rules(LARGE | {"quorum": 2})]) as host:
        await host.running(await pay(host, small, call_id=None)).paused()
        held = await pay(host, call_id=None)
        await vote(host, held, "ada", params=small)
        assert (await pay(host, call_id=None)).outcome == "pending"
        await vote(host, held, "bob")
        assert (await pay(host, call_id=None)).params == small


async def test_an_edit_that_a_hook_changes_is_asked_about_though_no_policy_minds_it():
    @trusted("fees")
    def fees(api):
        api.before_tool_call("fee")(lambda c, _: Rewrite({"amount": c.params["amount"] + 30}))

    async with Host(":memory:", plugins=[fees, rules(LARGE)]) as host:
        await vote(host, await pay(host), "ada", params={"amount": 50})
        again = await pay(host)
        assert (await host.approvals.get(again.approval_id)).params == {"amount": 80}
        assert (await pay(host)).approval_id == again.approval_id
        assert await vote(host, again, "ada") == "granted"
        allowed = await pay(host)
        assert (allowed.outcome, allowed.params) == ("allow", {"amount": 80})


async def test_a_grant_tells_apart_attrs_that_the_record_redacts():
    ours, theirs = {"api_key": "acme-1111"}, {"api_key": "globex-2222"}
    async with Host(":memory:", plugins=[asking()]) as host:
        waiting = await pay(host, attrs=theirs)
        await vote(host, await pay(host, attrs=ours), "ada", remember=Remember())
        assert (await host.approvals.get(waiting.approval_id)).status == "pending"
        assert (await pay(host, attrs=theirs, call_id="c2")).outcome == "pending"
        assert (await pay(host, attrs=ours, call_id="c2")).outcome == "allow"


async def test_a_grant_does_not_answer_the_rule_that_takes_its_rules_place():
    async with Host(":memory:", plugins=[rules(LARGE)]) as host:
        held, month = await pay(host), Remember(seconds=30 * 86_400)
        assert "for 30 d," in await host.approvals.covers(held.approval_id, month)
        await vote(host, held, "ada", remember=month)
        await host.reload(plugins=[rules(LARGE | {"when": "params.to == 'bob'"}, LARGE)])
        assert (await pay(host, call_id="c2")).outcome == "pending"


async def test_nor_does_the_approval_of_a_paused_call():
    async with Host(":memory:", plugins=[rules(LARGE)]) as host:
        await vote(host, await pay(host), "ada")
        await host.running(await pay(host)).paused()
        await host.reload(plugins=[rules(LARGE | {"when": "params.to == 'bob'"}, LARGE)])
        assert (await pay(host)).code == "approval_used"


async def test_a_paused_call_is_held_to_a_revoke_and_to_new_terms():
    async with Host(":memory:", plugins=[rules(LARGE)]) as host:
        held = await pay(host)
        await vote(host, held, "ada", remember=Remember())
        await host.running(await pay(host, call_id="c2")).paused()
        await host.approvals.revoke(held.approval_id, by="ada")
        assert (await pay(host, call_id="c2")).outcome == "pending"
        await host.running(await pay(host)).paused()
        await host.reload(plugins=[rules(LARGE | {"quorum": 2})])
        assert (await pay(host)).outcome != "allow"


@pytest.mark.parametrize(
    ("terms", "outcomes"),
    [
        ({}, ["allow", "allow"]),
        ({"approvers": ["role:manager"]}, ["allow", "allow"]),
        ({"approvers": ["cfo"]}, ["pending", "pending"]),
        ({"quorum": 2}, ["pending", "pending"]),
        ({"allow_remember": False}, ["allow", "pending"]),
        ({"allow_edit": False}, ["deny", "allow"]),
    ],
)
async def test_a_replay_holds_the_answers_to_the_other_terms(terms, outcomes):
    edit = PAY | {"amount": 200}
    async with Host(":memory:", plugins=[rules(LARGE)]) as host:
        await vote(host, await pay(host), "ada", params=edit, remember=Remember(), **MANAGER)
        await pay(host)
        await pay(host, edit, call_id="c2")
        async with host.decisions.replay([rules(LARGE | terms)]) as results:
            assert [each.outcome async for each in results][1:] == outcomes
