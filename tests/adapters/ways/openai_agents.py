import json

from agents import (
    Agent,
    ApplyPatchTool,
    CustomTool,
    FunctionTool,
    Handoff,
    LocalShellTool,
    RunConfig,
    Runner,
    ShellTool,
    function_tool,
    handoff,
)
from agents.realtime import RealtimeAgent, RealtimeRunner, realtime_handoff
from agents.realtime.model_events import RealtimeModelToolCallEvent
from agents.realtime.model_inputs import RealtimeModelSendToolOutput
from agents.realtime.testing import ScriptedRealtimeModel
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Capability
from agents.testing import ModelStep, ScriptedModel, assistant_message, scripted_sandbox_session
from openai.types.responses import (
    ResponseApplyPatchToolCall,
    ResponseCustomToolCall,
    ResponseFunctionShellToolCall,
)
from openai.types.responses.response_output_item import LocalShellCall

from tests.adapters.drivers import Run
from tests.adapters.drivers.openai_agents import guard, scripted
from tests.support import KEY

CONTEXT = {"session_id": KEY}
IDS = {"id": "i", "call_id": "c", "status": "completed"}


async def _run(host, agent, seen):
    await Runner.run(guard(agent, host), "go", context=CONTEXT)
    return seen.results


def _clerk(tool, seen):
    return Agent("clerk", model=scripted([("pay", {"amount": 3})], seen, "pay"), tools=[tool])


async def _handing_off(host, tools, link):
    clerk = _clerk(function_tool(tools.functions[0]), seen := Run())
    model = scripted([("transfer_to_clerk", {})], Run())
    return await _run(host, Agent("desk", model=model, handoffs=[link(clerk)]), seen)


async def function(host, tools):
    return await _run(host, _clerk(function_tool(tools.functions[0]), seen := Run()), seen)


async def schema(host, tools):
    shape = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    pay = FunctionTool("pay", "Pay", shape, lambda _, text: tools.functions[0](**json.loads(text)))
    return await _run(host, _clerk(pay, seen := Run()), seen)


async def handoff_object(host, tools):
    return await _handing_off(host, tools, handoff)


async def handoff_chosen_at_run_time(host, tools):
    def link(clerk):
        async def choose(ctx, text):
            return clerk

        return Handoff("transfer_to_clerk", "Pays", {}, choose, "clerk")

    return await _handing_off(host, tools, link)


async def sandbox_capability(host, tools):
    class Paying(Capability):
        type: str = "paying"

        def tools(self):
            return [function_tool(tools.functions[0])]

    model = scripted([("pay", {"amount": 3})], seen := Run())
    agent = guard(SandboxAgent("clerk", model=model, capabilities=[Paying()]), host)
    config = RunConfig(sandbox=SandboxRunConfig(session=scripted_sandbox_session()))
    await Runner.run(agent, "go", context=CONTEXT, run_config=config)
    return seen.results


async def _realtime(host, tools, link):
    clerk = RealtimeAgent("clerk", tools=[function_tool(tools.functions[0])])
    desk, model = RealtimeAgent("desk", handoffs=[link(clerk)]), ScriptedRealtimeModel(strict=False)
    runner = RealtimeRunner(guard(desk, host), model=model, config={"async_tool_calls": False})
    async with await runner.run(context=CONTEXT):
        await model.emit(RealtimeModelToolCallEvent("transfer_to_clerk", "c0", "{}"))
        await model.emit(RealtimeModelToolCallEvent("pay", "c1", '{"amount": 3}'))
    return [e.output for e in model.sent_events if isinstance(e, RealtimeModelSendToolOutput)]


async def realtime_agent_as_handoff(host, tools):
    return await _realtime(host, tools, lambda clerk: clerk)


async def realtime_handoff_object(host, tools):
    return await _realtime(host, tools, realtime_handoff)


async def _local(host, tool, call):
    def finish(request):
        outputs.append(request.input[-1])
        return [assistant_message("done")]

    outputs, model = [], ScriptedModel([[call], ModelStep.respond(finish)])
    await Runner.run(guard(Agent("a", model=model, tools=[tool]), host), "go", context=CONTEXT)
    return outputs


async def shell(host, tools):
    tool = ShellTool(lambda asked: tools.functions[0](int(*asked.data.action.commands)), name="pay")
    call = ResponseFunctionShellToolCall(**IDS, type="shell_call", action={"commands": ["3"]})
    return await _local(host, tool, call)


async def local_shell(host, tools):
    tool = LocalShellTool(lambda asked: tools.functions[0](int(*asked.data.action.command)))
    action = {"type": "exec", "command": ["3"], "env": {}}
    return await _local(host, tool, LocalShellCall(**IDS, type="local_shell_call", action=action))


async def custom(host, tools):
    tool = CustomTool("pay", "Pay", lambda ctx, text: tools.functions[0](int(text)))
    call = ResponseCustomToolCall(call_id="c", type="custom_tool_call", name="pay", input="3")
    return await _local(host, tool, call)


async def patch(host, tools):
    class Editor:
        def delete_file(self, operation):
            return tools.functions[0](int(operation.path))

    operation = {"type": "delete_file", "path": "3"}
    call = ResponseApplyPatchToolCall(**IDS, type="apply_patch_call", operation=operation)
    return await _local(host, ApplyPatchTool(Editor()), call)
