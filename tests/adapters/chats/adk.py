from typing import Any
from warnings import catch_warnings

from google.adk.agents import LlmAgent, RunConfig, SequentialAgent
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.models import BaseLlm, FallbackModel, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

from plugward.adapters.adk import PlugwardPlugin
from tests.adapters.chats import Ended


def content(role, **part):
    return types.Content(role=role, parts=[types.Part(**part)])


class Model(BaseLlm):
    script: Any

    async def generate_content_async(self, llm_request, stream=False):
        said = [p.text for c in llm_request.contents if c.role == "user" for p in c.parts if p.text]
        config = llm_request.config
        tools = [each.name for tool in config.tools or () for each in tool.function_declarations]
        text, tool = await self.script.next(said, tools, config.max_output_tokens)
        if stream and text:
            yield LlmResponse(content=content("model", text=text[:2]), partial=True)
        part = {"function_call": types.FunctionCall(name=tool)} if tool else {"text": text}
        read, written = self.script.usage
        used = {"prompt_token_count": read, "candidates_token_count": written}
        yield LlmResponse(content=content("model", **part), usage_metadata=used)


def model_of(script):
    return Model(model=script.name, script=script)


class Chat:
    def __init__(self, host, script, tools=(), **options):
        if isinstance(script, list):
            model, limit = FallbackModel(models=list(map(model_of, script))), None
        else:
            model, limit = model_of(script), script.own_limit
        config = types.GenerateContentConfig(max_output_tokens=limit)
        self.agent = LlmAgent(
            name="clerk", model=model, tools=list(tools), generate_content_config=config
        )
        app = App(name="shop", root_agent=self.agent, plugins=[PlugwardPlugin(host, **options)])
        sessions = InMemorySessionService()
        self.runner = Runner(app=app, session_service=sessions, auto_create_session=True)

    def add_a_colleague(self):
        """It speaks after the agent, in the same turn."""
        team = [self.agent, LlmAgent(name="colleague", model=self.agent.model)]
        with catch_warnings(action="ignore", category=DeprecationWarning):
            root = SequentialAgent(name="team", sub_agents=team)
        app = self.runner.app.model_copy(update={"root_agent": root})
        sessions = self.runner.session_service
        self.runner = Runner(app=app, session_service=sessions, auto_create_session=True)

    async def say(self, text, stream=False):
        config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
        message = content("user", text=text)
        run = self.runner.run_async(
            user_id="ann", session_id="s", new_message=message, run_config=config
        )
        try:
            events = [event async for event in run]
        except LlmCallsLimitExceededError as error:
            raise Ended(str(error)) from None
        return events[-1].content.parts[0].text
