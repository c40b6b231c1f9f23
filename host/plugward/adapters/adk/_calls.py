"""An allowed call on its way from ADK's callback to the tool, and the report of how it ended."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai.types import FunctionDeclaration

from plugward.adapters._arguments import Arguments, Json, spelling
from plugward.adapters._checker import Caller, Checker, logger, not_run
from plugward.adapters._running import Failed, Running, as_json
from plugward.adapters.adk._tools import error_in, interruption, reader_of, with_plugin
from plugward.host import Operation

T = TypeVar("T")


@dataclass
class Call:
    """An allowed call, between ADK's callbacks."""

    plugin: BasePlugin
    checker: Checker[ToolContext]
    tool: BaseTool
    running: Running
    caller: Caller
    args: str
    """What the tool must be handed, as JSON."""
    adk_session: str
    resumed: bool
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)


_calls = WeakKeyDictionary[ToolContext, Call]()
_enclosing = ContextVar[Call | None]("plugward_enclosing_call", default=None)


def watch(context: ToolContext, call: Call) -> None:
    _calls[context], tool = call, call.tool
    if not isinstance(own := tool.run_async, _Runner):
        vars(tool)["run_async"] = _Runner(tool, own)
    elif own.tool is not tool:  # it was copied from a tool that we had seen
        vars(tool)["run_async"] = _Runner(tool, partial(type(tool).run_async, tool))


def unreported(context: ToolContext) -> Running | None:
    """The call is over. If it was its tool's last, the tool is left as we found it."""
    if (call := _calls.pop(context, None)) is None:
        return None
    runner = call.tool.run_async
    if isinstance(runner, _Runner) and all(
        other.tool is not call.tool for other in _calls.values()
    ):
        del vars(call.tool)["run_async"]
        if not (inspect.ismethod(runner.own) or isinstance(runner.own, partial)):
            vars(call.tool)["run_async"] = runner.own
    return None if call.running.ended else call.running


def enclosing() -> Call | None:
    """The call whose tool has started this run."""
    call = _enclosing.get()
    return None if call is None or call.running.ended else call


@dataclass
class _Runner:
    """Takes the place of a tool's `run_async`.

    ADK stops at the first plugin that answers a callback, and lets later ones change the args. Only
    at the tool itself is it certain what ran, and how that ended.
    """

    tool: BaseTool
    own: Callable[..., Coroutine[Any, Any, Any]]

    async def __call__(self, *, args: Json, tool_context: ToolContext) -> Any:
        call = _calls.get(tool_context)
        if call is None or call.tool is not self.tool:  # an unguarded app, or another tool's code
            return await self.own(args=args, tool_context=tool_context)
        here = asyncio.get_running_loop()
        return await _on(call.loop, self._guarded(call, args, tool_context, here))

    async def _guarded(
        self, call: Call, args: Json, context: ToolContext, tool_loop: asyncio.AbstractEventLoop
    ) -> Any:
        token = _enclosing.set(call)
        try:
            if call.running.ended or spelling(args) != call.args:
                await self._check_again(call, args)
            if isinstance(self.tool, Offered):
                return await call.running.run_offered()
            tool, given = with_plugin(self.tool, context, call.plugin)
            run = self.own if tool is self.tool else partial(type(tool).run_async, tool)
            async with call.running:
                result = await _on(tool_loop, run(args=args, tool_context=given))
            if isinstance(result, AsyncGenerator):
                return _vetted_stream(call, result, context)
            # ADK cannot stop a tool in a thread. It has cancelled the call, and wants no result.
            return None if call.running.ended else await vet(call.running, result)
        except Failed as failure:
            return response(failure)
        finally:
            _enclosing.reset(token)

    async def _check_again(self, call: Call, args: Json) -> None:
        """A callback has changed the args, or runs the tool a second time."""
        why, checker = "the args were changed after the check", call.checker
        if not call.running.ended:
            logger.warning("decision %s: %s; checking them too", call.running.decision.id, why)
            await call.running.skip(why)
        arguments = arguments_of(self.tool, args)
        decision = await checker.admit(call.caller, self.tool.name, arguments)
        call.running = checker.running(decision, interruption())
        call.args = put(arguments.for_tool, into=args)


async def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Live mode can run a tool on the loop of another thread, where the host cannot be used."""
    if loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


async def _vetted_stream(
    call: Call, stream: AsyncGenerator[Any, Any], context: ToolContext
) -> AsyncGenerator[Any, None]:
    """The first result is the call's outcome. Each later one is vetted as a repeated report."""
    first = call.running
    try:
        async with first, aclosing(stream):
            async for part in stream:
                if isinstance(part, Event):  # it goes to the user, and not to the model
                    yield part
                else:
                    running = call.checker.running(first.decision) if first.ended else first
                    yield await vet(running, part)
        if not first.ended:
            await vet(first, None)
    except Failed as failure:
        yield response(failure)
    finally:
        unreported(context)


async def vet(running: Running, result: Any) -> Any:
    running.error = error_in(result)
    try:
        vetted = await running.finish(result)
    except Failed as failure:
        return response(failure)
    if vetted is result:
        return result
    vetted = as_json(vetted)
    if running.error and not error_in(vetted):
        return {"error": vetted or "the tool failed"}
    return vetted if isinstance(vetted, dict) and vetted else {"result": vetted}


def arguments_of(tool: BaseTool, args: Json) -> Arguments:
    return Arguments(args, None if isinstance(tool, Offered) else reader_of(tool))


def put(args: Json, *, into: Json) -> str:
    into.clear()
    into.update(args)
    return spelling(args)


class Offered(BaseTool):
    def __init__(self, operation: Operation) -> None:
        super().__init__(name=operation.name, description=operation.description)
        self._schema = operation.schema

    def _get_declaration(self) -> FunctionDeclaration:
        return FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._schema
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        """`_Runner` does not come here."""
        return response(not_run("PlugwardPlugin is not among this app's plugins", "not_allowed"))


def response(failure: Failed) -> dict[str, Any]:
    return {"error": failure.message, "plugward": failure.details}
