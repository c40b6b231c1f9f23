import asyncio
import json

from agents import Agent, Runner, RunState, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from plugward.adapters.openai_agents import guard
from tests.adapters.drivers import Run
from tests.support import KEY

PAUSES = True
set_tracing_disabled(True)


def scripted(calls, seen, prefix="c"):
    def finish(call):
        seen.offered = [tool.name for tool in call.tools]
        outputs = [item for item in call.input if item.get("type") == "function_call_output"]
        seen.results = [(True, item["output"]) for item in outputs]
        return [assistant_message("done")]

    made = [
        function_call(
            name, args if isinstance(args, str) else json.dumps(args), call_id=f"{prefix}{n}"
        )
        for n, (name, args) in enumerate(calls)
    ]
    return ScriptedModel([made, ModelStep.respond(finish)] if made else [ModelStep.respond(finish)])


def build(host, tools, calls, seen, **options):
    functions = [function_tool(function) for function in tools.functions]
    return guard(Agent("clerk", model=scripted(calls, seen), tools=functions), host, **options)


def conclude(seen, result):
    if result.interruptions:
        seen.saved = result.to_state().to_string()
    # The Responses API has no mark for a failed result. The SDK's is a guardrail's rejection.
    rejected = {
        checked.output.behavior.get("message") for checked in result.tool_output_guardrail_results
    }
    seen.results = [(text not in rejected, text) for _, text in seen.results]
    return seen


async def run(host, tools, calls, session=KEY, **options):
    seen, context = Run(), {"session_id": session, "user_id": "ann"}
    agent = build(host, tools, calls, seen, **options)
    return conclude(seen, await Runner.run(agent, "go", context=context))


async def resume(host, tools, saved, approve=True, **options):
    agent = build(host, tools, [], seen := Run(), wait=0, **options)
    state = await RunState.from_string(agent, saved)
    for interruption in state.get_interruptions() if approve else ():
        state.approve(interruption)
    return conclude(seen, await Runner.run(agent, state))


def run_sync(host, tools, calls):
    agent = build(host, tools, calls, seen := Run())
    result = Runner.run_sync(agent, "go", context={"session_id": KEY})
    asyncio.get_event_loop().close()
    return conclude(seen, result)
