import uuid

from agents import (
    Agent,
    InputGuardrailTripwireTriggered,
    ModelSettings,
    RunConfig,
    Runner,
    Usage,
    function_tool,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from plugward.adapters.openai_agents import guard
from tests.adapters.chats import Ended


def model_of(script):
    async def answer(call):
        said = [item["content"] for item in call.input if item.get("role") == "user"]
        tools = [tool.name for tool in call.tools]
        text, tool = await script.next(said, tools, call.model_settings.max_tokens)
        id = uuid.uuid4().hex
        item = (
            function_call(tool, "{}", call_id=id) if tool else assistant_message(text, item_id=id)
        )
        read, written = script.usage
        used = Usage(requests=1, input_tokens=read, output_tokens=written)
        return ModelStep(output=[item], usage=used)

    model = ScriptedModel([ModelStep.respond(answer)] * 50)
    model.model = script.name
    return model


class Chat:
    def __init__(self, host, script, tools=(), **options):
        settings = ModelSettings(max_tokens=script.own_limit)
        agent = Agent("clerk", tools=list(map(function_tool, tools)), model_settings=settings)
        self.agent, self.history = guard(agent, host, **options), []
        # The run's model, which takes the place of any that the agent has.
        self.config = RunConfig(model=model_of(script), tracing_disabled=True)

    async def say(self, text, stream=False):
        items = [*self.history, {"role": "user", "content": text}]
        try:
            if stream:
                result = Runner.run_streamed(self.agent, items, run_config=self.config)
                async for _ in result.stream_events():
                    pass
            else:
                result = await Runner.run(self.agent, items, run_config=self.config)
        except InputGuardrailTripwireTriggered as error:
            raise Ended(str(error)) from None
        self.history = result.to_input_list()
        return result.final_output
