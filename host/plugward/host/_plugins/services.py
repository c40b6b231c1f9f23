"""Plugins' background tasks, and their health."""

import logging
import time
from collections.abc import Callable
from datetime import datetime
from typing import Literal

import anyio
from msgspec import Struct, structs

from plugward._concurrency import Task
from plugward.host._base.callback import Callback, Fault
from plugward.host._registry import Generation
from plugward.host._runtime import Runtime
from plugward.sdk.text import visible

logger = logging.getLogger("plugward")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 60.0
_RECOVERED_AFTER = 5.0  # seconds of running since the last crash


class ServiceHealth(Struct, frozen=True, eq=False):
    """Two are equal if their first five fields are. The rest only say more of the last error."""

    plugin_id: str
    id: str
    state: Literal["running", "restarting", "finished"] = "running"
    restarts: int = 0
    last_error: str | None = None
    last_message: str | None = None
    """What the last error said, redacted. Of a group, those of the errors inside it."""
    last_error_at: datetime | None = None
    recovered: bool = False
    """Whether it has crashed, and has since run for a while or finished."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ServiceHealth) and self._essentials == other._essentials

    def __hash__(self) -> int:
        return hash(self._essentials)

    @property
    def _essentials(self) -> tuple[object, ...]:
        return self.plugin_id, self.id, self.state, self.restarts, self.last_error


class _Service:
    def __init__(
        self,
        runtime: Runtime,
        health: ServiceHealth,
        body: Callback,
        changed: Callable[[], None],
    ) -> None:
        self.health, self._body = health, body
        self._diagnostics, self._clock, self._changed = runtime.diagnostics, runtime.clock, changed
        self.begun = anyio.Event()
        self._run = self._start()
        self._supervisor = Task(self._supervise, name=f"plugward supervisor of {health.id}")

    async def stop(self) -> None:
        await self._supervisor.stop()
        if self.health.state != "running":
            return
        if not await self._run.stop(self._body.timeout):
            self._warn(Fault("plugin_timeout", f"did not stop within {self._body.timeout:g} s"))
        elif self._run.error is not None:
            self._warn(Fault.of(self._run.error))

    def _start(self) -> Task[None]:
        async def run() -> None:
            self.begun.set()
            await self._body.call()

        return Task(run, name=f"plugward service {self.health.id}")

    async def _supervise(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            if self.health.restarts:
                with anyio.move_on_after(_RECOVERED_AFTER) as running:
                    await self._run.join()
                if running.cancelled_caught or self._run.error is None:
                    self._recover()
            await self._run.join()
            if self._run.error is None:
                self._become(state="finished")
                return
            fault = Fault.of(self._run.error)
            self._warn(fault)
            self._become(
                state="restarting",
                last_error=fault.summary,
                last_message=self._diagnostics.message_of(self._run.error),
                last_error_at=self._clock.now(),
                recovered=False,
            )
            if time.monotonic() - started > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._run = self._start()
            self._become(state="running", restarts=self.health.restarts + 1)

    def _recover(self) -> None:
        self._diagnostics.forget(self.health.plugin_id, self._name)
        logger.warning("plugin %s: %s has recovered", self.health.plugin_id, visible(self._name))
        self._become(recovered=True)

    @property
    def _name(self) -> str:
        return f"its service {self.health.id!r}"

    def _become(self, **changes: object) -> None:
        self.health = structs.replace(self.health, **changes)
        self._changed()

    def _warn(self, fault: Fault) -> None:
        self._diagnostics.warn(self.health.plugin_id, self._name, fault)


class Services:
    """The services of one generation. `changed` is told whenever the health of one changes."""

    def __init__(
        self, runtime: Runtime, generation: Generation, changed: Callable[[], None]
    ) -> None:
        self._runtime, self._generation, self._changed = runtime, generation, changed
        self._services: list[_Service] = []

    async def start(self) -> None:
        """In load order. Each runs up to its first `await` before the next begins."""
        for plugin in self._generation.plugins.values():
            for id, body in plugin.services.items():
                health = ServiceHealth(plugin.id, id)
                self._services.append(_Service(self._runtime, health, body, self._changed))
                await self._services[-1].begun.wait()

    @property
    def health(self) -> list[ServiceHealth]:
        return [service.health for service in self._services]

    async def stop(self) -> None:
        for service in reversed(self._services):
            await service.stop()
