"""The child's connection to its host: the calls that come in, and the requests that go out."""

import os
import socket
import time
from collections import deque
from collections.abc import Awaitable
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Protocol, TypeVar

import anyio
import msgspec
from msgspec import Raw

from plugward._concurrency import Bell, Promise, Task, new_promise
from plugward.host._base.callback import Fault
from plugward.host._plugins.isolation import failures
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.channel import Channel, encode
from plugward.sdk import InvalidValueError, PluginError

T = TypeVar("T")

current_call: ContextVar[int] = ContextVar("plugward_call", default=0)

_decode = msgspec.json.Decoder(m.Call | m.Cancel | m.Answer).decode


class _NeedsTaskError(BaseException):
    """An order that was tried without a task has to ask the host for something after all."""


class Handler(Protocol):
    def is_instant(self, order: m.Order) -> bool:
        """Whether to try the order without a task. It must do nothing before its first request."""

    def handle(self, order: m.Order) -> Awaitable[object]: ...


class Link:
    def __init__(self, sock: socket.socket) -> None:
        self._channel = Channel(sock, self._receive, lambda _: os._exit(0))
        self._inbox: deque[m.Call | m.Cancel] = deque()
        self._bell = Bell()
        self._running: dict[int, Task[object]] = {}
        self._asked: dict[int, tuple[Promise[Raw], anyio.Semaphore]] = {}
        self._last_id, self._without_task = 0, False
        # Apart, or open transactions could leave no room for their own reads.
        self._room = {kind: anyio.Semaphore(m.MAX_REQUESTS) for kind in (False, True)}
        self._hosts_time: tuple[datetime, float] | None = None

    def now(self) -> datetime:
        """An embedder's clock may stand still or run, so only whole seconds are added to it."""
        if self._hosts_time is None:
            return datetime.now(UTC)
        told, when = self._hosts_time
        return told + timedelta(seconds=int(time.monotonic() - when))

    async def serve(self, handler: Handler) -> None:
        self._handler = handler
        while True:
            while self._inbox:
                if isinstance(message := self._inbox.popleft(), m.Call):
                    self._start(message)
                elif task := self._running.get(message.id):
                    task.cancel()
            await self._bell.wait()

    async def ask(self, wish: m.Wish, type: type[T], call: int | None = None) -> T:
        if self._without_task:
            raise _NeedsTaskError
        try:
            data = encode(wish)
        except (TypeError, ValueError) as error:
            raise InvalidValueError(f"it cannot be sent to the host: {error}") from None
        await (room := self._room[isinstance(wish, m.Transact)]).acquire()
        id = self._last_id = self._last_id + 1
        try:
            self._channel.send(m.Request(id, call or current_call.get(), Raw(data)))
        except BaseException:
            room.release()
            raise
        promise: Promise[Raw] = new_promise()
        self._asked[id] = promise, room
        return msgspec.json.decode(await promise.wait(), type=type)

    def _receive(self, data: bytearray) -> None:
        message = _decode(data)
        if isinstance(message, m.Answer):
            promise, room = self._asked.pop(message.id)
            room.release()
            error = None if message.failure is None else failures.from_host(message.failure)
            promise.settle(message.value, error)
            return
        if isinstance(message, m.Call):
            if message.now is not None:
                self._hosts_time = message.now, time.monotonic()
            if self._handler.is_instant(message.order) and self._answer_now(message):
                return
        self._inbox.append(message)
        self._bell.ring()

    def _answer_now(self, call: m.Call) -> bool:
        self._without_task = True
        try:
            next(self._handler.handle(call.order).__await__())
        except StopIteration as stop:
            self._answer(call.id, stop.value, None)
        except _NeedsTaskError:
            return False
        except BaseException as error:
            self._answer(call.id, None, error)
        finally:
            self._without_task = False
        return True

    def _start(self, call: m.Call) -> None:
        async def run() -> object:
            current_call.set(call.id)
            return [await self._handler.handle(call.order)]

        on_end = partial(self._ended, call.id)
        self._running[call.id] = Task(run, name="plugward call", on_end=on_end)

    def _ended(self, id: int, task: Task[Any]) -> None:
        del self._running[id]
        if task.value is None:
            self._answer(id, None, task.error or PluginError("it was cancelled"))
        else:
            self._answer(id, task.value[0], None)

    def _answer(self, id: int, value: object, error: BaseException | None) -> None:
        if error is None:
            try:
                return self._channel.send(m.Answer(id, Raw(encode(value))))
            except Exception as unsendable:
                error = unsendable
        if isinstance(error.error if isinstance(error, Fault) else error, MemoryError):
            # Whatever holds the memory may go on holding it, so a new process is the only cure.
            os.write(2, b"MemoryError: it has reached its cap\n")
            os._exit(1)
        return self._channel.send(m.Answer(id, Raw(b"null"), failures.failure_of(error)))
