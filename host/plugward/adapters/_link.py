"""How an adapter reaches its host: on its own event loop, or in the thread of a `SyncHost`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar, cast

import anyio

from plugward._concurrency import result_of
from plugward.host import Decision, Host, Run, SyncHost
from plugward.sdk import UsageError

T = TypeVar("T")

_PATIENCE = 5.0  # seconds by which a report may hold up a cancellation


class Link:
    """With `blocks`, nothing here suspends, so that `run_now` can drive an adapter's coroutines."""

    def __init__(self, host: Host | SyncHost, *, blocks: bool = False) -> None:
        if not isinstance(host, Host | SyncHost):
            raise UsageError(f"an adapter needs a Host or a SyncHost, not {type(host).__name__}")
        self.host, self._blocks = host, blocks

    async def ask(self, fn: Callable[[Host], Awaitable[T]]) -> T:
        if isinstance(self.host, Host):
            return await fn(self.host)
        future = self.host.submit(fn)
        try:
            await self._until_done(future)
        finally:
            future.cancel()
        return result_of(future)

    async def tell(self, fn: Callable[[], Awaitable[T]]) -> T:
        """For a report, which goes on even if its caller is cancelled."""
        if isinstance(self.host, Host):
            return await fn()
        future = self.host.submit(lambda _: fn())
        try:
            await self._until_done(future)
        except asyncio.CancelledError:
            with anyio.move_on_after(_PATIENCE, shield=True):
                await self._until_done(future)
            raise
        return result_of(future)

    def tell_later(self, fn: Callable[[], Coroutine[Any, Any, object]]) -> object:
        """For a report from code that cannot wait. Keep what is returned, or it may be lost."""
        if isinstance(self.host, Host):
            return asyncio.get_running_loop().create_task(fn())
        return self.host.submit(lambda _: fn())

    async def resolve(self, value: Awaitable[T]) -> T:
        """Await what the embedder's code has returned."""
        return await (self.ask(lambda _: value) if self._blocks else value)

    def running(self, decision: Decision) -> Run:
        if isinstance(self.host, Host):
            return self.host.running(decision)

        async def begin(host: Host) -> Run:
            return host.running(decision)

        return result_of(self.host.submit(begin))

    async def _until_done(self, future: Future[Any]) -> None:
        if self._blocks:
            with suppress(CancelledError):
                future.exception()
            return
        # Not `wrap_future`: the task's cancellation, as the host closes, would pass for our own.
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the caller's loop has ended
                loop.call_soon_threadsafe(done.set)

        future.add_done_callback(wake)
        await done.wait()


def run_now(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, in this thread and without an event loop."""
    try:
        work.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    work.close()
    raise RuntimeError("a synchronous call tried to wait for an event loop")
