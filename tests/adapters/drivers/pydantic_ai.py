import asyncio

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    models,
)
from pydantic_ai.models.function import FunctionModel

from plugward.adapters.pydantic_ai import PlugwardCapability
from tests.adapters.drivers import Run
from tests.support import KEY

PAUSES = True
models.ALLOW_MODEL_REQUESTS = False


def scripted(calls, seen):
    async def model(messages, info):
        seen.offered = [tool.name for tool in info.function_tools]
        parts = [part for part in messages[-1].parts if isinstance(part, ToolReturnPart)]
        if not parts:
            made = [ToolCallPart(*call, tool_call_id=f"c{n}") for n, call in enumerate(calls)]
            return ModelResponse(parts=made)
        seen.results = [(part.outcome == "success", part.model_response_str()) for part in parts]
        return ModelResponse(parts=[TextPart("done")])

    return FunctionModel(model)


async def drive(host, tools, calls, options, *prompt, **arguments):
    seen = Run()
    agent = Agent(
        scripted(calls, seen),
        tools=tools.functions,
        output_type=[str, DeferredToolRequests],
        capabilities=[PlugwardCapability(host, **options)],
    )
    result = await agent.run(*prompt, **arguments)
    if result.output != "done":
        seen.saved = result.all_messages_json().decode()
    return seen


async def run(host, tools, calls, session=KEY, **options):
    return await drive(host, tools, calls, options, "go", conversation_id=session, user_id="ann")


async def resume(host, tools, saved, **options):
    history = ModelMessagesTypeAdapter.validate_json(saved)
    answers = DeferredToolResults(approvals={"c0": True})
    return await drive(
        host,
        tools,
        [],
        options,
        message_history=history,
        deferred_tool_results=answers,
        user_id="ann",
    )


def run_sync(host, tools, calls):
    model, guard = scripted(calls, seen := Run()), PlugwardCapability(host)
    Agent(model, tools=tools.functions, capabilities=[guard]).run_sync("go", conversation_id=KEY)
    asyncio.get_event_loop().close()
    return seen
