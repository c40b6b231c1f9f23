import uuid
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from plugward.adapters._link import run_now
from plugward.adapters.langchain import PlugwardMiddleware
from tests.adapters.chats import Ended

CONFIG = {"configurable": {"thread_id": "thread"}}


class Model(BaseChatModel):
    script: Any
    model: str
    max_tokens: int | None
    _llm_type = "scripted"

    def bind_tools(self, tools, tool_choice=None, **settings):
        names = [convert_to_openai_tool(tool)["function"]["name"] for tool in tools]
        return self.bind(tools=names, **settings)

    def _generate(self, messages, *_, **settings):
        return run_now(self._agenerate(messages, **settings))

    async def _agenerate(self, messages, *_, **settings):
        first, *rest = [chunk.message async for chunk in self._parts(messages, **settings)]
        return ChatResult(generations=[ChatGeneration(message=first + rest)])

    def _astream(self, messages, *_, **settings):
        return self._parts(messages, **settings)

    async def _parts(self, messages, tools=(), max_tokens=None, **_):
        said = [message.text for message in messages if message.type == "human"]
        text, tool = await self.script.next(said, list(tools), max_tokens or self.max_tokens)
        calls = [{"name": tool, "args": "{}", "id": uuid.uuid4().hex, "index": 0}] if tool else []
        read, written = self.script.usage
        used = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        yield ChatGenerationChunk(message=AIMessageChunk(text[:2], tool_call_chunks=calls))
        yield ChatGenerationChunk(message=AIMessageChunk(text[2:], usage_metadata=used))


def model_of(script):
    return Model(script=script, model=script.name, max_tokens=script.own_limit)


class Chat:
    def __init__(self, host, script, tools=(), **options):
        first, *others = map(model_of, script if isinstance(script, list) else [script])
        middleware = [ModelFallbackMiddleware(*others)] if others else []
        middleware.append(PlugwardMiddleware(host, **options))
        self.agent = create_agent(first, tools, middleware=middleware, checkpointer=InMemorySaver())

    async def say(self, text, stream=False):
        start = {"messages": [("user", text)]}
        if stream:
            async for _ in self.agent.astream(start, CONFIG, stream_mode="messages"):
                pass
        else:
            await self.agent.ainvoke(start, CONFIG)
        last = (await self.agent.aget_state(CONFIG)).values["messages"][-1]
        if "plugward" in last.response_metadata:
            raise Ended(last.text)
        return last.text
