"""The OpenAI Agents SDK: `agent = guard(Agent(...), host)`."""

import copy
import json
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from plugward.adapters._guard import (
    DEFAULT_WAIT,
    Caller,
    Failed,
    Guard,
    Resolver,
    as_text,
    needs_extra,
    not_run,
)
from plugward.host import Decision, Host, Operation
from plugward.sdk import UsageError

with needs_extra("openai-agents", "The OpenAI Agents adapter", "agents"):
    from agents import (
        Agent,
        FunctionTool,
        RunContextWrapper,
        Tool,
        ToolGuardrailFunctionOutput,
        ToolInputGuardrail,
        ToolInputGuardrailData,
        ToolOutputGuardrail,
        ToolOutputGuardrailData,
    )
    from agents.tool import (
        maybe_invoke_function_tool_failure_error_function,
        set_function_tool_failure_error_function,
    )
    from agents.tool_context import ToolContext

__all__ = ["guard"]

AgentT = TypeVar("AgentT", bound=Agent[Any])


def guard(
    agent: AgentT,
    host: Host,
    *,
    caller: Resolver[RunContextWrapper[Any]] | None = None,
    pause: bool = True,
    wait: float = DEFAULT_WAIT,
    offer_tools: bool = False,
) -> AgentT:
    """Check each function tool call of `agent` with `host`, and report its outcome.

    The agent is changed in place and returned. So are the agents that it hands off to or uses as
    tools. `caller` names the session; by default it is `session_id` on the run's `context`, and
    `user_id` there is the principal. An approval interrupts the run if `pause` is true. Otherwise
    the call waits for `wait` seconds. `offer_tools` gives the agent the plugins' tools.
    """
    hint = "give the run a context with a session_id, or pass caller to guard"
    resolver = _from_context if caller is None else caller
    _attach(agent, Guard(host, resolver, hint, wait=wait, offer_tools=offer_tools), pause)
    return agent


def _attach(agent: Agent[Any], guard: Guard[RunContextWrapper[Any]], pause: bool) -> None:
    base: Any = type(agent)
    if (host := getattr(base, "_plugward_host", None)) is not None:
        if host is not guard.host:
            raise UsageError(f"the agent {agent.name!r} is already guarded by another host")
        return

    def guarded(tool: Tool) -> Tool:
        return _GuardedTool(tool, guard, pause).tool if isinstance(tool, FunctionTool) else tool

    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        for other in _reachable(self):
            _attach(other, guard, pause)
        offered = guard.offered
        own = await base.get_all_tools(self, run_context)
        tools = [tool for tool in own if getattr(tool, "name", None) not in offered]
        return [guarded(tool) for tool in (*tools, *map(_declared, offered.values()))]

    # The SDK has no hook for all of an agent's tools. Unlike a new `tools` list, a subclass also
    # covers those of MCP servers and those added later; unlike an attribute, it survives `clone`.
    members = {"get_all_tools": get_all_tools, "_plugward_host": guard.host}
    agent.__class__ = type(base.__name__, (base,), members)
    for other in _reachable(agent):  # a resumed run may start at any of them
        _attach(other, guard, pause)


def _reachable(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    for link in (*agent.handoffs, *agent.tools):
        reference = getattr(link, "_agent_ref", None)
        other = reference() if reference else getattr(link, "_agent_instance", link)
        if isinstance(other, Agent):
            yield other


class _Refusal(str):
    """A tool's output that stands for a failure, on its way to `_mark_refusal`."""

    details: dict[str, str]


def _mark_refusal(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Only a guardrail's rejection is let past a tool's output schema."""
    if isinstance(data.output, _Refusal):
        details = {"plugward": data.output.details}
        return ToolGuardrailFunctionOutput.reject_content(str(data.output), details)
    return ToolGuardrailFunctionOutput.allow()


_handled: ContextVar[list[BaseException]] = ContextVar("plugward_handled_errors")


class _GuardedTool:
    """Builds `tool`, a copy of `original` that goes through the gate, for one turn of one run.

    The SDK pauses only from `needs_approval`, so the check is made there, and its answer is kept
    for `_invoke`. That is skipped on a resume, so `_invoke` checks if no answer is waiting.
    """

    def __init__(
        self, original: FunctionTool, guard: Guard[RunContextWrapper[Any]], pause: bool
    ) -> None:
        self._original, self._guard, self._pause = original, guard, pause
        self._name = original.qualified_name
        self._answers: dict[str, Decision | Failed] = {}
        self._inner = set_function_tool_failure_error_function(
            copy.copy(original), self._note_error
        )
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
            caller = await self._guard.identify(ctx)
            if not (decision := await self._guard.check(caller, self._name, params, call_id)):
                return True
            self._answers[call_id] = decision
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

    async def _invoke(self, ctx: ToolContext[Any], arguments: str) -> Any:
        guard = self._guard
        try:
            decision = self._answers.pop(ctx.tool_call_id, None)
            if isinstance(decision, Failed):
                raise decision
            decision = decision or await self._admit(ctx, _parsed(arguments))
            if self._original.on_invoke_tool is _run_by_plugin:
                return as_text(await guard.run_offered(decision))
            errors: list[BaseException] = []
            _handled.set(errors)
            ctx.tool_arguments = as_text(decision.params)
            async with guard.running(decision):
                result = await self._inner.on_invoke_tool(ctx, ctx.tool_arguments)
            return await guard.report(decision, result, errors[0] if errors else None)
        except Failed as failure:
            refusal = _Refusal(failure.message)
            refusal.details = failure.details
            return refusal

    async def _admit(self, ctx: ToolContext[Any], params: dict[str, Any]) -> Decision:
        caller = await self._guard.identify(ctx)
        # A call pauses only once. If that went to the tool's own question, ours has to wait.
        ours = self._pause and not await self._asks_itself(ctx, params, ctx.tool_call_id)
        return await self._guard.admit(
            caller, self._name, params, ctx.tool_call_id if ours else None
        )

    async def _note_error(self, ctx: RunContextWrapper[Any], error: Exception) -> Any:
        """The SDK turns a tool's exception into text. Note it first, so that it is reported."""
        _handled.get().append(error)
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._original, context=ctx, error=error
        )

    def _watched(self, guardrail: ToolInputGuardrail[Any]) -> ToolInputGuardrail[Any]:
        """The tool's own guardrails run after the check. Report a call that one of them stops."""

        async def run(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
            output = await guardrail.run(data)
            if output.behavior["type"] != "allow":
                decision = self._answers.pop(data.context.tool_call_id, None)
                if isinstance(decision, Decision):
                    await self._guard.abandon(decision, "a guardrail stopped it", ran=False)
            return output

        return ToolInputGuardrail(run, name=guardrail.get_name())


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        params = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise not_run(f"its arguments are not valid JSON: {error}", "invalid_value") from None
    if not isinstance(params, dict):
        raise not_run("its arguments are not a JSON object", "invalid_value")
    return params


def _declared(operation: Operation) -> FunctionTool:
    return FunctionTool(
        operation.name,
        operation.description,
        operation.schema,
        _run_by_plugin,
        strict_json_schema=False,
    )


async def _run_by_plugin(ctx: ToolContext[Any], arguments: str) -> None:
    raise UsageError("a plugin's tool runs only through the gate", code="not_allowed")


def _from_context(ctx: RunContextWrapper[Any]) -> Caller | None:
    # A context that was saved with a paused run comes back as a mapping.
    context = ctx.context
    session, user = (
        context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
        for name in ("session_id", "user_id")
    )
    if session in (None, ""):
        return None
    return Caller(str(session), None if user is None else str(user))
