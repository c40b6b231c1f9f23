"""Starting, reloading and stopping a host, each in the order that keeps its guarantees."""

import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar, cast

import anyio

from plugward._concurrency import Task
from plugward.host._fleet.heartbeat import Heartbeat, State
from plugward.host._fleet.workers import workers
from plugward.host._gate.check import Gate
from plugward.host._housekeeping import Housekeeping
from plugward.host._jobs.events import finish
from plugward.host._jobs.runner import Runner
from plugward.host._plugins import loader
from plugward.host._plugins.changes import Reloaded, removed_guards
from plugward.host._plugins.events import Audience, Events
from plugward.host._plugins.selection import Selection
from plugward.host._plugins.services import Services
from plugward.host._registry import Child, Generation, Registry
from plugward.host._runtime import Diagnostic
from plugward.host._sessions import cleanup
from plugward.sdk import CleanupContext, StoreError, UsageError

T = TypeVar("T")


class Lifecycle:
    def __init__(
        self,
        gate: Gate,
        registry: Registry,
        selection: Selection,
        hookspecs: Sequence[object],
        housekeeping: Housekeeping | None,
        on_order: Callable[[], Awaitable[Reloaded]],
    ) -> None:
        """Without `housekeeping`, there are no services, jobs or heartbeat either."""
        self._on_order = on_order
        self.heartbeat: Heartbeat | None = None
        self._gate, self._runtime, self._keeper = gate, gate.runtime, gate.keeper
        self._registry, self._hookspecs, self._housekeeping = registry, hookspecs, housekeeping
        self.selection = selection
        self.events = Events(gate.runtime.diagnostics, gate.runtime.policy_timeout)
        self.services: Services | None = None
        self.runner: Runner | None = None
        self._housekeeper: Task[None] | None = None
        self._changing = anyio.Lock()
        self._entered = False
        self._children = weakref.WeakSet[Child]()
        """Those of earlier generations too, for as long as anything can call them."""

    async def start(self) -> None:
        self._runtime.engine.reader.require_home()
        if self._entered:
            raise UsageError("this host is already running", code="already_running")
        runtime = self._runtime
        runtime.clock.reseed()
        # Plugins load first, so that a bad configuration leaves no store behind.
        self._entered, self._changing, generation = True, anyio.Lock(), None
        try:
            generation = await self._load(self.selection)
            await runtime.engine.start(
                partial(finish, self._keeper, self._registry), self.events.publish
            )
        except BaseException:
            self._entered = False
            loader.unload(generation.modules if generation else ())
            await loader.close(self._children)
            raise
        self._registry.switch_to(generation)
        self.events.address(generation)
        try:
            if self._housekeeping is not None:
                self.heartbeat = Heartbeat(runtime, self._state, self._on_order)
            await self._begin(generation, reloaded=False)
            if self.heartbeat is not None:
                await self.heartbeat.start(is_stale=lambda: self.selection.is_stale)
        except BaseException:
            await self.stop()
            raise
        if self._housekeeping is not None:
            self._housekeeper = Task(self._housekeeping.run_forever, name="plugward housekeeping")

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
        if self.heartbeat is not None:  # first, as it may be in a reload that needs the lock
            await self.heartbeat.stop_listening()
        async with self._changing:
            generation = self._registry.generation
            try:
                if self._housekeeper is not None:
                    await self._housekeeper.stop()
                for report in list(self._gate.background_reports):
                    await report.join()
                await self._end(self.events.audience, reloaded=False)
                if self.heartbeat is not None:
                    await self.heartbeat.withdraw()
            finally:
                try:
                    await runtime.engine.stop()
                finally:
                    self._registry.loaded, self._entered = None, False
                    loader.unload(generation.modules)
                    self.events.audience = Audience()
                    await loader.close(self._children)

    async def _reload(self, choose: Callable[[Selection], Selection]) -> list[str]:
        runtime = self._runtime
        async with self._changing:
            old, selection = self._registry.generation, choose(self.selection)
            new = await self._load(selection)
            self._registry.switch_to(new)  # nothing before this line shows
            self.selection = selection
            listeners = self.events.address(new)
            # Calls in flight finish on the old generation, and its types live in its modules.
            weakref.finalize(old, loader.unload, old.modules)
            runtime.diagnostics.recent.clear()
            await self._end(listeners, reloaded=True)
            why = CleanupContext("restart")
            await cleanup.run_callbacks(
                runtime.diagnostics, old.plugins.values(), why, cleanup.CleanupResult()
            )
            for child in old.children:
                child.retire()
            await self._move_slots(old, new)
            await self._begin(new, reloaded=True)
            if self.heartbeat is not None:
                await self.heartbeat.publish()
            return removed_guards(old, new)

    async def _load(self, selection: Selection) -> Generation:
        generation = await loader.start(self._runtime, self._keeper, selection, self._hookspecs)
        self._children.update(generation.children)
        return generation

    async def _begin(self, generation: Generation, *, reloaded: bool) -> None:
        await self.events.audience.greet(reloaded=reloaded)
        if self.heartbeat is not None:
            self.services = Services(self._runtime, generation, self.heartbeat.changed.ring)
            await self.services.start()
        self.runner = Runner(self._keeper, generation)
        await self.runner.start(background=self._housekeeping is not None)

    async def _end(self, audience: Audience, *, reloaded: bool) -> None:
        runner, self.runner = self.runner, None
        if runner is not None:
            await runner.stop()
        services, self.services = self.services, None
        if services is not None:
            await services.stop()
        await audience.dismiss(reloaded=reloaded)

    def _state(self) -> State:
        services = self.services.health if self.services else []
        return State(self._registry.generation, self.selection.file, services)

    async def _slots_of_others(self) -> set[tuple[str, str]]:
        """We publish before we look, so of two that reload at once, one sees that both are done."""
        if self.heartbeat is not None:
            await self.heartbeat.publish()
        live, _ = await workers(self._runtime.engine.reader, self._runtime.clock.now())
        own = self.heartbeat and self.heartbeat.id
        return {claim for worker in live if worker.id != own for claim in worker.slots.items()}

    async def _move_slots(self, old: Generation, new: Generation) -> None:
        changed = {name.partition("/")[0] for _, name in old.slots.items() ^ new.slots.items()}
        if not changed:
            return
        runtime = self._runtime
        try:
            await runtime.engine.flush()  # or a session that is being created could be missed
            kept = await self._slots_of_others()
            swept = await cleanup.sweep_slots(self._keeper, new, changed, None, kept)
            problems = [failure.error for failure in swept.failures]
        except StoreError as error:
            problems = [str(error)]
        for id in sorted(changed) if problems else ():
            message = f"its slots may be stale until a `restart` cleanup: {problems[0]}"
            runtime.diagnostics.recent.append(Diagnostic(id, "stale_slots", message))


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
