"""What each framework's own shapes become in a report, and in what the model is told."""

from contextlib import suppress

import pytest

from plugward.adapters import Caller
from plugward.host import Host, PluginConfig
from plugward.sdk import Ask
from plugward.sdk.events import ApprovalRequested
from tests.adapters.chats import Overloaded, Script, chat
from tests.adapters.drivers import Run, Tools, load, only, tools_of
from tests.crossings.support import only_asyncio
from tests.support import KEY, budget, policy, trusted

pytestmark = [pytest.mark.anyio, only_asyncio]

PAY = [("pay", {"amount": 3})]


def editing():
    """A host whose approver makes every amount 1."""

    @trusted("approver")
    def approver(api):
        @api.on(ApprovalRequested)
        async def edit(event):
            params = {"amount": 1}
            await host.approvals.resolve(event.approval_id, allow=True, by="ada", params=params)

    host = Host(":memory:", plugins=[policy(lambda call, ctx: Ask("sure?")), approver])
    return host


@only(["langchain"])
async def test_an_error_that_a_langchain_tool_handles_itself_is_a_failure(name):
    driver = load(name)
    from langchain_core.tools import StructuredTool, ToolException

    async def pay(amount: int) -> str:
        """Fail."""
        raise ToolException("declined")

    tool = StructuredTool.from_function(coroutine=pay, handle_tool_error=True)
    async with Host(":memory:") as host:
        model, gate = (
            driver.Scripted(calls=PAY, seen=Run()),
            driver.PlugwardMiddleware(host, caller=KEY),
        )
        await driver.create_agent(model, [tool], middleware=[gate]).ainvoke({"messages": ["go"]})
        [record] = await host.decisions.list()
    assert (record.report.status, record.report.error) == ("error", "declined")


@only(["langchain"])
async def test_an_answer_that_misses_its_schema_is_settled_to_its_usage_with_the_cache(name):
    driver = load(name)
    from langchain.agents.structured_output import ProviderStrategy, StructuredOutputError
    from pydantic import create_model

    counts = {"input_tokens": 10, "output_tokens": 5}
    cached = {"total_tokens": 15, "input_token_details": {"cache_read": 4, "cache_creation": 2}}

    class Model(driver.Scripted):
        def _generate(self, *_, **__):
            message = driver.AIMessage("no JSON", usage_metadata=counts | cached)
            return driver.ChatResult(generations=[driver.ChatGeneration(message=message)])

    async with Host(":memory:") as host:
        agent = driver.create_agent(
            Model(calls=[], seen=Run()),
            middleware=[driver.PlugwardMiddleware(host, caller=KEY, models=True)],
            response_format=ProviderStrategy(create_model("Receipt", amount=int)),
        )
        with pytest.raises(StructuredOutputError):
            await agent.ainvoke({"messages": ["go"]})
        [record] = await host.decisions.list()
    assert record.report.usage == counts | {"cache_read_tokens": 4, "cache_write_tokens": 2}


@only(["pydantic_ai"])
async def test_a_pydantic_ai_tools_own_failure_tells_of_the_edit(name):
    driver = load(name)
    from pydantic_ai import ToolFailed

    async def pay(amount: int) -> str:
        raise ToolFailed(f"{amount} is too little")

    async with editing() as host:
        [(_, text)] = (await driver.run(host, tools_of(pay), PAY, pause=False)).results
    assert "ada edited this call" in text
    assert "1 is too little" in text


@only(["pydantic_ai"])
@pytest.mark.parametrize("fails", [False, True], ids=["left", "broken"])
async def test_a_pydantic_ai_stream_that_ends_midway_keeps_its_reservation(name, fails):
    driver = load(name)

    async def parts(messages, info):
        yield "one"
        if fails:
            raise Overloaded  # which is free before the answer has begun
        yield "two"

    async with Host(":memory:", plugins=[budget(tokens=9000, models="*")]) as host:
        gate = driver.PlugwardCapability(host, caller=KEY, models=True)
        agent = driver.Agent(driver.FunctionModel(stream_function=parts), capabilities=[gate])
        with suppress(Overloaded):
            async with agent.run_stream("go") as run:
                await (run.get_output() if fails else run.cancel())
        [usage] = await host.facade("budget").status(KEY)
    assert usage.used > 4096


@only(["pydantic_ai"])  # it is in the part that all adapters share
async def test_the_injection_of_a_plugin_that_became_a_shadow_is_not_delivered(name):
    @trusted("notes")
    def notes(api):
        api.expose(api)

    async with Host(":memory:", plugins=[notes]) as host:
        await host.sessions.upsert(KEY)
        await host.facade("notes").inject(KEY, "a note")
        await host.reload(plugins=[PluginConfig(notes.plugin, mode="shadow")])
        await chat(name, host, script := Script(), caller=KEY, transcript=True).say("hi")
    assert script.asked[0].said == ["hi"]


@only(["openai_agents"])
async def test_the_notice_of_an_edit_gets_past_an_output_schema(name):
    sdk = load(name)
    from pydantic import BaseModel

    class Receipt(BaseModel):
        amount: int

    async def pay(amount: int) -> Receipt:
        return Receipt(amount=amount)

    seen, tool = Run(), sdk.function_tool(pay, output_type=Receipt)
    async with editing() as host:
        agent = sdk.Agent("clerk", model=sdk.scripted(PAY, seen), tools=[tool])
        await sdk.Runner.run(sdk.guard(agent, host, caller=KEY, pause=False), "go")
    assert "ada edited this call" in seen.results[0][1]


@only(["adk"])
@pytest.mark.filterwarnings("ignore:The `plugins` argument is deprecated")  # ADK's own use of it
async def test_an_adk_sub_agent_has_its_callers_attrs(name):
    driver = load(name)
    from google.adk.tools.agent_tool import AgentTool

    def agent(name, calls, tools):
        model = driver.Scripted(calls=calls, seen=Run())
        return driver.LlmAgent(name=name, model=model, tools=tools)

    clerk = agent("clerk", PAY, Tools().functions)
    desk = agent("desk", [("clerk", {"request": "go"})], [AgentTool(clerk)])
    async with Host(":memory:") as host:
        gate = driver.PlugwardPlugin(host, caller=Caller(KEY, attrs={"tenant": "acme"}))
        await driver.converse(desk, [gate], Run())
        [paid] = await host.decisions.list(tool="pay")
    assert paid.attrs == {"tenant": "acme"}


@only(["adk"])
async def test_two_adk_users_whose_ids_look_alike_have_two_sessions(name):
    driver, tools = load(name), Tools()
    async with Host(":memory:", plugins=[budget(1)]) as host:
        model = driver.Scripted(calls=PAY, seen=Run())
        agent = driver.LlmAgent(name="clerk", model=model, tools=tools.functions)
        app = driver.App(name="shop", root_agent=agent, plugins=[driver.PlugwardPlugin(host)])
        sessions = driver.InMemorySessionService()
        runner = driver.Runner(app=app, session_service=sessions, auto_create_session=True)
        message = driver.Content(role="user", parts=[driver.Part(text="go")])
        for user in "a:b", "a%3Ab":
            async for _ in runner.run_async(user_id=user, session_id="s", new_message=message):
                pass
    assert tools.paid == [3, 3]


@only(["adk"])
async def test_an_adk_tool_that_a_callback_runs_again_is_checked_again(name):
    driver, tools = load(name), Tools()

    async def twice(tool, args, tool_context):
        await tool.run_async(args=args, tool_context=tool_context)  # and ADK then runs it too

    async with Host(":memory:", plugins=[budget(1)]) as host:
        model = driver.Scripted(calls=PAY, seen=Run())
        agent = driver.LlmAgent(
            name="clerk", model=model, tools=tools.functions, before_tool_callback=twice
        )
        await driver.converse(agent, [driver.PlugwardPlugin(host)], Run())
    assert tools.paid == [3]


@only(["adk"])
async def test_the_thoughts_of_an_adk_model_are_paid_for(name):
    driver = load(name)
    counts = {"prompt": 10, "candidates": 5, "thoughts": 20, "total": 35}

    class Model(driver.BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            yield driver.LlmResponse(
                content=driver.Content(role="model", parts=[driver.Part(text="done")]),
                usage_metadata={f"{kind}_token_count": n for kind, n in counts.items()},
            )

    async with Host(":memory:") as host:
        agent = driver.LlmAgent(name="clerk", model=Model(model="small"))
        await driver.converse(agent, [driver.PlugwardPlugin(host, models=True)], Run())
        [record] = await host.decisions.list()
    assert record.report.usage["output_tokens"] == 25
