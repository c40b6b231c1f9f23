"""pydantic-ai: `Agent(model, capabilities=[PlugwardCapability(host)])`."""

from dataclasses import dataclass, replace
from typing import Any, get_args

from plugward.adapters._guard import (
    DEFAULT_WAIT,
    Caller,
    Failed,
    Guard,
    Resolver,
    needs_extra,
    not_run,
    pause_details,
)
from plugward.host import Decision, Host

with needs_extra("pydantic-ai", "The pydantic-ai adapter", "pydantic_ai", "pydantic_core"):
    from pydantic_ai import (
        AbstractToolset,
        ApprovalRequired,
        CallDeferred,
        DeferredToolRequests,
        RunContext,
        ToolDefinition,
        ToolFailed,
        ToolReturn,
        ToolsetTool,
        WrapperToolset,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_core import SchemaValidator, ValidationError, core_schema, to_jsonable_python

__all__ = ["PlugwardCapability"]

_UNNAMED = "unnamed-"
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class PlugwardCapability(AbstractCapability[Any]):
    """Checks each tool call of an agent with `host`, and reports its outcome.

    `caller` names the session; by default it is the run's `conversation_id`, and its `user_id` is
    the principal. An approval ends the run with `DeferredToolRequests` if `pause` is true, which by
    default it is when the agent's `output_type` has that type. Otherwise the call waits for `wait`
    seconds. `offer_tools` gives the agent the plugins' tools.
    """

    def __init__(
        self,
        host: Host,
        *,
        caller: Resolver[RunContext[Any]] | None = None,
        pause: bool | None = None,
        wait: float = DEFAULT_WAIT,
        offer_tools: bool = False,
    ) -> None:
        super().__init__()
        hint = "pass conversation_id to the run, or caller to PlugwardCapability"
        resolver = _conversation if caller is None else caller
        self._guard = Guard(host, resolver, hint, wait=wait, offer_tools=offer_tools)
        self._pause, self._by_conversation = pause, caller is None

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a host cannot be written in an agent spec

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_default_conversation_id(self, run_id: str) -> str | None:
        # Left alone, pydantic-ai makes up an id that looks like any other: a fresh budget each run.
        return _UNNAMED + run_id if self._by_conversation else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # A toolset is called after every capability's tool hooks, any of which may change the args.
        return _GuardedToolset(toolset, self._guard, self._pause)


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    guard: Guard[RunContext[Any]]
    pause: bool | None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        offered = {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name, description=tool.description, parameters_json_schema=tool.schema
                ),
                max_retries=1,
                args_validator=_ANY_OBJECT,
            )
            for name, tool in self.guard.offered.items()
        }
        return await super().get_tools(ctx) | offered

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        guard = self.guard
        try:
            params = _as_params(tool_args, tool)
            decision = await self._admit(ctx, name, params)
            if name in guard.offered:
                return await guard.run_offered(decision)
            if decision.params != params:
                tool_args = await self._rewritten(decision, params, tool_args, ctx, tool)
            async with guard.running(decision, pauses=(ApprovalRequired, CallDeferred)):
                result = await self.wrapped.call_tool(name, tool_args, ctx, tool)
            shown = _shown(result)
            if (vetted := await guard.report(decision, shown)) is shown:
                return result
        except Failed as failure:
            raise ToolFailed(failure.message) from None
        if isinstance(result, ToolReturn):
            return replace(result, return_value=vetted, content=None)
        return vetted

    async def _admit(self, ctx: RunContext[Any], name: str, params: dict[str, Any]) -> Decision:
        caller = await self.guard.identify(ctx)
        if not (_can_pause(ctx) if self.pause is None else self.pause):
            return await self.guard.admit(caller, name, params)
        # `ctx.tool_call_approved` only says that the run was resumed. The grant is in the store.
        if not (decision := await self.guard.check(caller, name, params, ctx.tool_call_id)):
            raise ApprovalRequired(pause_details(decision))
        return decision

    async def _rewritten(
        self,
        decision: Decision,
        before: dict[str, Any],
        args: dict[str, Any],
        ctx: RunContext[Any],
        tool: ToolsetTool[Any],
    ) -> dict[str, Any]:
        """The rewritten params, in the types that the tool declares."""
        after = decision.params
        try:
            typed = tool.args_validator.validate_python(
                after, strict=False, context=ctx.validation_context
            )
        except ValidationError as error:
            why = f"its rewritten params do not fit the tool: {error.errors()[0]['msg']}"
            await self.guard.abandon(decision, why, ran=False)
            raise not_run(why, "invalid_value") from error
        # JSON loses things (a `SecretStr` is masked), so what no hook touched stays as it was.
        untouched = (key for key in args if key in after and after[key] == before.get(key))
        return {**typed, **{key: args[key] for key in untouched}}


def _conversation(ctx: RunContext[Any]) -> Caller | None:
    if not ctx.conversation_id or ctx.conversation_id.startswith(_UNNAMED):
        return None
    return Caller(ctx.conversation_id, ctx.user_id)


def _can_pause(ctx: RunContext[Any]) -> bool:
    return ctx.agent is not None and not ctx.realtime and _defers(ctx.agent.output_type)


def _defers(output_type: object) -> bool:
    parts = output_type if isinstance(output_type, list | tuple) else get_args(output_type)
    return output_type is DeferredToolRequests or any(map(_defers, parts))


def _as_params(args: dict[str, Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    """The validated args as JSON, in the shape that the model was shown."""
    try:
        params: dict[str, Any] = to_jsonable_python(args, by_alias=True)
    except ValueError as error:
        raise not_run(f"its params are not JSON: {error}", "invalid_value") from error
    # The fields of a lone model argument are the tool's own params, and its name is not among them.
    fields = tool.tool_def.parameters_json_schema.get("properties", {})
    if len(params) == 1 and fields and params.keys().isdisjoint(fields):
        [lone] = params.values()
        if isinstance(lone, dict) and not lone.keys().isdisjoint(fields):
            return lone
    return params


def _shown(result: object) -> object:
    """All of the result that the model will see."""
    if not isinstance(result, ToolReturn):
        return result
    if result.content is None:
        return result.return_value
    return {"return_value": result.return_value, "content": result.content}
