"""Adapters with a `SyncHost`: on any event loop, and through the synchronous entry points."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from plugward.host import SyncHost
from plugward.sdk import Ask, Replace
from tests.adapters.drivers import SECRET, Run, Tools, group, load, only, tools_of
from tests.support import KEY, after, budget, policy

FRAMEWORKS = ["pydantic_ai", "langchain", "openai_agents", "adk"]
CONFIG = {"configurable": {"thread_id": KEY}}
START = {"messages": [("user", "go")]}
MASK = after(lambda call, outcome, ctx: Replace("****") if call.tool == "read" else None)


def statuses(host):
    return sorted(r.report.status for r in host.decisions.stream() if r.report)


@pytest.fixture
def plain():
    def pay(amount: int) -> str:
        tools.paid.append(amount)
        return "paid"

    def read() -> str:
        return SECRET

    tools = tools_of(pay, read)
    tools.paid = []
    return tools


@only(FRAMEWORKS)
def test_the_synchronous_entry_point_is_guarded(name, plain):
    calls = [("pay", {"amount": "3"})] * 3 + [("read", {})]
    with SyncHost(":memory:", plugins=[budget(2, tools="pay"), MASK]) as host:
        with ThreadPoolExecutor() as pool:  # `run_sync` leaves its thread with an event loop
            seen = pool.submit(load(name).run_sync, host, plain, calls).result()
        assert statuses(host) == ["ok"] * 3
    texts = " ".join(text for _, text in seen.results)
    assert plain.paid == [3, 3]
    assert ("budget spent" in texts, "****" in texts, SECRET in texts) == (True, True, False)


@only([*FRAMEWORKS, "fastmcp"])
def test_one_host_serves_a_new_event_loop_for_each_request(name):
    tools, driver = Tools(), load(name)
    with SyncHost(":memory:", plugins=[budget(2)]) as host:
        for _ in range(3):
            asyncio.run(driver.run(host, tools, [("pay", {"amount": 3})]))
        assert (tools.paid, statuses(host)) == ([3, 3], ["ok", "ok"])


@only(FRAMEWORKS)
def test_a_cancelled_tool_is_reported(name):
    async def main():
        async def hang() -> str:
            started.set()
            return await asyncio.Future()

        started = asyncio.Event()
        run = asyncio.create_task(load(name).run(host, tools_of(hang), [("hang", {})]))
        await started.wait()
        run.cancel()
        await asyncio.wait([run])

    heard, seen = threading.Event(), []
    hook = after(lambda call, outcome, ctx: seen.append(outcome.status) or heard.set())
    with SyncHost(":memory:", plugins=[hook]) as host:
        asyncio.run(main())
        assert heard.wait(20)
    assert seen == ["cancelled"]


@group("langchain")
def test_invoke_pauses_and_resumes_even_inside_a_running_loop(plain):
    driver = load("langchain")
    from langgraph.checkpoint.memory import InMemorySaver

    async def caller(request):
        await asyncio.sleep(0)
        return KEY

    async def as_in_a_notebook():
        [interrupt] = agent.invoke(START, CONFIG)["__interrupt__"]
        host.approvals.resolve(interrupt.value["plugward"]["approval_id"], allow=True, by="ada")
        assert plain.paid == []
        list(agent.stream(driver.Command(resume=True), CONFIG))

    with SyncHost(":memory:", plugins=[policy(lambda call, ctx: Ask("sure?"))]) as host:
        agent = driver.create_agent(
            driver.Scripted(calls=[("pay", {"amount": 3})], seen=Run()),
            plain.functions,
            middleware=[driver.PlugwardMiddleware(host, caller=caller)],
            checkpointer=InMemorySaver(),
        )
        asyncio.run(as_in_a_notebook())
    assert plain.paid == [3]


@group("langchain")
def test_a_later_middleware_cannot_repeat_a_synchronous_call(plain):
    driver = load("langchain")
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    def twice(request, handler):
        handler(request)
        return handler(request)

    with SyncHost(":memory:") as host:
        model = driver.Scripted(calls=[("pay", {"amount": 3})], seen=Run())
        middleware = [driver.PlugwardMiddleware(host), twice]
        driver.create_agent(model, plain.functions, middleware=middleware).invoke(START, CONFIG)
    assert plain.paid == [3]
