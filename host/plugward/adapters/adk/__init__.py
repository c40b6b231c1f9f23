"""Google ADK: `App(name=..., root_agent=agent, plugins=[PlugwardPlugin(host)])`."""

import asyncio
from typing import Any

from plugward.adapters._arguments import Json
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
from plugward.adapters._running import Failed
from plugward.adapters._tokens import ModelCalls
from plugward.host import Host, SyncHost

with needs_extra("adk", "The Google ADK adapter", "google"):
    from google.adk.agents import InvocationContext
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.plugins import BasePlugin
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.base_toolset import BaseToolset
    from google.adk.tools.tool_context import ToolContext

    from plugward.adapters.adk import _calls as calls
    from plugward.adapters.adk._models import hear, watch_models
    from plugward.adapters.adk._tools import interruption, require_private_names, stream_notice

__all__ = ["PlugwardPlugin"]


class PlugwardPlugin(BasePlugin):
    """Checks each tool call of an app with `host`, and reports its outcome.

    `caller` names the session; by default it is `APP:USER:SESSION`, and the user is the principal.
    An agent behind an `AgentTool` gets a child of that session. An approval asks for a tool
    confirmation if `pause` is true and the run can be resumed. Otherwise the call waits for `wait`
    seconds. Put `toolset` among an agent's tools to give it the plugins' tools.

    `models` checks the calls to the model too. `transcript` records the turns and delivers
    injections. `hide_tools` keeps from the model the tools that the caller can never use.
    """

    def __init__(
        self,
        host: Host | SyncHost,
        *,
        caller: Resolver[ToolContext] | None = None,
        pause: bool = True,
        wait: float = DEFAULT_WAIT,
        models: bool | ModelCalls = False,
        transcript: bool = False,
        hide_tools: bool = False,
    ) -> None:
        super().__init__(name="plugward")
        require_private_names()
        hint = "the caller of PlugwardPlugin must return one"
        resolver = _stored_session if caller is None else caller
        self._checker = Checker(host, resolver, hint, wait=wait, offer_tools=True)
        self._pause = pause
        self.toolset: BaseToolset = _Toolset(self._checker)
        # A run that a tool has started is a child, whatever `resolver` would say.
        of_runs = Checker(host, self._caller_of, hint, wait=wait)
        self._conversation = Conversation(of_runs, models, transcript, hide_tools)
        if self._conversation.is_on:
            watch_models()

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        await hear(self._conversation, invocation_context)

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        confirmation = tool_context.tool_confirmation
        asks_itself = await tool.check_require_confirmation(tool_args, tool_context) is True
        if asks_itself and confirmation is None:
            # ADK would ask after this callback and then repeat it, so one run would pay twice.
            return _confirm(tool_context, f"Confirm the call of {tool.name}")
        asked_as = _asked_as(tool_context) if confirmation else None
        try:
            if confirmation and not confirmation.confirmed and (asks_itself or asked_as):
                raise not_run("its confirmation was rejected", "approval_refused")
            child = self._child(tool_context)
            caller = child or await self._checker.identify(tool_context)
            arguments = calls.arguments_of(tool, tool_args)
            call = caller, tool.name, arguments
            # ADK resumes a call only once, whether the pause was its own or that of one inside it.
            resumed = bool(confirmation or ((outer := calls.enclosing()) and outer.resumed))
            if self._pause and not (child or _is_live(tool_context) or resumed):
                decision = await self._checker.check(*call, tool_context.function_call_id)
            else:
                held = await self._checker.held(caller, asked_as)
                decision = await self._checker.admit(*call, asked_as, held=held)
            if not decision:
                return _confirm(tool_context, decision.reason or "", pause_details(decision))
            running = self._checker.running(decision, interruption()).skip_if_abandoned()
        except Failed as failure:
            return calls.response(failure)
        args = calls.put(arguments.for_tool, into=tool_args)
        session = tool_context.session.id
        calls.watch(
            tool_context,
            calls.Call(self, self._checker, tool, running, caller, args, session, resumed),
        )
        return None

    # These two report a call that never came to the tool's `run_async`: one that a later
    # callback answered, or `stop_streaming`, which live mode carries out by itself.

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: Json, tool_context: ToolContext, result: Json
    ) -> Json | None:
        live = _is_live(tool_context)
        if live and result == stream_notice():
            return None  # the tool is yet to run
        if (running := calls.unreported(tool_context)) is None:
            return None
        running.ran = live and tool.name == "stop_streaming"
        vetted = await calls.vet(running, result)
        return None if vetted is result else vetted  # `None` lets the later callbacks run

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: Json, tool_context: ToolContext, error: BaseException
    ) -> Json | None:
        if (running := calls.unreported(tool_context)) is None:
            return None
        try:
            cancelled = isinstance(error, asyncio.CancelledError)
            await (running.cancel() if cancelled else running.fail(error))
        except Failed as failure:
            return calls.response(failure)
        return None

    async def _caller_of(self, context: ToolContext) -> Caller:
        return self._child(context) or await self._checker.identify(context)

    def _child(self, context: ToolContext) -> Caller | None:
        """The caller, if this run was started by a tool. Its ADK session is new, and thrown away.

        The key is the same for each delegation, so that a retry finds its approval.
        """
        outer = calls.enclosing()
        if outer is None or outer.adk_session == context.session.id:
            return None
        parent = outer.caller.session_key
        key = f"{parent}:{_escaped(context.agent_name)}"
        return Caller(key, outer.caller.principal, parent, attrs=outer.caller.attrs)


class _Toolset(BaseToolset):
    def __init__(self, checker: Checker[ToolContext]) -> None:
        super().__init__()
        self.checker = checker

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        return [calls.Offered(operation) for operation in self.checker.offered.values()]


def _is_live(context: ToolContext) -> bool:
    return context.get_invocation_context().live_request_queue is not None


def _stored_session(context: ToolContext) -> Caller:
    # An ADK session id is unique only for one app and user.
    session = context.session
    key = ":".join(map(_escaped, (session.app_name, session.user_id, session.id)))
    return Caller(key, session.user_id)


def _escaped(part: str) -> str:
    return part.replace("%", "%25").replace(":", "%3A")


def _asked_as(context: ToolContext) -> str | None:
    """If this call was resumed with a confirmation that we asked for: its id at that time.

    A workflow's tool node asks in another way than an agent, and gets a new id when it resumes.
    """
    for event in reversed(context.session.events):
        payloads = [
            request.args.get("payload", {}).get("confirmation_payload")
            for request in event.get_function_calls()
            if request.args and request.id == f"wf_tool_confirmation:{context.node_path}"
        ]
        if asked := event.actions.requested_tool_confirmations.get(context.function_call_id or ""):
            payloads.append(asked.payload)
        match payloads:
            case [{"plugward": dict(about)}]:
                return about.get("call_id", context.function_call_id)
            case [_]:
                return None
    return None


def _confirm(context: ToolContext, hint: str, payload: object = None) -> dict[str, Any]:
    context.request_confirmation(hint=hint, payload=payload)
    context.actions.skip_summarization = True
    return {"error": f"The call has not run yet: {hint}"}
