import asyncio
import json
from contextlib import aclosing, asynccontextmanager
from typing import Any

import anyio
from google.adk.agents import LiveRequestQueue, LlmAgent, RunConfig
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.models.base_llm_connection import BaseLlmConnection
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService, Session
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from plugward.adapters import Caller
from plugward.adapters.adk import PlugwardPlugin
from tests.adapters.drivers import Run
from tests.support import KEY

PAUSES = True
THREADS = {"tool_thread_pool_config": {"max_workers": 1}}
ASKING = ("adk_request_confirmation", "adk_request_input")  # the latter in a workflow


class Scripted(BaseLlm):
    model: str = "scripted"
    calls: Any
    seen: Any

    async def generate_content_async(self, llm_request, stream=False):
        self.seen.offered = [
            each.name
            for tool in llm_request.config.tools or ()
            for each in tool.function_declarations or ()
        ]
        last = llm_request.contents[-1].parts
        if answers := [part.function_response.response for part in last if part.function_response]:
            self.seen.results = [("error" not in a, json.dumps(a, default=repr)) for a in answers]
            parts = [Part(text="done")]
        else:
            parts = [Part(function_call=FunctionCall(name=n, args=a)) for n, a in self.calls]
        yield LlmResponse(content=Content(role="model", parts=parts))


class Live(BaseLlm, BaseLlmConnection):
    """A live model that the test speaks for."""

    model: str = "live"
    said: Any
    heard: Any

    def call(self, name, args):
        parts = [Part(function_call=FunctionCall(name=name, args=args))]
        self.said.put_nowait(LlmResponse(content=Content(role="model", parts=parts)))

    async def result(self):
        """The next one that is more than ADK's notice that a stream has begun."""
        with anyio.fail_after(20):
            while "pending" in str(response := await self.heard.get()):
                pass
        return response

    async def generate_content_async(self, llm_request, stream=False):
        raise NotImplementedError

    @asynccontextmanager
    async def connect(self, llm_request):
        yield self

    async def send_content(self, content):
        for part in content.parts:
            if part.function_response:
                self.heard.put_nowait(part.function_response.response)

    async def receive(self):
        while True:
            yield await self.said.get()


@asynccontextmanager
async def live(tools, plugins, config=None, **callbacks):
    model = Live(said=asyncio.Queue(), heard=asyncio.Queue())
    agent = LlmAgent(name="clerk", model=model, tools=tools, **callbacks)
    sessions, where = InMemorySessionService(), {"user_id": "ann", "session_id": "s:1"}
    await sessions.create_session(app_name="shop", **where)
    where |= {"live_request_queue": LiveRequestQueue(), "run_config": RunConfig(**config or {})}

    async def listen(runner):
        async with aclosing(runner.run_live(**where)) as events:
            async for _ in events:
                pass

    app = App(name="shop", root_agent=agent, plugins=plugins)
    async with Runner(app=app, session_service=sessions) as runner:
        listening = asyncio.create_task(listen(runner))
        try:
            yield model
        finally:
            listening.cancel()
            await asyncio.wait([listening])


async def converse(agent, plugins, seen, saved=None, confirmed=True):
    """Start a run, or answer the confirmations of a saved one."""
    sessions, where = InMemorySessionService(), {"user_id": "ann", "session_id": "s:1"}
    session = await sessions.create_session(app_name="shop", **where)
    parts = [Part(text="go")]
    if saved:
        events = Session.model_validate_json(saved).events
        for event in events:
            await sessions.append_event(session, event)
        asked = [call for e in events for call in e.get_function_calls() if call.name in ASKING]
        last = asked[-1]
        answer = FunctionResponse(id=last.id, name=last.name, response={"confirmed": confirmed})
        parts = [Part(function_response=answer)]
    app = App(name="shop", root_agent=agent, plugins=plugins)
    async with Runner(app=app, session_service=sessions) as runner:
        message = Content(role="user", parts=parts)
        events = [event async for event in runner.run_async(new_message=message, **where)]
    if any(call.name in ASKING for event in events for call in event.get_function_calls()):
        seen.saved = (await sessions.get_session(app_name="shop", **where)).model_dump_json()
    return seen


async def run(host, tools, calls, session=KEY, offer_tools=False, saved=None, **options):
    # ADK always has a session, so only a resolver can lack one.
    options.setdefault("caller", lambda context: session and Caller(session, context.user_id))
    plugin, seen = PlugwardPlugin(host, **options), Run()
    functions = [*tools.functions, plugin.toolset] if offer_tools else tools.functions
    agent = LlmAgent(name="clerk", model=Scripted(calls=calls, seen=seen), tools=functions)
    return await converse(agent, [plugin], seen, saved)


async def resume(host, tools, saved, **options):
    return await run(host, tools, [], saved=saved, wait=0, **options)


def run_sync(host, tools, calls):
    model = Scripted(calls=calls, seen=Run())
    agent = LlmAgent(name="clerk", model=model, tools=tools.functions)
    app = App(name="shop", root_agent=agent, plugins=[PlugwardPlugin(host)])
    runner = Runner(app=app, session_service=InMemorySessionService(), auto_create_session=True)
    message = Content(role="user", parts=[Part(text="go")])
    list(runner.run(user_id="ann", session_id="s", new_message=message))
    return model.seen
