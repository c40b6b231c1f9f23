"""The host's end of each function of an isolated plugin, but for its guards."""

import math
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any

import msgspec

from plugward.host._base.callback import Callback, Fault
from plugward.host._base.stalls import Stalls
from plugward.host._model.layout import Value
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.flight import Flight
from plugward.host._plugins.isolation.guards import moment_of, result_of
from plugward.host._plugins.isolation.state import State
from plugward.host._plugins.isolation.supervisor import Supervisor
from plugward.sdk import (
    ActionContext,
    CleanupContext,
    JobContext,
    PolicyContext,
    Subject,
    ToolCall,
    ToolContext,
)
from plugward.sdk.events import Event, HostStarted

Stub = Callable[..., Awaitable[Any]]
"""Takes the call's `Flight`, and then what the plugin's own function takes."""


class RemoteCallback(Callback):
    """The process keeps the deadline, so no task is needed, and none is ever left behind."""

    def __init__(self, child: Supervisor, stub: Stub, timeout: float) -> None:
        super().__init__(stub, timeout, "task")
        self._child = child

    async def run(
        self, *args: object, deadline: float = math.inf, stalls: Stalls | None = None
    ) -> Any:
        try:
            return await self.fn(Flight(self.timeout, deadline=deadline), *args)
        except Exception as error:
            raise Fault.of(error) from None

    async def call(self, *args: object) -> Any:
        try:
            return await self.fn(Flight(), *args)
        except Fault as fault:
            raise self._child.blame(fault) from None


class Stubs:
    """Each takes the name or number of the function, and is then a `Stub`."""

    def __init__(self, child: Supervisor, state: State) -> None:
        self._child, self._state = child, state

    async def filter(self, id: str, flight: Flight, call: ToolCall, ctx: PolicyContext) -> bool:
        flight.ctx, flight.reads_a_draft = ctx, True
        return await self._child.call(m.Filter(id, call, moment_of(self._state, ctx)), bool, flight)

    async def read_params(self, tool: str, params: Mapping[str, Any]) -> dict[str, Any]:
        """The answer may add defaults to the params, and little more."""
        order = m.ReadParams(tool, dict(params))
        most = len(msgspec.json.encode(order)) + m.MAX_REQUEST
        return await self._child.ask(order, dict[str, Any], most=most)

    async def run_tool(self, name: str, flight: Flight, params: object, ctx: ToolContext) -> Any:
        return await self._operate(
            m.RunTool(ctx.call, name, moment_of(self._state, ctx)), flight, ctx
        )

    async def act(self, name: str, flight: Flight, params: object, ctx: ActionContext) -> Any:
        order = m.RunAction(name, params, moment_of(self._state, ctx), ctx.by)
        return await self._operate(order, flight, ctx)

    async def run_job(self, name: str, flight: Flight, payload: object, ctx: JobContext) -> None:
        if isinstance(payload, Event):
            payload = {"event": type(payload).__name__, **msgspec.structs.asdict(payload)}
        await self._tell(m.RunJob(name, payload, ctx), flight)

    async def serve(self, id: str, flight: Flight) -> None:
        await self._tell(m.RunService(id), flight)

    async def hear(self, number: int, flight: Flight, event: Event) -> None:
        order = m.Hear(number, {"event": type(event).__name__, **msgspec.structs.asdict(event)})
        await self._tell(order, flight)
        if isinstance(event, HostStarted):
            self._child.greetings.append(order)

    async def clean_up(self, namespace: str, flight: Flight, why: CleanupContext) -> None:
        await self._tell(m.CleanUp(namespace, why), flight)

    async def erase(self, number: int, flight: Flight, subject: Subject) -> int:
        return await self._child.call(m.Erase(number, subject), int, flight)

    async def lapsed(self, namespace: str, flight: Flight, value: Value, now: datetime) -> bool:
        order = m.Lapsed(namespace, m.Stored(value.version, value.json), now)
        return await self._child.call(order, bool, flight)

    async def _operate(self, order: m.Order, flight: Flight, ctx: PolicyContext) -> Any:
        flight.ctx, flight.most = ctx, m.MAX_MESSAGE
        return result_of(await self._child.call(order, m.Loose, flight))

    async def _tell(self, order: m.Order, flight: Flight) -> None:
        await self._child.call(order, type(None), flight)
