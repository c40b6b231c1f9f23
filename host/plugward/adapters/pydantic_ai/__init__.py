"""pydantic-ai: `Agent(model, capabilities=[PlugwardCapability(host)])`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

from plugward.adapters._arguments import Arguments, Json, by_remote_schema, spelling
from plugward.adapters._checker import (
    DEFAULT_WAIT,
    Caller,
    Checker,
    Resolver,
    not_run,
    pause_details,
)
from plugward.adapters._conversation import Conversation
from plugward.adapters._frameworks import needs_extra
from plugward.adapters._running import Failed, current
from plugward.adapters._tokens import ModelCalls
from plugward.host import Decision, Host, SyncHost

with needs_extra("pydantic-ai", "The pydantic-ai adapter", "pydantic_ai", "pydantic_core"):
    from pydantic_ai import (
        AbstractToolset,
        ApprovalRequired,
        CallDeferred,
        DeferredToolRequests,
        ModelResponse,
        ModelRetry,
        RunContext,
        ToolCallPart,
        ToolDefinition,
        ToolFailed,
        ToolReturn,
        ToolsetTool,
        WrapperToolset,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, CombinedCapability
    from pydantic_core import SchemaValidator, ValidationError, core_schema

    from plugward.adapters._validated import plain_params, refusing
    from plugward.adapters.pydantic_ai._models import PLUMBING, ModelHooks

__all__ = ["PlugwardCapability"]

_UNNAMED = "unnamed-"
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())
_MARK = "plugward"  # in the metadata of each tool that runs through `_GuardedToolset`

_written: ContextVar[tuple[Json, Json]] = ContextVar("plugward_written")
"""The args of the current call as the model wrote them, and as they were validated."""
_checked: ContextVar[tuple[str, Json] | None] = ContextVar("plugward_checked", default=None)
"""The id and args of a call that passed the gate in a hook."""


class PlugwardCapability(AbstractCapability[Any]):
    """Checks each tool call of an agent with `host`, and reports its outcome.

    `caller` names the session; by default it is the run's `conversation_id`, and its `user_id` is
    the principal. An approval ends the run with `DeferredToolRequests` if `pause` is true, which by
    default it is when the agent's `output_type` has that type. Otherwise the call waits for `wait`
    seconds. `offer_tools` gives the agent the plugins' tools.

    `models` checks the calls to the model too. `transcript` records the turns and delivers
    injections. `hide_tools` keeps from the model the tools that the caller can never use.
    """

    def __init__(
        self,
        host: Host | SyncHost,
        *,
        caller: Resolver[RunContext[Any]] | None = None,
        pause: bool | None = None,
        wait: float = DEFAULT_WAIT,
        offer_tools: bool = False,
        models: bool | ModelCalls = False,
        transcript: bool = False,
        hide_tools: bool = False,
    ) -> None:
        super().__init__()
        hint = "pass conversation_id to the run, or caller to PlugwardCapability"
        resolver = _conversation if caller is None else caller
        checker = Checker(host, resolver, hint, wait=wait, offer_tools=offer_tools)
        self._gate, self._by_conversation = _Gate(checker, pause), caller is None
        self._conversation = Conversation(checker, models, transcript, hide_tools)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a host cannot be written in an agent spec

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_default_conversation_id(self, run_id: str) -> str | None:
        # Left alone, pydantic-ai makes up an id that looks like any other: a fresh budget each run.
        return _UNNAMED + run_id if self._by_conversation else None

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        if not self._conversation.is_on:
            return self
        return CombinedCapability([ModelHooks(self._conversation, ctx), self])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # A toolset is called after every capability's tool hooks, any of which may change the args.
        return _GuardedToolset(toolset, self._gate)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Json,
        handler: Callable[[Json], Awaitable[Any]],
    ) -> Any:
        """A tool that another capability's wrapper adds never reaches our toolset."""
        _written.set((call.args_as_dict(), dict(args)))
        if (tool_def.metadata or {}).get(_MARK) or tool_def.tool_kind in PLUMBING:
            return await handler(args)

        async def run(checked: Json) -> Any:
            token = _checked.set((call.tool_call_id, deepcopy(checked)))
            try:
                return await handler(checked)
            finally:
                _checked.reset(token)

        tools = ctx.tool_manager and ctx.tool_manager.tools
        if (tool := (tools or {}).get(call.tool_name)) is None:
            raise ToolFailed("The call was denied: its tool is not among those of the run")
        return await self._gate.call(ctx, tool_def, tool.args_validator, args, run)

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Json
    ) -> Json:
        if (checked := _checked.get()) and checked[0] == call.tool_call_id and checked[1] != args:
            raise ToolFailed("The call was denied: a capability changed its args after the check")
        return args

    async def on_tool_execute_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Json,
        error: Exception,
    ) -> Any:
        """Another capability may yet make a result of it."""
        if (checked := _checked.get()) and checked[0] == call.tool_call_id and (own := current()):
            own.error = error
        raise error


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    gate: "_Gate"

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
            for name, tool in self.gate.checker.offered.items()
        }
        tools = await super().get_tools(ctx) | offered
        return {name: _marked(tool) for name, tool in tools.items()}

    async def call_tool(
        self, name: str, tool_args: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        def run(args: Json) -> Awaitable[Any]:
            return self.wrapped.call_tool(name, args, ctx, tool)

        tool_def = replace(tool.tool_def, name=name)
        return await self.gate.call(ctx, tool_def, tool.args_validator, tool_args, run)


def _marked(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    metadata = {**(tool.tool_def.metadata or {}), _MARK: True}
    return replace(tool, tool_def=replace(tool.tool_def, metadata=metadata))


@dataclass
class _Gate:
    checker: Checker[RunContext[Any]]
    pause: bool | None

    async def call(
        self,
        ctx: RunContext[Any],
        tool: ToolDefinition,
        validator: Any,
        args: Json,
        run: Callable[[Json], Awaitable[Any]],
    ) -> Any:
        checker, retry = self.checker, False
        try:
            if tool.name in checker.offered:
                decision = await self._admit(ctx, tool.name, Arguments(args))
                return await checker.running(decision).run_offered()
            arguments = _Args(args, ctx, tool, validator).arguments
            decision = await self._admit(ctx, tool.name, arguments)
            async with checker.running(decision, ApprovalRequired, CallDeferred) as running:
                try:
                    result = await run(arguments.for_tool)
                except (ModelRetry, ToolFailed) as failure:
                    retry = isinstance(failure, ModelRetry)
                    if decision.notice:
                        raise type(failure)(running.told(failure.message)) from failure
                    raise
                except CallDeferred:
                    # Its work goes on elsewhere, so it must not be refunded as a failure.
                    if not running.awaited:
                        with suppress(Failed):  # there is no result to withhold
                            await running.finish(None)
                    raise
            shown = _shown(result)
            if (vetted := await running.finish(shown)) is shown:
                return result
        except Failed as failure:
            again = retry and failure.code == "tool_failed"
            raise (ModelRetry if again else ToolFailed)(failure.message) from None
        if isinstance(result, ToolReturn):
            return replace(result, return_value=vetted, content=None)
        return vetted

    async def _admit(self, ctx: RunContext[Any], name: str, arguments: Arguments) -> Decision:
        caller = await self.checker.identify(ctx)
        if not (_can_pause(ctx) if self.pause is None else self.pause):
            return await self.checker.admit(caller, name, arguments)
        # `ctx.tool_call_approved` only says that the run was resumed. The grant is in the store.
        call_id = ctx.tool_call_id
        held = await self.checker.held(caller, call_id) if _is_resumed(ctx) else ()
        if not (decision := await self.checker.check(caller, name, arguments, call_id, held)):
            raise ApprovalRequired(pause_details(decision))
        return decision


class _Args:
    """A call's validated args, and their JSON in the shape that the model was shown."""

    def __init__(
        self, args: Json, ctx: RunContext[Any], tool: ToolDefinition, validator: Any
    ) -> None:
        self._args, schema = args, tool.parameters_json_schema
        self._validate = partial(
            validator.validate_python, strict=False, context=ctx.validation_context
        )
        fields = schema.get("properties", {})
        written, validated = _written.get(({}, {}))
        self._optional = optional = fields.keys() - schema.get("required", ())
        self._made = [
            key
            for key in optional & args.keys() & validated.keys()
            if "default" not in fields[key] and args[key] == validated[key]
        ]
        self._params = plain_params(args, written, self._made, reveal=False)
        if lost := args.keys() - self._params.keys() - optional:
            raise not_run(f"its param {min(lost)!r} is not JSON", "invalid_value")
        self._lone = bool(self._params) and self._is_lone_model(fields)
        if self._lone:
            self._params = self._plain(args, written)
        # The tools of an MCP server, and those made from a schema, accept any object.
        validates = getattr(validator, "title", "") not in ("any", "dict[any,any]", "dict[str,any]")
        self.arguments = Arguments(
            self._params, self._read if validates else by_remote_schema(schema)
        )

    def _read(self, params: Json) -> tuple[Json, Json]:
        """JSON loses things (a `SecretStr` is masked), so what no hook changed stays as it was."""
        before = self._params
        if spelling(params) == spelling(before):
            return params, self._args
        holder = self._unwrapped(self._args)
        values = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        both = params.keys() & before.keys() & values.keys()
        kept = {key: values[key] for key in both if spelling(params[key]) == spelling(before[key])}
        # A default of `None` need not be valid input, as in `limit: int = None`.
        given = {
            k: v
            for k, v in params.items()
            if v is not None or k not in kept.keys() & self._optional
        }
        with refusing():
            args = self._validate(given | kept) if self._lone else self._validate(given) | kept
        return self._plain(args, params), args

    def _plain(self, args: Json, written: Json) -> Json:
        given = dict.fromkeys(args, written) if self._lone else written
        params: Json = self._unwrapped(plain_params(args, given, self._made, reveal=False))
        return params

    def _unwrapped(self, args: Json) -> Any:
        return next(iter(args.values())) if self._lone else args

    def _is_lone_model(self, fields: dict[str, Any]) -> bool:
        """Whether the tool takes one model, whose fields pydantic-ai shows as the tool's params."""
        if len(self._args) != 1:
            return False
        [value], [(name, json)] = self._args.values(), self._params.items()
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


def _is_resumed(ctx: RunContext[Any]) -> bool:
    """A run that is given a history with open calls makes them too, with nothing approved."""
    runs = (m.run_id for m in reversed(ctx.messages) if isinstance(m, ModelResponse))
    return ctx.tool_call_approved or next(runs, None) != ctx.run_id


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
