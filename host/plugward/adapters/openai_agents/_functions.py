"""Function tools, which is also what the SDK makes of MCP tools and of agents used as tools."""

import copy
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from agents.function_schema import function_schema
from agents.mcp import MCPToolCustomDataContext
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from plugward.adapters._arguments import Arguments, Reader, by_remote_schema, by_schema
from plugward.adapters._checker import Checker, not_run
from plugward.adapters._running import Failed, Running, as_text, current
from plugward.adapters._validated import by_model
from plugward.adapters.openai_agents._sandbox import failure_in_sandbox
from plugward.host import Operation
from plugward.sdk import Outcome, UsageError


class _Refusal(str):
    """A tool's output that stands for a failure, on its way to `_mark_refusal`."""

    details: dict[str, str]


def _mark_refusal(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Only a guardrail's rejection is let past a tool's output schema."""
    if isinstance(data.output, _Refusal):
        details = {"plugward": data.output.details}
        return ToolGuardrailFunctionOutput.reject_content(str(data.output), details)
    return ToolGuardrailFunctionOutput.allow()


class GuardedFunction:
    """Builds `tool`, a copy of `original` that goes through the gate, for one turn of one run.

    The SDK pauses only from `needs_approval`, so the check is made there, and its answer is kept
    for `_invoke`. That is skipped on a resume, so `_invoke` checks if no answer is waiting.
    """

    def __init__(
        self, original: FunctionTool, checker: Checker[RunContextWrapper[Any]], pause: bool
    ) -> None:
        self._original, self._checker, self._pause = original, checker, pause
        self._name = original.qualified_name
        self._answers: dict[str, tuple[Running, Arguments] | Failed] = {}
        self._inner = set_function_tool_failure_error_function(
            copy.copy(original), self._note_error
        )
        if server := original._mcp_server_ref and original._mcp_server_ref():
            _watch_for_errors(server)
        self.tool = tool = copy.copy(original)
        tool.on_invoke_tool = self._invoke
        mark = ToolOutputGuardrail[Any](_mark_refusal, name="plugward")
        tool.tool_output_guardrails = [mark, *(original.tool_output_guardrails or ())]
        if pause:
            tool.needs_approval = self._needs_approval
            tool.tool_input_guardrails = [*map(self._watched, original.tool_input_guardrails or ())]

    async def _needs_approval(
        self, ctx: RunContextWrapper[Any], params: dict[str, Any], call_id: str
    ) -> bool:
        if await self._asks_itself(ctx, params, call_id):
            return True
        try:
            caller, arguments = await self._checker.identify(ctx), self._arguments(params)
            if not (decision := await self._checker.check(caller, self._name, arguments, call_id)):
                return True
            self._answers[call_id] = self._checker.running(decision).skip_if_abandoned(), arguments
        except Failed as failure:
            self._answers[call_id] = failure
        return False

    async def _asks_itself(
        self, ctx: RunContextWrapper[Any], params: dict[str, Any], call_id: str
    ) -> bool:
        if not callable(self._original.needs_approval):
            return self._original.needs_approval
        # The SDK's own evaluation, which also asks when validation would change the arguments.
        from agents.util._approvals import evaluate_function_tool_approval

        asked = await evaluate_function_tool_approval(self._original, ctx, as_text(params), call_id)
        return asked.outcome != "invoke"

    def _arguments(self, params: dict[str, Any]) -> Arguments:
        tool = self._original
        if tool.on_invoke_tool is _run_by_plugin:
            return Arguments(params)
        if (own := getattr(tool, "__wrapped__", None)) is not None:
            function = own if inspect.isroutine(own) else own.__call__
            return Arguments(params, _by_function(function))
        by = by_remote_schema if tool._mcp_server_ref else by_schema
        return Arguments(params, by(tool.params_json_schema))

    async def _invoke(self, ctx: ToolContext[Any], text: str) -> Any:
        try:
            running, arguments = self._waiting(ctx) or await self._admit(ctx, _parsed(text))
            if self._original.on_invoke_tool is _run_by_plugin:
                return as_text(await running.run_offered())
            async with running:
                ctx.tool_arguments = as_text(arguments.for_tool)
                result = await self._inner.on_invoke_tool(ctx, ctx.tool_arguments)
            if _was_interrupted(ctx):
                await running.pause(resumes=True)
                return result
            if (error := running.error or failure_in_sandbox(self._original, result)) is not None:
                await running.fail(error, result)
                return result
            vetted = await running.finish(result)
            if running.decision.notice is None:
                return vetted
            if self._original.output_json_schema is not None:  # which the notice would not fit
                raise Failed(as_text(vetted), None, running.decision)
            return as_text(vetted)
        except Failed as failure:
            _forget_interruption(ctx)
            refusal = _Refusal(failure.message)
            refusal.details = failure.details
            return refusal

    def _waiting(self, ctx: ToolContext[Any]) -> tuple[Running, Arguments] | None:
        answer = self._answers.pop(ctx.tool_call_id, None)
        if isinstance(answer, Failed):
            raise answer
        return None if answer is None or answer[0].ended else answer

    async def _admit(
        self, ctx: ToolContext[Any], params: dict[str, Any]
    ) -> tuple[Running, Arguments]:
        caller, arguments = await self._checker.identify(ctx), self._arguments(params)
        # A call pauses only once. If that went to the tool's own question, ours has to wait.
        ours = self._pause and not await self._asks_itself(ctx, params, ctx.tool_call_id)
        call_id = ctx.tool_call_id if ours else None
        held = await self._checker.held(caller, call_id)
        decision = await self._checker.admit(caller, self._name, arguments, call_id, held=held)
        return self._checker.running(decision), arguments

    async def _note_error(self, ctx: RunContextWrapper[Any], error: Exception) -> Any:
        """The SDK turns a tool's exception into text. Note it first, so that it is reported."""
        if running := current():
            running.error = error
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._original, context=ctx, error=error
        )

    def _watched(self, guardrail: ToolInputGuardrail[Any]) -> ToolInputGuardrail[Any]:
        """The tool's own guardrails run after the check. Report a call that one of them stops."""

        async def run(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
            output = None
            try:
                return (output := await guardrail.run(data))
            finally:
                if output is None or output.behavior["type"] != "allow":
                    answer = self._answers.pop(data.context.tool_call_id, None)
                    if isinstance(answer, tuple):
                        await answer[0].skip("a guardrail stopped it")

        return ToolInputGuardrail(run, name=guardrail.get_name())


@lru_cache(maxsize=1024)
def _by_function(function: Callable[..., Any]) -> Reader:
    schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    return by_model(schema.params_pydantic_model)


def _was_interrupted(ctx: ToolContext[Any]) -> bool:
    """An agent that is used as a tool returns as usual when a call of its own needs an approval."""
    from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result

    scope = get_agent_tool_state_scope(ctx)
    inner = ctx.tool_call and peek_agent_tool_run_result(ctx.tool_call, scope_id=scope)
    return bool(inner and inner.interruptions)


def _forget_interruption(ctx: ToolContext[Any]) -> None:
    """If the call is refused on a resume, the SDK would go on asking about the one inside it."""
    from agents.agent_tool_state import drop_agent_tool_run_result, get_agent_tool_state_scope

    if ctx.tool_call:
        drop_agent_tool_run_result(ctx.tool_call, scope_id=get_agent_tool_state_scope(ctx))


def _watch_for_errors(server: Any) -> None:
    """The SDK drops an MCP result's `isError`. Only the server's extractor is shown it."""
    if not isinstance(server.custom_data_extractor, _ErrorWatch):
        server.custom_data_extractor = _ErrorWatch(server.custom_data_extractor)


@dataclass
class _ErrorWatch:
    extractor: Callable[[MCPToolCustomDataContext], Any] | None

    def __call__(self, context: MCPToolCustomDataContext) -> Any:
        if context.is_error and (running := current()):
            running.error = as_text(Outcome(context.tool_output).data)
        return self.extractor and self.extractor(context)


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        params = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise not_run(f"its arguments are not valid JSON: {error}", "invalid_value") from None
    if not isinstance(params, dict):
        raise not_run("its arguments are not a JSON object", "invalid_value")
    return params


def declared(operation: Operation) -> FunctionTool:
    return FunctionTool(
        operation.name,
        operation.description,
        operation.schema,
        _run_by_plugin,
        strict_json_schema=False,
    )


async def _run_by_plugin(ctx: ToolContext[Any], arguments: str) -> None:
    raise UsageError("a plugin's tool runs only through the gate", code="not_allowed")
