"""LangChain and LangGraph: `create_agent(model, tools, middleware=[PlugwardMiddleware(host)])`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NoReturn, TypeVar

from msgspec import UNSET

from plugward.adapters._arguments import Arguments
from plugward.adapters._checker import (
    DEFAULT_WAIT,
    Caller,
    Checker,
    Resolver,
    logger,
    not_run,
    pause_details,
)
from plugward.adapters._conversation import Conversation
from plugward.adapters._frameworks import needs_extra, rely_on
from plugward.adapters._link import run_now
from plugward.adapters._running import Failed, Running, are_blocks, as_text
from plugward.adapters._tokens import ModelCalls
from plugward.host import Decision, Host, SyncHost

with needs_extra("langchain", "The LangChain adapter", "langchain", "langchain_core", "langgraph"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.messages import ToolMessage
    from langgraph.errors import GraphInterrupt, ParentCommand
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.runtime import Runtime
    from langgraph.types import Command, interrupt

    from plugward.adapters.langchain._models import AskModel, ModelAnswer, call_model, expect
    from plugward.adapters.langchain._nodes import refuse_sync_runs
    from plugward.adapters.langchain._tools import Watched, answers_in, reader_of

__all__ = ["PlugwardMiddleware"]

T = TypeVar("T")

_CHECKPOINTER = "__pregel_checkpointer"
_RESUMING = "__pregel_resuming"

_Checker = Checker[ToolCallRequest]
_Request = ModelRequest[Any]
_ToolAnswer = ToolMessage | Command[Any]
_RunTool = Callable[[ToolCallRequest], Awaitable[_ToolAnswer]]


class PlugwardMiddleware(AgentMiddleware[Any, Any]):
    """Checks each tool call of an agent with `host`, and reports its outcome. List it last.

    `caller` names the session; by default it is the `thread_id` of the run's `configurable`, and
    `user_id` there is the principal. An approval interrupts the graph if `pause` is true, which by
    default it is when the graph has a checkpointer. Otherwise the call waits for `wait` seconds.
    `offer_tools` gives the agent the plugins' tools.

    `models` checks the calls to the model too. `transcript` records the turns and delivers
    injections. `hide_tools` keeps from the model the tools that the caller can never use.
    """

    def __init__(
        self,
        host: Host | SyncHost,
        *,
        caller: Resolver[ToolCallRequest] | None = None,
        pause: bool | None = None,
        wait: float = DEFAULT_WAIT,
        offer_tools: bool = False,
        models: bool | ModelCalls = False,
        transcript: bool = False,
        hide_tools: bool = False,
    ) -> None:
        super().__init__()
        probes = {
            _CHECKPOINTER: lambda: _config_key("CHECKPOINTER") == _CHECKPOINTER,
            _RESUMING: lambda: _config_key("RESUMING") == _RESUMING,
        }
        rely_on("langgraph", probes)
        hint = "put thread_id in the run's configurable, or pass caller to PlugwardMiddleware"
        resolver = _thread if caller is None else caller
        self._checker = Checker(host, resolver, hint, wait=wait, offer_tools=offer_tools)
        self._conversation = Conversation(self._checker, models, transcript, hide_tools)
        self._pause = pause
        if transcript:  # LangChain adds a step to the graph for each hook that a class has
            self.__class__ = type(type(self).__name__, (_Listening, type(self)), {})

    async def awrap_model_call(self, request: _Request, handler: AskModel) -> ModelAnswer:
        return await _model_call(self._conversation, request, handler)

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], ModelResponse[Any]]
    ) -> ModelAnswer:
        return run_now(_model_call(self._blocking(), request, _awaitable(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: _RunTool) -> _ToolAnswer:
        return await self._tool_call(self._checker, request, handler)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolAnswer]
    ) -> _ToolAnswer:
        return run_now(self._tool_call(self._blocking().checker, request, _awaitable(handler)))

    def _blocking(self) -> Conversation[ToolCallRequest]:
        if not isinstance(self._checker.host, SyncHost):
            raise NotImplementedError("a synchronous run needs a SyncHost; or use ainvoke")
        return self._conversation.blocking()

    async def _tool_call(
        self, checker: _Checker, request: ToolCallRequest, handler: _RunTool
    ) -> _ToolAnswer:
        call = request.tool_call
        try:
            if call["name"] in checker.offered:
                decision = await self._admit(checker, request, Arguments(call["args"]))
                return _answer(request, as_text(await checker.running(decision).run_offered()))
            arguments = Arguments(call["args"], reader_of(request))
            decision = await self._admit(checker, request, arguments)
            args = arguments.for_tool
            checked = request.override(tool_call={**call, "args": args})
            if watched := request.tool and Watched(request.tool, args):
                checked = checked.override(tool=watched.tool)
            handoff = None
            async with checker.running(decision, GraphInterrupt) as running:
                try:
                    result = await handler(checked)
                except ParentCommand as command:  # a result, on its way to a graph further out
                    handoff, result = command, command.args[0]
            returned = watched.returned if watched else UNSET
            await _vet(running, answers_in(result, call["id"]), returned)
        except Failed as failure:
            return _failed(request, failure)
        if handoff:
            raise handoff
        return result

    async def _admit(
        self, checker: _Checker, request: ToolCallRequest, arguments: Arguments
    ) -> Decision:
        call, caller = request.tool_call, await checker.identify(request)
        can_pause = _configurable(request).get(_CHECKPOINTER) not in (None, False)
        if not (can_pause if self._pause is None else self._pause):
            return await checker.admit(caller, call["name"], arguments)
        # A resume replays this method. A pending check charges nothing, so only the last one does.
        resumed = _configurable(request).get(_RESUMING)
        held = await checker.held(caller, call["id"]) if resumed else ()
        if not (decision := await checker.check(caller, call["name"], arguments, call["id"], held)):
            _interrupt(decision)
        with suppress(GraphInterrupt):  # or the tool's own `interrupt` would get our answers
            if decision.approval_id:
                _interrupt(decision)
            for _ in held:  # Without an approval it can be resumed again, with the tool's answers.
                interrupt(pause_details(decision))
        return decision


class _Listening(AgentMiddleware[Any, Any]):
    """Only at the start of a run is a human message surely the user's. Tools can add them too."""

    async def abefore_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        expect(state)
        return await super().abefore_agent(state, runtime)

    def before_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        expect(state)
        return super().before_agent(state, runtime)


async def _model_call(
    conversation: Conversation[ToolCallRequest], request: _Request, handler: AskModel
) -> ModelAnswer:
    if offered := conversation.checker.offered:
        own = [tool for tool in request.tools if getattr(tool, "name", None) not in offered]
        functions = (
            {"name": tool.name, "description": tool.description, "parameters": tool.schema}
            for tool in offered.values()
        )
        added = [{"type": "function", "function": function} for function in functions]
        request = request.override(tools=[*own, *added])
    if conversation.is_on:
        return await call_model(conversation, request, handler)
    return await handler(request)


def _awaitable(handler: Callable[[Any], T]) -> Callable[[Any], Awaitable[T]]:
    @wraps(handler)
    async def call(request: Any) -> T:
        return handler(request)

    return call


def _failed(request: ToolCallRequest, failure: Failed) -> ToolMessage:
    return _answer(request, failure.message, status="error", artifact={"plugward": failure.details})


def _answer(request: ToolCallRequest, text: str, **fields: Any) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], **fields)


def _refuse_sync_run(request: ToolCallRequest, handler: object) -> ToolMessage:
    why = "a synchronous run cannot be checked; use ainvoke, or give the node wrap_tool_call too"
    logger.error("refused a call: %s", why)
    return _failed(request, not_run(why, "not_allowed"))


refuse_sync_runs(PlugwardMiddleware, _refuse_sync_run)


async def _vet(running: Running, answers: list[dict[str, Any]], returned: Any) -> None:
    contents = [answer["content"] for answer in answers]
    content = contents[0] if len(contents) == 1 else contents or None
    if any(answer.get("status") == "error" for answer in answers):
        running.error = as_text(content)
    # LangChain writes what is not JSON, such as a model, with `str`, which nobody can read back.
    lost = not isinstance(returned, str) and content == str(returned)
    vetted = await running.finish(content, returned=returned if lost else UNSET)
    for answer in answers if vetted is not content else ():
        answer["content"] = vetted if are_blocks(vetted) else as_text(vetted)


def _config_key(name: str) -> object:
    from langgraph._internal import _constants

    return getattr(_constants, f"CONFIG_KEY_{name}")


def _interrupt(decision: Decision) -> NoReturn:
    """Pass over the values of earlier resumes: none of them is a grant."""
    while True:
        interrupt(pause_details(decision))


def _configurable(request: ToolCallRequest) -> dict[str, Any]:
    return request.runtime.config.get("configurable", {})


def _thread(request: ToolCallRequest) -> Caller | None:
    thread, user = map(_configurable(request).get, ("thread_id", "user_id"))
    return (
        None if thread in (None, "") else Caller(str(thread), None if user is None else str(user))
    )
