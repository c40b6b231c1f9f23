"""What every adapter promises, shown on each real framework."""

import json
from contextlib import suppress

import anyio
import pytest
from msgspec import Struct

from plugward.adapters import Caller
from plugward.host import Host
from plugward.sdk import Ask, Deny, Replace, Rewrite
from tests.adapters.drivers import PACKAGES, SECRET, Tools, group, load, only
from tests.adapters.workers import race
from tests.support import KEY, after, budget, gather, policy, trusted

pytestmark = pytest.mark.anyio

PAY = ("pay", {"amount": 3})
ASKER = policy(lambda call, ctx: Ask("a payment"))
PAUSING = ["pydantic_ai", "langchain", "openai_agents", "adk"]
OFFERING = [name for name in PACKAGES if name != "claude_code"]


every = only(PACKAGES)


@pytest.fixture
def driver(name):
    return load(name)


@pytest.fixture
def tools():
    return Tools()


def waiting(driver, seconds):
    return {"wait": seconds, "pause": False} if driver.PAUSES else {"wait": seconds}


async def outcomes(host):
    return sorted(record.outcome for record in await host.decisions.list(limit=1000))


async def first_pending(host):
    with anyio.fail_after(60):
        while not (pending := await host.approvals.pending()):  # noqa: ASYNC110
            await anyio.sleep(0.005)
    return pending[0]


@every
async def test_a_budget_of_5_gives_5_runs_from_50_calls_in_each_of_two_processes(
    name, driver, sqlite_location
):
    runs = race(sqlite_location, [(name, "run", [("pay", {"amount": n}) for n in range(50)])] * 2)

    assert sum(len(run["paid"]) for run in runs) == 5
    results = [result for run in runs for result in run["results"]]
    assert len(results) == 100
    assert sum(ok for ok, _ in results) == 5
    assert sum("budget spent" in text for ok, text in results if not ok) == 95


@every
async def test_an_approval_outlives_its_process_and_two_workers_use_it_once(
    name, driver, sqlite_location
):
    [first] = race(sqlite_location, [(name, "run", [PAY])], ask=True)
    assert first["paid"] == []
    assert (first["saved"] is not None) == driver.PAUSES
    async with Host(sqlite_location) as operator:
        [approval] = await operator.approvals.pending()
        await operator.approvals.resolve(approval.id, allow=True, by="olga")

    again = (name, "resume", first["saved"]) if driver.PAUSES else (name, "run", [PAY])
    runs = race(sqlite_location, [again] * 2, ask=True)

    assert sorted(run["paid"] for run in runs) == [[], [3]]
    assert sorted(run["results"][0][0] for run in runs) == [False, True]
    async with Host(sqlite_location, plugins=[budget(5)]) as host:
        left = [(await host.check(KEY, "read", {})).allowed for _ in range(5)]
    assert left == [True] * 4 + [False]


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(pair, marks=group(pair[0]), id="+".join(pair))
        for pair in [("pydantic_ai", "langchain"), ("adk", "claude_code")]
    ],
)
async def test_two_frameworks_share_one_budget(names, sqlite_location):
    one, other = names
    [first] = race(sqlite_location, [(one, "run", [PAY] * 3)])
    [second] = race(sqlite_location, [(other, "run", [PAY] * 3)])
    assert (len(first["paid"]), len(second["paid"])) == (3, 2)


async def raises(call, ctx):
    if call.params["amount"] == 2:
        raise ValueError("no")


async def hangs(call, ctx):
    if call.params["amount"] == 2:
        await anyio.sleep_forever()


@every
@pytest.mark.parametrize("fault", [raises, hangs])
async def test_a_faulty_policy_denies_that_call_and_the_run_finishes(driver, tools, fault):
    async with Host(":memory:", plugins=[policy(fault, timeout=0.3)]) as host:
        run = await driver.run(host, tools, [PAY])
        assert run.results[0][0]
        run = await driver.run(host, tools, [("pay", {"amount": 2})])
    [(ok, text)] = run.results
    assert not ok
    assert "guard/check" in text
    assert tools.paid == [3]


@every
async def test_a_denial_is_a_failed_result_beside_calls_that_go_on(driver, tools):
    rule = policy(lambda call, ctx: Deny("too much") if call.params["amount"] > 3 else None)
    async with Host(":memory:", plugins=[rule]) as host:
        run = await driver.run(host, tools, [("pay", {"amount": 9}), PAY])
        records = await host.decisions.list()
    (denied, why), (allowed, text) = run.results
    assert (denied, allowed) == (False, True)
    assert "too much" in why
    assert "paid 3" in text
    assert {(record.session_key, record.principal) for record in records} == {(KEY, "ann")}


@every
async def test_the_tool_gets_the_rewritten_params(driver, tools):
    cap = trusted("cap")(
        lambda api: api.before_tool_call("cap")(lambda call, ctx: Rewrite({"amount": 1}))
    )
    async with Host(":memory:", plugins=[cap]) as host:
        await driver.run(host, tools, [PAY])
    assert tools.paid == [1]


@every
async def test_a_replaced_result_is_all_that_the_model_sees(driver, tools):
    seen = []

    def redact(call, outcome, ctx):
        seen.append(outcome.result)
        return Replace("[redacted]")

    async with Host(":memory:", plugins=[after(redact)]) as host:
        [(ok, text)] = (await driver.run(host, tools, [("read", {})])).results
        [record] = await host.decisions.list()
    assert seen == [SECRET]
    assert ok
    assert "[redacted]" in text
    assert SECRET not in text
    assert record.report.status == "ok"


@every
async def test_a_withheld_result_is_a_failed_one(driver, tools):
    async with Host(":memory:", plugins=[after(lambda call, outcome, ctx: 1 / 0)]) as host:
        [(ok, text)] = (await driver.run(host, tools, [("read", {})])).results
    assert not ok
    assert "withheld" in text
    assert SECRET not in text


@every
async def test_a_tools_own_failure_is_reported(driver, tools):
    async with Host(":memory:") as host:
        with suppress(RuntimeError):  # some frameworks end the run, as they would without us
            await driver.run(host, tools, [("crash", {})])
        [record] = await host.decisions.list()
    assert record.report.status == "error"


@every
async def test_a_call_without_a_session_is_refused(driver, tools):
    async with Host(":memory:") as host:
        [(ok, text)] = (await driver.run(host, tools, [PAY], session=None)).results
        assert await host.sessions.list() == []
    assert (ok, tools.paid) == (False, [])
    assert "names no session" in text


@every
async def test_a_resolver_may_be_async_and_name_a_parent(driver, tools):
    async def caller(context):
        return Caller("child", "bob", parent="root")

    async with Host(":memory:", plugins=[budget(1)]) as host:
        await driver.run(host, tools, [PAY], caller=caller)
        [record] = await host.decisions.list()
        assert not await host.check("root", *PAY)
    assert (record.session_key, record.principal, record.parent) == ("child", "bob", "root")


@every
async def test_a_raising_resolver_refuses_the_call(driver, tools):
    async with Host(":memory:") as host:
        [(ok, text)] = (await driver.run(host, tools, [PAY], caller=lambda _: 1 / 0)).results
    assert (ok, tools.paid) == (False, [])
    assert "ZeroDivisionError" in text


@every
async def test_a_host_that_is_not_running_refuses_the_call(driver, tools):
    [(ok, _)] = (await driver.run(Host(":memory:"), tools, [PAY])).results
    assert (ok, tools.paid) == (False, [])


@only(PAUSING)
async def test_the_frameworks_own_approval_is_no_grant(driver, tools):
    async with Host(":memory:", plugins=[ASKER]) as host:
        run = await driver.run(host, tools, [PAY])
        run = await driver.resume(host, tools, run.saved)
        assert len(await host.approvals.pending()) == 1
    assert tools.paid == []
    assert run.saved or "resumed before" in run.results[0][1]


@only(["pydantic_ai", "langchain"])
async def test_a_run_that_was_resumed_too_early_can_be_resumed_again(driver, tools):
    async with Host(":memory:", plugins=[ASKER]) as host:
        run = await driver.run(host, tools, [PAY])
        run = await driver.resume(host, tools, run.saved)
        await host.approvals.resolve((await first_pending(host)).id, allow=True, by="olga")
        run = await driver.resume(host, tools, run.saved)
    assert (run.results[0][0], tools.paid) == (True, [3])


@only(PAUSING)
async def test_a_refusal_reaches_the_model_on_resume(driver, tools):
    async with Host(":memory:", plugins=[ASKER]) as host:
        run = await driver.run(host, tools, [PAY])
        approval = await first_pending(host)
        await host.approvals.resolve(approval.id, allow=False, by="olga", reason="not today")
        [(ok, text)] = (await driver.resume(host, tools, run.saved)).results
    assert (ok, tools.paid) == (False, [])
    assert "not today" in text


@every
@pytest.mark.parametrize("allow", [True, False])
async def test_a_waiting_call_follows_the_answer(driver, tools, allow):
    async def answer():
        await host.approvals.resolve((await first_pending(host)).id, allow=allow, by="olga")

    async with Host(":memory:", plugins=[ASKER]) as host:
        run, _ = await gather(lambda: driver.run(host, tools, [PAY], **waiting(driver, 90)), answer)
    assert run.results[0][0] == allow
    assert tools.paid == [3] * allow


@every
async def test_after_the_wait_the_model_is_told_how_and_its_retry_finds_the_grant(driver, tools):
    async with Host(":memory:", plugins=[ASKER]) as host:
        [(ok, text)] = (await driver.run(host, tools, [PAY], **waiting(driver, 0.01))).results
        approval = await first_pending(host)
        assert not ok
        assert f"plugward approvals allow {approval.id}" in text
        assert approval.call_id is None
        await host.approvals.resolve(approval.id, allow=True, by="olga")
        await driver.run(host, tools, [PAY], **waiting(driver, 0))
    assert tools.paid == [3]


class Word(Struct):
    word: str


@trusted("words")
def words(api):
    @api.tool("shout", description="Upper case")
    def shout(params: Word, ctx) -> dict:
        return {"loud": params.word.upper(), "first": params.word[0]}


@only(OFFERING)
async def test_a_plugins_tool_is_offered_guarded_and_charged_once(driver, tools):
    call = [("shout", {"word": "hey"})]
    async with Host(":memory:", plugins=[words, budget(2)]) as host:
        assert "shout" not in (await driver.run(host, tools, [PAY])).offered
        run = await driver.run(host, tools, call, offer_tools=True)
        [(again, why)] = (await driver.run(host, tools, call, offer_tools=True)).results
        assert await outcomes(host) == ["allow", "allow", "deny"]
    assert sorted(run.offered) == ["crash", "pay", "read", "shout"]
    assert run.results[0][0]
    assert "HEY" in run.results[0][1]
    assert not again
    assert "budget spent" in why


@only(OFFERING)
async def test_a_plugins_failing_tool_does_not_end_the_run(driver, tools):
    calls = [("shout", {"word": 3}), ("shout", {"word": ""})]
    async with Host(":memory:", plugins=[words]) as host:
        run = await driver.run(host, tools, calls, offer_tools=True)
        statuses = [record.report.status for record in await host.decisions.list()]
    assert [ok for ok, _ in run.results] == [False, False]
    assert "word" in run.results[0][1]
    assert "IndexError" in json.dumps(run.results[1])
    assert statuses == ["error", "error"]


@every
async def test_a_callers_attrs_reach_the_policies(driver, tools):
    paid_only = policy(lambda call, ctx: None if call.attrs["plan"] == "paid" else Deny("upgrade"))
    async with Host(":memory:", plugins=[paid_only]) as host:
        for plan in ("free", "paid"):
            await driver.run(host, tools, [PAY], caller=Caller(KEY, attrs={"plan": plan}))
        assert (await outcomes(host), tools.paid) == (["allow", "deny"], [3])
