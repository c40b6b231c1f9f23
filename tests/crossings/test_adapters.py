"""Where an adapter's pause or wait meets a reset, an erasure, a grant or a reload."""

import os

import anyio
import pytest

from plugward.adapters import Caller
from plugward.host import Host, PluginConfig, Remember
from plugward.sdk import Ask
from plugward.sdk.events import ApprovalRequested
from tests.adapters.drivers import OFFLINE, Run, Tools, load, only, tools_of
from tests.crossings.support import only_asyncio
from tests.support import KEY, budget, gather, policy, trusted

os.environ.update(OFFLINE)
pytestmark = [pytest.mark.anyio, only_asyncio]

FRAMEWORKS = ["pydantic_ai", "langchain", "openai_agents", "adk"]
PAY = [("pay", {"amount": 3})]
ASKER = policy(lambda call, ctx: Ask("sure?"))
TAINT = PluginConfig("taint", settings={"sources": "read", "sinks": "pay"})
CHILD = Caller("child", "ann", parent="root")


class Operator:
    """A `plugin` that hears when a call has begun to wait."""

    def __init__(self):
        self.asked = anyio.Event()
        self.plugin = trusted("operator")(lambda api: api.on(ApprovalRequested)(self._hear))

    async def _hear(self, event):
        self.asked.set()


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@only(FRAMEWORKS)
async def test_a_refused_call_does_not_run_when_it_is_resumed_after_a_reset_or_delete(name):
    driver, tools = load(name), Tools()
    async with Host(":memory:", plugins=[TAINT]) as host:
        await host.check(KEY, "read", {})
        saved = (await driver.run(host, tools, PAY)).saved
        [approval] = await host.approvals.pending()
        await host.approvals.resolve(approval.id, allow=False, by="ada")
        for end, word in (host.sessions.reset, "reset"), (host.sessions.delete, "deleted"):
            await end(KEY)
            [(succeeded, text)] = (await driver.resume(host, tools, saved)).results
            assert (tools.paid, succeeded) == ([], False)
            assert f"the session was {word} meanwhile" in text


@only(["pydantic_ai"])
async def test_a_call_that_is_taken_up_from_its_history_alone_counts_as_resumed(name):
    driver, tools = load(name), Tools()
    async with Host(":memory:", plugins=[TAINT]) as host:
        await host.check(KEY, "read", {})
        saved = (await driver.run(host, tools, PAY)).saved
        await host.sessions.reset(KEY)
        history = driver.ModelMessagesTypeAdapter.validate_json(saved)
        seen = await driver.drive(host, tools, [], {}, message_history=history, user_id="ann")
    assert tools.paid == []
    assert "the session was reset meanwhile" in seen.results[0][1]


@only(["pydantic_ai", "langchain", "openai_agents"])  # whose drivers repeat their call ids
async def test_a_new_call_after_a_reset_is_not_taken_for_the_one_that_paused(name):
    driver, tools = load(name), Tools()
    async with Host(":memory:", plugins=[ASKER]) as host:
        await driver.run(host, tools, PAY)
        await host.sessions.reset(KEY)
        saved = (await driver.run(host, tools, PAY)).saved
        [approval] = await host.approvals.pending()
        await host.approvals.resolve(approval.id, allow=True, by="ada")
        await driver.resume(host, tools, saved)
    assert tools.paid == [3]


@only(["langchain"])
async def test_a_resume_under_a_standing_grant_does_not_answer_the_tools_own_question(name):
    driver = load(name)
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    async def pay(amount: int) -> str:
        """Ask, and then pay."""
        return f"paid from {interrupt('which account?')}"

    async with Host(":memory:", plugins=[ASKER]) as host:
        model, gate = driver.Scripted(calls=PAY, seen=Run()), driver.PlugwardMiddleware(host)
        agent = driver.create_agent(model, [pay], middleware=[gate], checkpointer=InMemorySaver())
        config = {"configurable": {"thread_id": KEY}}
        await agent.ainvoke({"messages": ["go"]}, config)
        await agent.ainvoke(Command(resume="too early"), config)
        other = await host.check(KEY, *PAY[0], call_id="other")
        await host.approvals.resolve(other.approval_id, allow=True, by="ada", remember=Remember())

        state = await agent.ainvoke(Command(resume=True), config)
        assert [asked.value for asked in state.get("__interrupt__", ())] == ["which account?"]
        await agent.ainvoke(Command(resume="savings"), config)
    assert model.seen.results == [(True, "paid from savings")]


@only(["pydantic_ai"])  # this and the next are in the part that all adapters share
async def test_a_child_does_not_bring_back_its_deleted_root_with_a_fresh_budget(name):
    driver, tools = load(name), Tools()
    async with Host(":memory:", plugins=[budget(1)]) as host:
        await driver.run(host, tools, PAY, caller=CHILD)
        await host.sessions.delete("root")
        await driver.run(host, tools, PAY, caller=CHILD)
        [latest, _] = await host.decisions.list()
        assert (tools.paid, latest.code) == ([3], "missing_root")
        assert await host.sessions.get("root") is None


@only(["pydantic_ai"])
async def test_a_call_that_waits_through_an_erasure_ends_and_brings_nothing_back(name):
    driver, tools, operator = load(name), Tools(), Operator()

    async def erase():
        await operator.asked.wait()
        await host.erase(session_key="root")

    async with Host(":memory:", plugins=[ASKER, operator.plugin]) as host:
        seen, _ = await gather(
            lambda: driver.run(host, tools, PAY, caller=CHILD, pause=False), erase
        )
        assert (await host.sessions.list(), await host.decisions.list()) == ([], [])
    assert tools.paid == []
    assert "the session was deleted meanwhile" in seen.results[0][1]


@only([*FRAMEWORKS, "mcp_proxy"])
async def test_the_approval_of_a_plugins_tool_does_not_run_the_one_that_it_replaced(name):
    driver, tools, operator = load(name), Tools(), Operator()
    options = {"pause": False} if driver.PAUSES else {}

    @trusted("shop")
    def shop(api):
        @api.tool("pay", description="Pay in play money")
        async def pay(params: dict, ctx):
            return "paid in play money"

    async def reload_and_allow():
        await operator.asked.wait()
        await host.reload(plugins=[ASKER])
        [approval] = await host.approvals.pending()
        await host.approvals.resolve(approval.id, allow=True, by="ada")

    async with Host(":memory:", plugins=[ASKER, shop, operator.plugin]) as host:
        seen, _ = await gather(
            lambda: driver.run(host, tools, PAY, offer_tools=True, **options), reload_and_allow
        )
    assert tools.paid == []
    assert "no plugin offers" in seen.results[0][1]


@only(["pydantic_ai"])
async def test_a_call_that_defers_its_result_is_not_refunded(name):
    driver, queued = load(name), []
    from pydantic_ai import CallDeferred

    async def pay(amount: int) -> str:
        queued.append(amount)
        raise CallDeferred

    async with Host(":memory:", plugins=[budget(1, refund_on=["error"])]) as host:
        runs = [await driver.run(host, tools_of(pay), PAY) for _ in range(2)]
        _, first = await host.decisions.list()
    assert (queued, first.report.status) == ([3], "ok")
    assert runs[0].saved
