from contextlib import asynccontextmanager

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UsageLimitExceeded
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from plugward.adapters.pydantic_ai import PlugwardCapability
from tests.adapters.chats import Ended, Overloaded


def model_of(script):
    async def ask(messages, info):
        said = [p.content for m in messages for p in m.parts if p.part_kind == "user-prompt"]
        tools = [tool.name for tool in info.function_tools]
        return await script.next(said, tools, (info.model_settings or {}).get("max_tokens"))

    async def whole(messages, info):
        text, tool = await ask(messages, info)
        return ModelResponse([ToolCallPart(tool, {}) if tool else TextPart(text)])

    async def in_parts(messages, info):
        text, tool = await ask(messages, info)
        for part in [{0: DeltaToolCall(tool, "{}")}] if tool else [text[:2], text[2:]]:
            yield part

    class Model(FunctionModel):
        """`FunctionModel` would make up a usage."""

        async def request(self, *request):
            response = await super().request(*request)
            response.usage = used()
            return response

        @asynccontextmanager
        async def request_stream(self, *request):
            async with super().request_stream(*request) as stream:
                yield stream
                stream._usage = used()

    def used():
        return RequestUsage(input_tokens=script.usage[0], output_tokens=script.usage[1])

    settings = script.own_limit and {"max_tokens": script.own_limit}
    return Model(whole, stream_function=in_parts, model_name=script.name, settings=settings)


class Chat:
    def __init__(self, host, script, tools=(), **options):
        if isinstance(script, list):
            model = FallbackModel(*map(model_of, script), fallback_on=(Overloaded,))
        else:
            model = model_of(script)
        guard = PlugwardCapability(host, **options)
        self.agent, self.history = Agent(model, tools=tools, capabilities=[guard]), []

    async def say(self, text, stream=False):
        try:
            if stream:
                async with self.agent.run_stream(text, message_history=self.history) as result:
                    answer = await result.get_output()
            else:
                result = await self.agent.run(text, message_history=self.history)
                answer = result.output
        except UsageLimitExceeded as error:
            raise Ended(str(error)) from None
        self.history = result.all_messages()
        return answer
