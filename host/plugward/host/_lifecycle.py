"""Starting, reloading and stopping a host, each in the order that keeps its guarantees."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import anyio

from plugward._concurrency import Task
from plugward.host._housekeeping import keep_house
from plugward.host._plugins import loader
from plugward.host._plugins.events import Events
from plugward.host._plugins.registry import Generation
from plugward.host._plugins.selection import Selection
from plugward.host._plugins.services import Services
from plugward.host._runtime import Diagnostic, Runtime
from plugward.host._sessions import cleanup
from plugward.sdk import CleanupContext, StoreError, UsageError
from plugward.sdk.events import HostStarted, HostStopping


class Lifecycle:
    def __init__(
        self, runtime: Runtime, selection: Selection, hookspecs: Sequence[object], background: bool
    ) -> None:
        self._runtime, self._hookspecs, self._background = runtime, hookspecs, background
        self.selection = selection
        self.events = Events(runtime)
        self.services: Services | None = None
        self._housekeeper: Task[None] | None = None
        self._changing = anyio.Lock()
        self._entered = False

    async def start(self) -> None:
        if self._entered:
            raise UsageError("this host is already running", code="already_running")
        runtime = self._runtime
        runtime.reseed()
        # Plugins load first, so that a bad configuration leaves no store behind.
        generation = loader.load(runtime, self.selection, self._hookspecs)
        self._entered, self._changing = True, anyio.Lock()
        try:
            await runtime.engine.start(self.events.publish)
        except BaseException:
            self._entered = False
            loader.unload(generation.modules)
            raise
        runtime.loaded = generation
        try:
            await self._begin(generation, reloaded=False)
        except BaseException:
            await self.stop()
            raise
        if self._background:
            self._housekeeper = Task(partial(keep_house, runtime), name="plugward housekeeping")

    async def stop(self) -> None:
        await _to_the_end(self._stop)

    async def reload(self, choose: Callable[[Selection], Selection]) -> None:
        await _to_the_end(partial(self._reload, choose))

    async def _stop(self) -> None:
        runtime = self._runtime
        async with self._changing:
            generation = runtime.generation
            try:
                if self._housekeeper is not None:
                    await self._housekeeper.stop()
                await self._end(generation, reloaded=False)
            finally:
                try:
                    await runtime.engine.stop()
                finally:
                    runtime.loaded, self._entered = None, False
                    loader.unload(generation.modules)
                    await self.events.abandon()

    async def _reload(self, choose: Callable[[Selection], Selection]) -> None:
        runtime = self._runtime
        async with self._changing:
            old, selection = runtime.generation, choose(self.selection)
            new = loader.load(runtime, selection, self._hookspecs)
            runtime.loaded, self.selection = new, selection  # the swap: nothing before it shows
            runtime.recent.clear()
            await self._end(old, reloaded=True)
            why = CleanupContext("restart")
            await cleanup.run_callbacks(runtime, old.plugins.values(), why, cleanup.CleanupResult())
            loader.unload(old.modules)
            await self._move_slots(old, new)
            await self._begin(new, reloaded=True)

    async def _begin(self, generation: Generation, *, reloaded: bool) -> None:
        self.events.send([HostStarted(reloaded)], generation.plugins.values())
        await self.events.drain(2 * self._runtime.policy_timeout)
        if self._background:
            self.services = Services(self._runtime, generation)

    async def _end(self, generation: Generation, *, reloaded: bool) -> None:
        services, self.services = self.services, None
        if services is not None:
            await services.stop()
        self.events.send([HostStopping(reloaded)], generation.plugins.values())
        await self.events.drain(2 * self._runtime.policy_timeout)

    async def _move_slots(self, old: Generation, new: Generation) -> None:
        changed = {name.partition("/")[0] for _, name in old.slots.items() ^ new.slots.items()}
        if not changed:
            return
        runtime = self._runtime
        try:
            await runtime.engine.flush()  # or a session that is being created could be missed
            change = partial(cleanup.refresh_slots, runtime, changed)
            problems = [f.error for f in (await cleanup.sweep(runtime, change, None)).failures]
        except StoreError as error:
            problems = [str(error)]
        for id in sorted(changed) if problems else ():
            message = f"its slots may be stale until a `restart` cleanup: {problems[0]}"
            runtime.recent.append(Diagnostic(id, "stale_slots", message))


async def _to_the_end(step: Callable[[], Awaitable[None]]) -> None:
    """Run a step that must not stop halfway. A shield alone does not hold against `Task.cancel`."""
    task = Task(step, name="plugward lifecycle")
    with anyio.CancelScope(shield=True):
        try:
            await task.join()
        except BaseException:
            await task.join()  # a second interruption does get out
            raise
    if task.error is not None:
        raise task.error
