"""Google ADK: `App(name=..., root_agent=agent, plugins=[PlugwardPlugin(host)])`."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from plugward.adapters._guard import (
    DEFAULT_WAIT,
    Caller,
    Failed,
    Guard,
    Resolver,
    as_text,
    logger,
    needs_extra,
    not_run,
    pause_details,
)
from plugward.host import Decision, Host, Operation

with needs_extra("adk", "The Google ADK adapter", "google"):
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.plugins import BasePlugin
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.base_toolset import BaseToolset
    from google.adk.tools.tool_context import ToolContext
    from google.genai.types import FunctionDeclaration

__all__ = ["PlugwardPlugin"]


@dataclass
class _Running:
    """An allowed call, between ADK's callbacks."""

    decision: Decision
    caller: Caller
    adk_session: str
    over: bool = False


class PlugwardPlugin(BasePlugin):
    """Checks each tool call of an app with `host`, and reports its outcome.

    `caller` names the session; by default it is `APP:USER:SESSION`, and the user is the principal.
    An agent behind an `AgentTool` gets a child of that session. An approval asks for a tool
    confirmation if `pause` is true and the run can be resumed. Otherwise the call waits for `wait`
    seconds. Put `toolset` among an agent's tools to give it the plugins' tools.
    """

    def __init__(
        self,
        host: Host,
        *,
        caller: Resolver[ToolContext] | None = None,
        pause: bool = True,
        wait: float = DEFAULT_WAIT,
    ) -> None:
        super().__init__(name="plugward")
        hint = "the caller of PlugwardPlugin must return one"
        resolver = _stored_session if caller is None else caller
        self._guard = Guard(host, resolver, hint, wait=wait, offer_tools=True)
        self._pause = pause
        self._running = WeakKeyDictionary[ToolContext, _Running]()
        self._enclosing = ContextVar[_Running | None]("plugward_enclosing_call", default=None)
        self.toolset: BaseToolset = _Toolset(self._guard, self._running)

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        confirmation = tool_context.tool_confirmation
        asks_itself = await tool.check_require_confirmation(tool_args, tool_context) is True
        if asks_itself and confirmation is None:
            # ADK would ask after this callback and then repeat it, so one run would pay twice.
            return _confirm(tool_context, f"Confirm the call of {tool.name}")
        we_asked = confirmation is not None and _we_asked(tool_context)
        try:
            if confirmation and not confirmation.confirmed and (asks_itself or we_asked):
                raise not_run("its confirmation was rejected", "approval_refused")
            child = self._child(tool_context)
            caller = child or await self._guard.identify(tool_context)
            call, call_id = (caller, tool.name, tool_args), tool_context.function_call_id
            live = tool_context.get_invocation_context().live_request_queue is not None
            if self._pause and not (child or live or confirmation):  # a call pauses only once
                decision = await self._guard.check(*call, call_id)
            else:
                decision = await self._guard.admit(*call, call_id if we_asked else None)
        except Failed as failure:
            return _response(failure)
        if not decision:
            return _confirm(tool_context, decision.reason or "", pause_details(decision))
        tool_args.clear()
        tool_args.update(decision.params)
        self._running[tool_context] = _Running(decision, caller, tool_context.session.id)
        self._enclosing.set(self._running[tool_context])
        return None

    async def after_tool_callback(
        self,
        *,
        tool: BaseTool,
        tool_args: dict[str, Any],
        tool_context: ToolContext,
        result: dict[str, Any],
    ) -> dict[str, Any] | None:
        if (decision := self._finish(tool_context)) is None or isinstance(tool, _Offered):
            return None
        if tool_args != decision.params:
            logger.warning("decision %s: the args were changed after the check", decision.id)
        error = result.get("error") if isinstance(result, dict) else None
        try:
            vetted = await self._guard.report(decision, result, as_text(error) if error else None)
        except Failed as failure:
            return _response(failure)
        if vetted is result:
            return None  # so that the callbacks after this one run
        return vetted if isinstance(vetted, dict) and vetted else {"result": vetted}

    async def on_tool_error_callback(
        self,
        *,
        tool: BaseTool,
        tool_args: dict[str, Any],
        tool_context: ToolContext,
        error: BaseException,
    ) -> dict[str, Any] | None:
        if (decision := self._finish(tool_context)) is None or isinstance(tool, _Offered):
            return None
        if isinstance(error, asyncio.CancelledError):
            await self._guard.abandon(decision, "the call was cancelled")
            return None
        try:
            await self._guard.report(decision, error=error)
        except Failed as failure:
            return _response(failure)
        return None

    def _finish(self, context: ToolContext) -> Decision | None:
        if (call := self._running.pop(context, None)) is None:
            return None
        call.over = True
        return call.decision

    def _child(self, context: ToolContext) -> Caller | None:
        """The caller, if this run was started by a tool. Its ADK session is new, and thrown away.

        The key is the same for each delegation, so that a retry finds its approval.
        """
        outer = self._enclosing.get()
        if outer is None or outer.over or outer.adk_session == context.session.id:
            return None
        parent = outer.caller.session_key
        return Caller(f"{parent}:{_escaped(context.agent_name)}", outer.caller.principal, parent)


class _Toolset(BaseToolset):
    def __init__(
        self, guard: Guard[ToolContext], running: WeakKeyDictionary[ToolContext, _Running]
    ) -> None:
        super().__init__()
        self.guard, self.running = guard, running

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        return [_Offered(self, operation) for operation in self.guard.offered.values()]


class _Offered(BaseTool):
    def __init__(self, toolset: _Toolset, operation: Operation) -> None:
        super().__init__(name=operation.name, description=operation.description)
        self._toolset, self._schema = toolset, operation.schema

    def _get_declaration(self) -> FunctionDeclaration:
        return FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._schema
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        try:
            if (call := self._toolset.running.get(tool_context)) is None:
                raise not_run("PlugwardPlugin is not among this app's plugins", "not_allowed")
            return await self._toolset.guard.run_offered(call.decision)
        except Failed as failure:
            return _response(failure)


def _stored_session(context: ToolContext) -> Caller:
    # An ADK session id is unique only for one app and user.
    session = context.session
    key = ":".join(map(_escaped, (session.app_name, session.user_id, session.id)))
    return Caller(key, session.user_id)


def _escaped(part: str) -> str:
    return part.replace("%", "%25").replace(":", "%3A")


def _we_asked(context: ToolContext) -> bool:
    """Whether the confirmation that this call was resumed with is for one of our approvals."""
    for event in reversed(context.session.events):
        if asked := event.actions.requested_tool_confirmations.get(context.function_call_id or ""):
            return isinstance(asked.payload, dict) and "plugward" in asked.payload
    return False


def _confirm(context: ToolContext, hint: str, payload: object = None) -> dict[str, Any]:
    context.request_confirmation(hint=hint, payload=payload)
    context.actions.skip_summarization = True
    return {"error": f"The call has not run yet: {hint}"}


def _response(failure: Failed) -> dict[str, Any]:
    return {"error": failure.message, "plugward": failure.details}
