"""pydantic-ai: `Agent(model, capabilities=[PlugwardCapability(host)])`."""

from dataclasses import dataclass, replace
from functools import partial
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
            args = _Args(tool_args, ctx, tool)
            decision = await self._admit(ctx, name, args.params)
            if name in guard.offered:
                return await guard.run_offered(decision)
            try:
                tool_args = args.typed(decision.params)
            except ValidationError as error:
                why = f"its rewritten params do not fit the tool: {error.errors()[0]['msg']}"
                await guard.abandon(decision, why, ran=False)
                raise not_run(why, "invalid_value") from error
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


class _Args:
    """A call's validated args, and as `params` their JSON in the shape that the model was shown."""

    def __init__(self, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> None:
        self._args = args
        self._validate = partial(
            tool.args_validator.validate_python, strict=False, context=ctx.validation_context
        )
        try:
            self.params: dict[str, Any] = to_jsonable_python(args, by_alias=True)
        except ValueError as error:
            raise not_run(f"its params are not JSON: {error}", "invalid_value") from error
        self._lone = self._is_lone_model(tool.tool_def.parameters_json_schema.get("properties", {}))
        if self._lone:
            [self.params] = self.params.values()

    def typed(self, params: dict[str, Any]) -> dict[str, Any]:
        """The args for the checked `params`.

        JSON loses things (a `SecretStr` is masked), so what no hook changed stays as it was.
        """
        if params == self.params:
            return self._args
        holder = next(iter(self._args.values())) if self._lone else self._args
        values = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        both = params.keys() & self.params.keys() & values.keys()
        kept = {key: values[key] for key in both if params[key] == self.params[key]}
        if self._lone:
            return dict(self._validate(params | kept))
        return dict(self._validate(params)) | kept

    def _is_lone_model(self, fields: dict[str, Any]) -> bool:
        """Whether the tool takes one model, whose fields pydantic-ai shows as the tool's params."""
        if len(self._args) != 1:
            return False
        [value], [(name, json)] = self._args.values(), self.params.items()
        if not isinstance(json, dict):
            return False
        if not isinstance(value, dict):
            return name not in fields or json.keys() == fields.keys()
        # A `TypedDict`, or an extra key that a lax tool lets through and a policy must not misread.
        try:
            return name not in fields and bool(self._validate(value) == self._args)
        except ValidationError:
            return False


def _conversation(ctx: RunContext[Any]) -> Caller | None:
    if not ctx.conversation_id or ctx.conversation_id.startswith(_UNNAMED):
        return None
    return Caller(ctx.conversation_id, ctx.user_id)


def _can_pause(ctx: RunContext[Any]) -> bool:
    return ctx.agent is not None and not ctx.realtime and _defers(ctx.agent.output_type)


def _defers(output_type: object) -> bool:
    parts = output_type if isinstance(output_type, list | tuple) else get_args(output_type)
    return output_type is DeferredToolRequests or any(map(_defers, parts))


def _shown(result: object) -> object:
    """All of the result that the model will see."""
    if not isinstance(result, ToolReturn):
        return result
    if result.content is None:
        return result.return_value
    return {"return_value": result.return_value, "content": result.content}
