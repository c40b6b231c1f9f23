"""LangChain and LangGraph: `create_agent(model, tools, middleware=[PlugwardMiddleware(host)])`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn

from plugward.adapters._guard import (
    DEFAULT_WAIT,
    Caller,
    Failed,
    Guard,
    Resolver,
    are_blocks,
    as_text,
    needs_extra,
    pause_details,
)
from plugward.host import Decision, Host

with needs_extra("langchain", "The LangChain adapter", "langchain", "langchain_core", "langgraph"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.messages import ToolMessage
    from langgraph.errors import GraphInterrupt, ParentCommand
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command, interrupt

__all__ = ["PlugwardMiddleware"]

_CHECKPOINTER = "__pregel_checkpointer"


class PlugwardMiddleware(AgentMiddleware[Any, Any]):
    """Checks each tool call of an agent with `host`, and reports its outcome. List it last.

    `caller` names the session; by default it is the `thread_id` of the run's `configurable`, and
    `user_id` there is the principal. An approval interrupts the graph if `pause` is true, which by
    default it is when the graph has a checkpointer. Otherwise the call waits for `wait` seconds.
    `offer_tools` gives the agent the plugins' tools.
    """

    def __init__(
        self,
        host: Host,
        *,
        caller: Resolver[ToolCallRequest] | None = None,
        pause: bool | None = None,
        wait: float = DEFAULT_WAIT,
        offer_tools: bool = False,
    ) -> None:
        super().__init__()
        hint = "put thread_id in the run's configurable, or pass caller to PlugwardMiddleware"
        resolver = _thread if caller is None else caller
        self._guard = Guard(host, resolver, hint, wait=wait, offer_tools=offer_tools)
        self._pause = pause

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if offered := self._guard.offered:
            own = [tool for tool in request.tools if getattr(tool, "name", None) not in offered]
            functions = (
                {"name": tool.name, "description": tool.description, "parameters": tool.schema}
                for tool in offered.values()
            )
            added = [{"type": "function", "function": function} for function in functions]
            request = request.override(tools=[*own, *added])
        return await handler(request)

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        guard, call = self._guard, request.tool_call
        answers: dict[str, Any] = {"tool_call_id": call["id"], "name": call["name"]}
        try:
            decision = await self._admit(request)
            if call["name"] in guard.offered:
                return ToolMessage(as_text(await guard.run_offered(decision)), **answers)
            checked = request.override(tool_call={**call, "args": decision.params})
            handoff = None
            async with guard.running(decision, pauses=(GraphInterrupt,)):
                try:
                    result = await handler(checked)
                except ParentCommand as command:  # a result, on its way to a graph further out
                    handoff, result = command, command.args[0]
            await self._vet(decision, _answer_in(result, call["id"]))
        except Failed as failure:
            artifact = {"plugward": failure.details}
            return ToolMessage(failure.message, status="error", artifact=artifact, **answers)
        if handoff:
            raise handoff
        return result

    async def _admit(self, request: ToolCallRequest) -> Decision:
        guard, call = self._guard, request.tool_call
        caller = await guard.identify(request)
        can_pause = _configurable(request).get(_CHECKPOINTER) not in (None, False)
        if not (can_pause if self._pause is None else self._pause):
            return await guard.admit(caller, call["name"], call["args"])
        # A resume replays this method. A pending check charges nothing, so only the last one does.
        if not (decision := await guard.check(caller, call["name"], call["args"], call["id"])):
            _interrupt(decision)
        if decision.approval_id:
            with suppress(GraphInterrupt):  # or the tool's own `interrupt` would get our answers
                _interrupt(decision)
        return decision

    async def _vet(self, decision: Decision, message: ToolMessage | None) -> None:
        content = message.content if message else None
        error = as_text(content) if message and message.status == "error" else None
        vetted = await self._guard.report(decision, content, error)
        if message and vetted is not content:
            message.content = vetted if are_blocks(vetted) else as_text(vetted)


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


def _answer_in(result: object, call_id: str | None) -> ToolMessage | None:
    """The message that answers the call. A tool may return it inside one or more `Command`s."""
    if isinstance(result, ToolMessage):
        return result if result.tool_call_id == call_id else None
    if isinstance(result, Command):
        result = result.update
    if isinstance(result, dict):
        result = list(result.values())
    parts = result if isinstance(result, list | tuple) else ()
    return next(filter(None, (_answer_in(part, call_id) for part in parts)), None)
