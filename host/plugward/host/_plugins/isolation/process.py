"""One life of a child, as the host sees it: the calls in flight, their deadlines, and its end.

A call that passes its timeout is cancelled. If the child does not end it at once, the child is
stuck, and is killed. It is also killed at the first message that breaks a rule.
"""

import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from functools import partial

import anyio
import msgspec
from msgspec import Raw

from plugward._concurrency import Bell, Task, promise_factory
from plugward.host._base.callback import Fault
from plugward.host._base.stalls import NOTICEABLE
from plugward.host._plugins.isolation import failures, spawn
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.channel import Channel, encode
from plugward.host._plugins.isolation.flight import Flight
from plugward.host._plugins.isolation.output import Output
from plugward.host._runtime import Runtime
from plugward.sdk import PluginError, PlugwardError, StoreError, UsageError

Serve = Callable[[m.Wish, Flight | None], Awaitable[object]]

_GRACE = 0.1  # seconds in which a child must end a call that has passed its timeout
_MAX_BACKLOG = 16 * m.MAX_MESSAGE
_LONGEST_NAP = 60.0

_decode = msgspec.json.Decoder(m.Answer | m.Request).decode
_decode_wish = msgspec.json.Decoder(m.Wish).decode
UNREADABLE = msgspec.MsgspecError, RecursionError, ValueError


class Process:
    def __init__(
        self,
        runtime: Runtime,
        name: str,
        env: Iterable[str],
        serve: Serve,
        on_end: Callable[[], None],
    ) -> None:
        self._runtime, self._serve, self._on_end = runtime, serve, on_end
        self._popen, channel, output = spawn.spawn(env)
        self._channel = Channel(channel, self._receive, self.end)
        self._output = Output(output, name, runtime.redactor, self.end)
        self._new_promise, self.calls = promise_factory(), 0
        self.flights: dict[int, Flight] = {}
        self._requests: deque[m.Request] = deque()
        self._serving: set[Task[None]] = set()
        self._bell, self._wakes_at = Bell(), math.inf
        self._held = 0.0
        self._last_turn, self._last_turn_ended = 0, 0.0
        self.ended: str | None = None
        """What it did that ended it."""
        self._attendant = Task(self._attend, name=f"plugward attendant of {name}")

    def send(self, order: m.Order, flight: Flight) -> Awaitable[Raw]:
        """Begin a call. If its answer is then not awaited to the end, `abandon` it."""
        if self._channel.backlog > _MAX_BACKLOG:
            self.end("stopped reading its messages")
        if self.ended:
            raise crashed(self.ended)
        flight.id = self.calls = self.calls + 1
        clock = self._runtime.clock
        self._channel.send(m.Call(flight.id, order, None if clock.is_systems else clock.now()))
        flight.promise, flight.context = self._new_promise(), copy_context()
        flight.started, flight.excused = time.monotonic(), self._excused()
        self.flights[flight.id] = flight
        self._watch(flight)
        return flight.promise.wait()

    def abandon(self, flight: Flight) -> None:
        """Cancel a call whose caller has left. The child still has to end it in time."""
        if flight.id in self.flights and not flight.cancelled:
            self._cancel(flight)
            used = time.monotonic() - flight.started
            if flight.timeout == math.inf:
                flight.timeout = used + self._runtime.policy_timeout
                flight.excused = self._excused()
            self._watch(flight)

    async def ending(self, flight: Flight) -> None:
        """Wait until an abandoned call has cleaned up after itself, or its process is killed."""
        if flight.id in self.flights:
            flight.promise = self._new_promise()
            with anyio.CancelScope(shield=True), suppress(Exception):
                await flight.promise.wait()

    def end(self, cause: str | None) -> None:
        """Kill the process, and fail the calls in flight."""
        if self.ended:
            return
        self.ended = cause or "crashed"
        spawn.kill(self._popen)
        self._channel.mute()
        flights, self.flights = self.flights, {}
        for flight in flights.values():
            flight.stop_serving()
            flight.promise.fail(flight.overrun or crashed(self.ended))
        self._on_end()

    async def close(self) -> str:
        """Free all that it holds. Return what more is known of how it ended."""
        self.end("was stopped")
        with anyio.CancelScope(shield=True):
            for task in (self._attendant, *self._serving):
                await task.stop()
            await self._channel.close()
            status = await spawn.reap(self._popen)
        self._output.close()
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        last_line = self._output.last_words.strip().rpartition("\n")[2][:200]
        return f"{how}{last_line and f'; {last_line}'}" if self.ended == "crashed" else ""

    # What the child sends

    def _receive(self, data: bytearray) -> None:
        try:
            message = _decode(data)
        except UNREADABLE:
            return self.end("sent something that is no message")
        if isinstance(message, m.Request):
            if len(self._requests) + len(self._serving) >= 2 * m.MAX_REQUESTS:
                return self.end("made too many requests at once")
            self._requests.append(message)
            return self._bell.ring()
        if (flight := self.flights.pop(message.id, None)) is None:
            return self.end("answered a call that is not in flight")
        if flight.synchronous:
            self._note_turn(flight)
        return flight.land(message)

    async def _answer(self, request: m.Request, wish: m.Wish, flight: Flight | None) -> None:
        try:
            value = encode(await self._serve(wish, flight))
            if flight is not None:
                flight.count(len(request.wish) + len(value))
            self._channel.send(m.Answer(request.id, Raw(value)))
        except anyio.get_cancelled_exc_class():
            self._refuse(request, PluginError("the call that this was asked for has ended"))
            raise
        except Exception as error:
            if flight is not None:
                flight.error = error
            self._refuse(request, error)

    def _refuse(self, request: m.Request, error: Exception) -> None:
        if isinstance(error, StoreError):  # its text may say where the store is
            error = StoreError("the host's store failed", code=error.code)
        elif not isinstance(error, PlugwardError):
            error = PluginError(f"the host could not do that: {type(error).__name__}")
        if not self.ended:
            failure = failures.failure_of(error, trace=False)
            self._channel.send(m.Answer(request.id, Raw(b"null"), failure))

    def _take_up(self, request: m.Request) -> None:
        if self._channel.backlog > _MAX_BACKLOG:
            return self.end("stopped reading its messages")
        try:
            if len(request.wish) > m.MAX_REQUEST:
                raise ValueError(f"it is over the limit of {m.MAX_REQUEST:,} bytes")
            wish = _decode_wish(request.wish)
        except UNREADABLE as error:
            return self._refuse(request, UsageError(f"a request is not valid: {error}"))
        flight = self.flights.get(request.call)
        answer = partial(self._answer, request, wish, flight)
        start = partial(Task, answer, name="plugward request", on_end=self._serving.discard)
        self._serving.add(task := flight.context.run(start) if flight else start())
        if flight is not None and flight.reads_a_draft:
            flight.serving = [*(each for each in flight.serving if not each.done), task]
        return None

    # Time

    async def _attend(self) -> None:
        try:
            while not self.ended:
                while self._requests and not self.ended:
                    self._take_up(self._requests.popleft())
                if time.monotonic() >= self._wakes_at:
                    self._channel.receive()  # an answer may be waiting behind a busy event loop
                    self._enforce_deadlines()
                with anyio.move_on_after(min(self._wakes_at - time.monotonic(), _LONGEST_NAP)):
                    await self._bell.wait()
        finally:
            self.end("was stopped")  # with nobody to watch it, no call would have a deadline

    def _enforce_deadlines(self) -> None:
        now, self._wakes_at = time.monotonic(), math.inf
        for flight in list(self.flights.values()):
            if now >= flight.kill_at:
                return self.end("was killed, since a call did not end in time")
            if flight.id > self._last_turn:
                self._discount_queueing(flight)
            if not flight.overrun and now >= flight.due(self._excused()):
                flight.overrun, flight.kill_at = Fault.overrun(flight.timeout), now + _GRACE
                self._cancel(flight)
            elif now >= flight.deadline:  # the whole check's, which is no fault of the child's
                flight.promise.fail(Fault.overrun(now - flight.started))
                self._cancel(flight)
            self._watch(flight)
        return None

    def _watch(self, flight: Flight) -> None:
        due = flight.kill_at if flight.overrun else flight.due(self._excused())
        if (at := min(due, flight.deadline)) < self._wakes_at:
            self._wakes_at = at
            self._bell.ring()

    def _cancel(self, flight: Flight) -> None:
        flight.deadline = math.inf
        if not flight.cancelled:
            flight.cancelled = True
            flight.stop_serving()
            self._channel.send(m.Cancel(flight.id))

    def _note_turn(self, flight: Flight) -> None:
        """A plain `def` holds the child's loop, which takes its calls in the order of their ids."""
        for id in range(self._last_turn + 1, flight.id):
            if (passed := self.flights.get(id)) is not None:
                self._discount_queueing(passed)
        now = time.monotonic()
        if (took := now - max(flight.started, self._last_turn_ended)) > NOTICEABLE:
            self._held += took
        self._last_turn, self._last_turn_ended = max(self._last_turn, flight.id), now

    def _discount_queueing(self, flight: Flight) -> None:
        """A call's time starts when the one before it has had its turn."""
        if self._last_turn_ended > flight.started and not flight.cancelled:
            flight.started, flight.excused = self._last_turn_ended, self._excused()

    def _excused(self) -> float:
        """The seconds so far for which other calls held up the host's loop, or the child's."""
        return self._runtime.stalls.seconds + self._held


def crashed(cause: str) -> Fault:
    return Fault("plugin_crashed", f"failed when its process {cause}")
