"""Calls to a model through the gate, in each agent framework."""

import asyncio
import sys

import anyio
import httpx
import pytest

from plugward.adapters import Caller, ModelCalls
from plugward.host import Host, SyncHost
from plugward.sdk import Rewrite, UsageError
from tests.adapters.chats import FRAMEWORKS, Ended, Overloaded, Script, chat
from tests.adapters.drivers import group, imports_of, only
from tests.support import KEY, budget, gather, trusted
from tests.support.processes import spawn

pytestmark = pytest.mark.anyio

ANN = Caller(KEY, "ann", attrs={"tenant": "acme"})
SMALL = ModelCalls(max_output_tokens=100)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Unreachable(Exception):
    def __init__(self):
        self.__cause__ = httpx.ConnectError("refused")


def tokens(most, models="*"):
    return budget(tokens=most, models=models, per="attrs.tenant")


async def used(host):
    return sum([usage.used async for usage in host.facade("budget").shared()])


async def look() -> str:
    """Look something up."""
    return "word " * 300


@only(FRAMEWORKS)
@both_ways
async def test_a_call_reserves_its_most_and_settles_to_its_usage(name, stream):
    async def meanwhile():
        reserved.append(await used(host))

    reserved, script = [], Script([("look",), "found it"], meanwhile=meanwhile)
    async with Host(":memory:", plugins=[tokens(5000)]) as host:
        talk = chat(name, host, script, [look], caller=ANN, models=SMALL)
        assert await talk.say("find it", stream) == "found it"
        assert await used(host) == 30
        first, second = [record async for record in host.decisions.stream(kind="model")]
    assert [asked.max_tokens for asked in script.asked] == [100, 100]
    assert (first.tool, first.report.status, first.attrs) == ("small", "ok", ANN.attrs)
    assert reserved == [
        first.params["input_tokens"] + 100,
        15 + second.params["input_tokens"] + 100,
    ]
    assert 500 < second.params["input_tokens"] - first.params["input_tokens"] < 700


@only(FRAMEWORKS)
@both_ways
async def test_a_spent_budget_ends_the_run_with_the_reason(name, stream):
    script = Script([("look",), "found it"])
    async with Host(":memory:", plugins=[tokens(500)]) as host:
        with pytest.raises(Ended, match=r"budget spent: .* 15 used and 485 left"):
            await chat(name, host, script, [look], caller=ANN, models=SMALL).say("find it", stream)
        assert (len(script.asked), await used(host)) == (1, 15)


@only(FRAMEWORKS)
async def test_without_the_option_a_model_is_left_alone(name):
    async with Host(":memory:", plugins=[tokens(1)]) as host:
        assert await chat(name, host, script := Script(), caller=ANN).say("hi") == "fine"
        assert (script.asked[0].max_tokens, await host.decisions.list()) == (None, [])


@only(FRAMEWORKS)
async def test_a_call_without_a_session_or_a_price_is_not_made(name):
    plugins, script = [budget(usd=5, models="*")], Script(name="nameless-9")
    async with Host(":memory:", plugins=plugins) as host:
        with pytest.raises(Ended, match="names no session"):
            await chat(name, host, script, caller=lambda _: None, models=True).say("hi")
        with pytest.raises(Ended, match="nameless-9"):
            await chat(name, host, script, caller=ANN, models=True).say("hi")
    assert script.asked == []


@only(FRAMEWORKS)
async def test_the_requests_own_limit_is_reserved_and_a_hook_can_lower_it(name):
    @trusted("terse")
    def terse(api):
        @api.before_tool_call("lower", models="*")
        def lower(call, ctx):
            most = call.params["max_output_tokens"]
            return Rewrite(call.params | {"max_output_tokens": most // 2})

    async with Host(":memory:", plugins=[terse]) as host:
        await chat(name, host, script := Script(own_limit=9000), caller=ANN, models=SMALL).say("hi")
    assert script.asked[0].max_tokens == 4500


@only(FRAMEWORKS)
@both_ways
@pytest.mark.parametrize(
    ("error", "free"), [(Overloaded, True), (Unreachable, True), (TimeoutError, False)]
)
async def test_a_failure_is_free_only_if_the_provider_refused(name, stream, error, free):
    async with Host(":memory:", plugins=[tokens(5000)]) as host:
        with pytest.raises(error):
            await chat(name, host, Script([error()]), caller=ANN, models=SMALL).say("hi", stream)
        [record] = await host.decisions.list()
        assert record.report.status == "error"
        assert await used(host) == (0 if free else record.params["input_tokens"] + 100)


@only(FRAMEWORKS)
async def test_a_call_without_a_usage_keeps_its_reservation(name):
    async with Host(":memory:", plugins=[tokens(5000)]) as host:
        await chat(name, host, Script(usage=(0, 0)), caller=ANN, models=SMALL).say("hi")
        assert await used(host) > 100


@only(FRAMEWORKS)
async def test_a_cancelled_call_frees_its_slot(name):
    async def hang():
        started.set()
        await anyio.sleep_forever()

    started = anyio.Event()
    async with Host(":memory:", plugins=[budget(concurrent=1, models="*")]) as host:
        talk = chat(name, host, Script(meanwhile=hang), caller=ANN, models=True)
        run = asyncio.create_task(talk.say("hi"))
        await started.wait()
        run.cancel()
        await asyncio.wait([run])
        [record] = await host.decisions.list()
        assert record.report.status == "cancelled"
        assert await chat(name, host, Script(), caller=ANN, models=True).say("hi") == "fine"


@only(["pydantic_ai", "langchain", "adk"])
@both_ways
@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
async def test_a_fallback_is_checked_under_its_own_name(name, stream):
    scripts = [Script([Overloaded(), Overloaded()]), Script(name="large", usage=(100, 100))]
    async with Host(":memory:", plugins=[tokens(300, models="large")]) as host:
        talk = chat(name, host, scripts, caller=ANN, models=SMALL)
        assert await talk.say("hi", stream) == "fine"
        with pytest.raises(Ended, match="budget spent"):
            await talk.say("hi", stream)
        assert [record.tool async for record in host.decisions.stream()] == ["small", "large"] * 2


async def ten_at_once(name, store):
    """Each call that is allowed stays in flight until the parent says that all have been judged."""
    judged, release, in_flight = anyio.Semaphore(0), anyio.Event(), []

    async def meanwhile():
        in_flight.append(1)
        judged.release()
        await release.wait()

    async def one(talk):
        try:
            await talk.say("hi")
        except Ended:
            judged.release()

    async def watch():
        for _ in range(10):
            await judged.acquire()
        print(len(in_flight))
        await anyio.to_thread.run_sync(sys.stdin.readline)
        release.set()

    script = Script(usage=(10, 1000), meanwhile=meanwhile)
    options = {"models": ModelCalls(max_output_tokens=1000)}
    async with Host(store, plugins=[tokens(7999)]) as host:
        callers = [Caller(f"chat-{n}", attrs=ANN.attrs) for n in range(10)]
        talks = [chat(name, host, script, caller=caller, **options) for caller in callers]
        print("ready")
        await anyio.to_thread.run_sync(sys.stdin.readline)
        await gather(watch, *(lambda talk=talk: one(talk) for talk in talks))


@only(FRAMEWORKS)
async def test_twenty_calls_in_two_processes_never_exceed_the_cap(name, durable_store):
    chat(name, Host(":memory:"), Script())  # skips, if the framework is missing

    def hear_and_go_on():
        lines = [worker.stdout.readline() for worker in (one, two)]
        for worker in (one, two):
            print("go", file=worker.stdin, flush=True)
        return lines

    framework = [f"tests.adapters.chats.{name}", *imports_of(name)]
    with (
        spawn(ten_at_once, name, durable_store, framework=framework) as one,
        spawn(ten_at_once, name, durable_store, framework=framework) as two,
    ):
        assert hear_and_go_on() == ["ready\n"] * 2
        assert sum(map(int, hear_and_go_on())) == 7
        assert [one.wait(), two.wait()] == [0, 0]
    async with Host(durable_store, plugins=[tokens(7999)]) as host:
        assert await used(host) == 7 * 1010


@group("langchain")
def test_invoke_checks_the_model_and_records_the_turns():
    with SyncHost(":memory:", plugins=[budget(tokens=130, models="*")]) as host:
        talk = chat("langchain", host, Script(), caller=KEY, models=SMALL, transcript=True)
        config = {"configurable": {"thread_id": "t"}}
        answers = [talk.agent.invoke({"messages": "hi"}, config)["messages"][-1] for _ in range(2)]
        assert [message.text for message in host.sessions.messages(KEY)] == ["hi", "fine", "hi"]
    assert answers[0].text == "fine"
    assert "budget spent" in answers[1].text


@group("langchain")
async def test_langchain_cannot_repeat_a_call_behind_the_gate_or_loop_on_a_denial():
    chat("langchain", Host(":memory:"), script := Script())
    from langchain.agents.middleware import ModelRetryMiddleware
    from langchain.agents.structured_output import ToolStrategy

    from tests.adapters.chats.langchain import PlugwardMiddleware, create_agent, model_of

    async def last_words(*later, model=None, **options):
        middleware = [PlugwardMiddleware(host, caller=ANN, models=True), *later]
        agent = create_agent(model or model_of(script), middleware=middleware, **options)
        return (await agent.ainvoke({"messages": "hi"}))["messages"][-1].text

    async with Host(":memory:", plugins=[tokens(100)]) as host:
        assert "list PlugwardMiddleware last" in await last_words(ModelRetryMiddleware())
        schema = {"title": "Answer", "type": "object", "properties": {}}
        assert "budget spent" in await last_words(response_format=ToolStrategy(schema))
        assert len(await host.decisions.list()) == 1
        hidden = model_of(script).with_fallbacks([model_of(script)])
        assert "does not say which model" in await last_words(model=hidden)
        assert await last_words(model=model_of(script).bind(max_tokens=7)) == "fine"
    assert [asked.max_tokens for asked in script.asked] == [7]


@group("adk")
async def test_adk_is_checked_after_its_callbacks_and_refuses_live_mode():
    def pad(callback_context, llm_request):
        llm_request.config.max_output_tokens = 90_000

    async with Host(":memory:", plugins=[tokens(5000)]) as host:
        talk = chat("adk", host, Script(), caller=ANN, models=True)
        talk.agent.before_model_callback = pad
        with pytest.raises(Ended, match="can never fit"):
            await talk.say("hi")
        from google.adk.agents import LiveRequestQueue

        where = {"user_id": "ann", "session_id": "s", "live_request_queue": LiveRequestQueue()}
        with pytest.raises(UsageError, match="realtime"):
            [event async for event in talk.runner.run_live(**where)]


@group("openai_agents")
async def test_an_agent_that_is_handed_over_to_is_checked_too():
    async with Host(":memory:", plugins=[tokens(5000)]) as host:
        script = Script([("transfer_to_expert",), "done"])
        talk = chat("openai_agents", host, script, caller=ANN, models=SMALL, transcript=True)
        from agents import Agent

        talk.agent.handoffs.append(Agent("expert"))
        assert (await talk.say("hi"), await used(host)) == ("done", 30)
        assert [message.text for message in await host.sessions.messages(KEY)] == ["hi", "done"]


@pytest.mark.parametrize(
    "bad", [{"max_output_tokens": 0}, {"media_tokens": 1.5}, {"count_tokens": 3}]
)
def test_bad_options_are_named(bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        ModelCalls(**bad)


@only(FRAMEWORKS)
async def test_a_limit_and_a_number_of_answers_count_wherever_they_are_set(name):
    extra = {"max_completion_tokens": 3000, "n": 2}
    async with Host(":memory:", plugins=[tokens(5000)]) as host:
        talk = chat(name, host, script := Script(), caller=ANN, models=SMALL)
        if name == "pydantic_ai":
            talk.agent.model_settings = {"extra_body": extra}
        elif name == "openai_agents":
            talk.agent.model_settings.extra_args = extra
        elif name == "adk":
            config = talk.agent.generate_content_config
            config.max_output_tokens, config.candidate_count = extra.values()
        else:
            from tests.adapters.chats.langchain import PlugwardMiddleware, create_agent, model_of

            guard, saver = (
                PlugwardMiddleware(host, caller=ANN, models=SMALL),
                talk.agent.checkpointer,
            )
            model = model_of(script).bind(extra_body=extra)
            talk.agent = create_agent(model, middleware=[guard], checkpointer=saver)
        with pytest.raises(Ended, match=r"this call needs 6,?\d\d\d"):
            await talk.say("hi")


@group("adk")
@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
async def test_adks_compaction_is_checked():
    async with Host(":memory:", plugins=[tokens(5000)]) as host:
        talk = chat("adk", host, script := Script(), caller=ANN, models=SMALL, transcript=True)
        from google.adk.apps.app import EventsCompactionConfig

        config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
        talk.runner.app.events_compaction_config = config
        await talk.say("hi")
        assert (len(script.asked), await used(host)) == (2, 30)
        assert [message.text for message in await host.sessions.messages(KEY)] == ["hi", "fine"]
