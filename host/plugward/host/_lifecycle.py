"""Starting, reloading and stopping a host, each in the order that keeps its guarantees."""

import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar, cast

import anyio

from plugward._concurrency import Task
from plugward.host._housekeeping import keep_house
from plugward.host._plugins import loader
from plugward.host._plugins.changes import removed_guards
from plugward.host._plugins.events import Audience, Events
from plugward.host._plugins.selection import Selection
from plugward.host._plugins.services import Services
from plugward.host._registry import Generation
from plugward.host._runtime import Diagnostic, Runtime
from plugward.host._sessions import cleanup
from plugward.sdk import CleanupContext, StoreError, UsageError

T = TypeVar("T")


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
        self._runtime.engine.reader.require_home()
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
        self.events.address(generation)
        try:
            await self._begin(generation, reloaded=False)
        except BaseException:
            await self.stop()
            raise
        if self._background:
            self._housekeeper = Task(partial(keep_house, runtime), name="plugward housekeeping")

    async def stop(self) -> None:
        if home := self._runtime.engine.reader.home:
            if home.forked:
                return  # a child that leaves its parent's `async with` has nothing to stop
            home.require()
        await _to_the_end(self._stop)

    async def reload(self, choose: Callable[[Selection], Selection]) -> list[str]:
        """Return the names of the guards that are no longer enforced."""
        self._runtime.engine.reader.require_home()
        return await _to_the_end(partial(self._reload, choose))

    async def _stop(self) -> None:
        runtime = self._runtime
        async with self._changing:
            generation = runtime.generation
            try:
                if self._housekeeper is not None:
                    await self._housekeeper.stop()
                for report in list(runtime.reports):
                    await report.join()
                await self._end(self.events.audience, reloaded=False)
            finally:
                try:
                    await runtime.engine.stop()
                finally:
                    runtime.loaded, self._entered = None, False
                    loader.unload(generation.modules)
                    self.events.audience = Audience(runtime, ())

    async def _reload(self, choose: Callable[[Selection], Selection]) -> list[str]:
        runtime = self._runtime
        async with self._changing:
            old, selection = runtime.generation, choose(self.selection)
            new = loader.load(runtime, selection, self._hookspecs)
            runtime.loaded, self.selection = new, selection  # the swap: nothing before it shows
            listeners = self.events.address(new)
            # Calls in flight finish on the old generation, and its types live in its modules.
            weakref.finalize(old, loader.unload, old.modules)
            runtime.recent.clear()
            await self._end(listeners, reloaded=True)
            why = CleanupContext("restart")
            await cleanup.run_callbacks(runtime, old.plugins.values(), why, cleanup.CleanupResult())
            await self._move_slots(old, new)
            await self._begin(new, reloaded=True)
            return removed_guards(old, new)

    async def _begin(self, generation: Generation, *, reloaded: bool) -> None:
        await self.events.audience.greet(reloaded=reloaded)
        if self._background:
            self.services = Services(self._runtime, generation)
            await self.services.start()

    async def _end(self, audience: Audience, *, reloaded: bool) -> None:
        services, self.services = self.services, None
        if services is not None:
            await services.stop()
        await audience.dismiss(reloaded=reloaded)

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


async def _to_the_end(step: Callable[[], Awaitable[T]]) -> T:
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
    return cast(T, task.value)
