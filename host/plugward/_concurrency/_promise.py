"""A result that one task waits for, on the backend's cheapest wake-up."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def on_asyncio() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False


class Promise(ABC, Generic[T]):
    """Settled once, by `resolve` or `fail`; later attempts are ignored. It has one waiter."""

    __slots__ = ("_error", "_value", "settled")

    def __init__(self) -> None:
        self.settled = False
        self._value: T | None = None
        self._error: BaseException | None = None

    def resolve(self, value: T) -> None:
        self.settle(value, None)

    def fail(self, error: BaseException) -> None:
        self.settle(None, error)

    def settle(self, value: T | None, error: BaseException | None) -> None:
        if not self.settled:
            self.settled, self._value, self._error = True, value, error
            self._wake()

    async def wait(self) -> T:
        await self._sleep()
        if self._error is not None:
            raise self._error
        return self._value  # type: ignore[return-value]

    @property
    @abstractmethod
    def abandoned(self) -> bool:
        """Whether the waiter was cancelled."""

    @abstractmethod
    def settle_from_thread(self, value: T | None, error: BaseException | None) -> None: ...

    @abstractmethod
    def _wake(self) -> None: ...

    @abstractmethod
    def _sleep(self) -> Awaitable[None]: ...


class _AsyncioPromise(Promise[T]):
    __slots__ = ("_future",)

    def __init__(self) -> None:
        super().__init__()
        self._future: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def abandoned(self) -> bool:
        return self._future.cancelled()

    def settle_from_thread(self, value: T | None, error: BaseException | None) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody waits
            self._future.get_loop().call_soon_threadsafe(self.settle, value, error)

    def _wake(self) -> None:
        if not self._future.done():
            self._future.set_result(None)

    def _sleep(self) -> Awaitable[None]:
        return self._future


class _TrioPromise(Promise[T]):
    __slots__ = ("_abandoned", "_event", "_token")

    def __init__(self) -> None:
        import trio

        super().__init__()
        self._abandoned = False
        self._event = trio.Event()
        self._token = trio.lowlevel.current_trio_token()

    @property
    def abandoned(self) -> bool:
        return self._abandoned

    def settle_from_thread(self, value: T | None, error: BaseException | None) -> None:
        with suppress(RuntimeError):  # the run has finished, so nobody waits
            self._token.run_sync_soon(self.settle, value, error)

    def _wake(self) -> None:
        self._event.set()

    async def _sleep(self) -> None:
        try:
            await self._event.wait()
        except BaseException:
            self._abandoned = True
            raise


def promise_factory() -> Callable[[], Promise[Any]]:
    """For a maker of many promises, which need not ask for the backend each time."""
    return _AsyncioPromise if on_asyncio() else _TrioPromise


def new_promise() -> Promise[T]:
    return promise_factory()()


class Bell:
    """Wakes one waiting task. A ring that finds nobody waiting is kept for the next `wait`."""

    def __init__(self) -> None:
        self._rung = False
        self._waiter: Promise[None] | None = None

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            if self._waiter is not None:
                self._waiter.resolve(None)

    async def wait(self) -> None:
        if not self._rung:
            self._waiter = new_promise()
            await self._waiter.wait()
        self._rung, self._waiter = False, None
