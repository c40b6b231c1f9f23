"""A task that belongs to whoever holds it, not to the task that started it."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from plugward._concurrency._promise import on_asyncio

T = TypeVar("T")


class Task(Generic[T]):
    """Runs `fn` at once, and keeps its `value` or `error` instead of raising.

    A task group would not do. It is cancelled with its caller, which would strand a commit; it
    wraps the caller's exceptions in a group; and it cannot leave behind plugin code that ignores
    its deadline. The holder must `stop` or `join` the task.

    Others can still end it: `asyncio.run` cancels every task at exit. `on_end` hears of any end.
    """

    def __init__(
        self,
        fn: Callable[[], Awaitable[T]],
        *,
        name: str,
        on_end: "Callable[[Task[T]], object] | None" = None,
    ) -> None:
        self._on_end = on_end
        self.value: T | None = None
        self.error: BaseException | None = None
        self._scope = anyio.CancelScope()
        self._done = anyio.Event()
        if on_asyncio():
            native = asyncio.create_task(self._run(fn), name=name)
            native.add_done_callback(self._end_unstarted)
            self._native: object = native
        else:
            import trio

            self._native = trio.lowlevel.spawn_system_task(
                self._run, fn, name=name, context=contextvars.copy_context()
            )

    @property
    def done(self) -> bool:
        return self._done.is_set()

    def cancel(self) -> None:
        self._scope.cancel()

    async def join(self, timeout: float | None = None) -> bool:
        """Wait for the task to end, and say whether it did."""
        with anyio.move_on_after(timeout):
            await self._done.wait()
        return self.done

    async def stop(self, timeout: float | None = None) -> bool:
        self.cancel()
        return await self.join(timeout)

    async def _run(self, fn: Callable[[], Awaitable[T]]) -> None:
        try:
            with self._scope:
                self.value = await fn()
        except BaseException as error:
            self.error = error
        finally:
            self._end()

    def _end_unstarted(self, native: "asyncio.Task[None]") -> None:
        """asyncio never enters a task that is cancelled before its first step."""
        if not self.done:
            self.error = asyncio.CancelledError()
            self._end()

    def _end(self) -> None:
        self._native = None
        self._done.set()
        if self._on_end is not None:
            self._on_end(self)


def being_cancelled(error: BaseException) -> bool:
    """Whether `error` is the current task's cancellation, and not a look-alike that code raised."""
    if not isinstance(error, anyio.get_cancelled_exc_class()):
        return False
    task = asyncio.current_task() if on_asyncio() else None
    return task is None or task.cancelling() > 0
