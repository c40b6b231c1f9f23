"""Plugins' background tasks, and the health record through which other processes see them."""

import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

import anyio
from msgspec import Struct, structs

from plugward._concurrency import Bell, Task
from plugward.host._base.callback import Callback, Fault
from plugward.host._base.clock import Clock
from plugward.host._model import layout
from plugward.host._registry import Generation
from plugward.host._runtime import Diagnostics
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import Reader
from plugward.sdk import StoreError

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 60.0
_HEARTBEAT = 30.0
_GONE_AFTER = timedelta(seconds=3 * _HEARTBEAT)


class ServiceHealth(Struct, frozen=True):
    plugin_id: str
    id: str
    state: Literal["running", "restarting", "finished"] = "running"
    restarts: int = 0
    last_error: str | None = None


class Worker(Struct, frozen=True):
    """A running host that has services."""

    machine: str
    pid: int
    fingerprint: str
    seen_at: datetime
    services: list[ServiceHealth]


class _Service:
    def __init__(
        self,
        diagnostics: Diagnostics,
        health: ServiceHealth,
        body: Callback,
        changed: Callable[[], None],
    ) -> None:
        self.health, self._body = health, body
        self._diagnostics, self._changed = diagnostics, changed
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
            await self._run.join()
            if self._run.error is None:
                self._become(state="finished")
                return
            fault = Fault.of(self._run.error)
            self._warn(fault)
            self._become(state="restarting", last_error=fault.summary)
            if time.monotonic() - started > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._run = self._start()
            self._become(state="running", restarts=self.health.restarts + 1)

    def _become(self, **changes: object) -> None:
        self.health = structs.replace(self.health, **changes)
        self._changed()

    def _warn(self, fault: Fault) -> None:
        self._diagnostics.warn(self.health.plugin_id, f"its service {self.health.id!r}", fault)


class Services:
    """The services of one generation."""

    def __init__(
        self, engine: Engine, clock: Clock, diagnostics: Diagnostics, generation: Generation
    ) -> None:
        self._engine, self._clock, self._diagnostics = engine, clock, diagnostics
        self._generation = generation
        self._key = layout.WORKERS + clock.new_id(clock.now())
        self._changed = Bell()
        self._services: list[_Service] = []
        self._heart: Task[None] | None = None

    async def start(self) -> None:
        """In load order. Each runs up to its first `await` before the next begins."""
        for plugin in self._generation.plugins.values():
            for id, body in plugin.services.items():
                health = ServiceHealth(plugin.id, id)
                self._services.append(_Service(self._diagnostics, health, body, self._changed.ring))
                await self._services[-1].begun.wait()
        if self._services:
            self._heart = Task(self._beat, name="plugward heartbeat")

    @property
    def health(self) -> list[ServiceHealth]:
        return [service.health for service in self._services]

    async def stop(self) -> None:
        for service in reversed(self._services):
            await service.stop()
        if self._heart is not None:
            await self._heart.stop()
            with suppress(StoreError), anyio.move_on_after(1):  # else it goes stale by itself
                await purge.delete(self._engine, [self._key])

    async def _beat(self) -> None:
        async def publish(draft: Draft) -> None:
            identity = platform.node(), os.getpid(), self._generation.fingerprint
            draft.put(self._key, Worker(*identity, self._clock.now(), self.health))

        while True:
            with suppress(StoreError):
                await self._engine.write(publish, ())
            with anyio.move_on_after(_HEARTBEAT):
                await self._changed.wait()


async def workers(reader: Reader, now: datetime) -> tuple[list[Worker], list[str]]:
    """The hosts that were heard from lately, and the keys of those that were not."""
    live, gone = [], []
    async for page in reader.pages(layout.WORKERS):
        for key, record in page.items():
            worker = layout.decode(key, record.value, Worker)
            if abs(now - worker.seen_at) < _GONE_AFTER:
                live.append(worker)
            else:
                gone.append(key)
    return live, gone
