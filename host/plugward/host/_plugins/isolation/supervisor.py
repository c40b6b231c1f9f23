"""Keeping an isolated plugin running: its first process, and each that takes its place.

A reload retires the plugin, and its process ends as soon as it is idle. A tool that began before
may still be running, so a process is started once more if that call's after-hooks need it.
"""

import time
from collections.abc import Callable
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import anyio
import msgspec
from msgspec import Raw

from plugward._concurrency import Bell, Home, Task
from plugward.host._base.callback import Fault
from plugward.host._base.config import Allowance
from plugward.host._plugins.isolation import failures
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.confinement import Confined, Rules
from plugward.host._plugins.isolation.flight import Flight
from plugward.host._plugins.isolation.manifest import Manifest
from plugward.host._plugins.isolation.process import UNREADABLE, Process, Serve
from plugward.host._runtime import Runtime
from plugward.sdk import ConfigError, PluginError, PlugwardError

T = TypeVar("T")

# All in seconds.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_TO_START = 60.0  # for Python and our own code
_LEAST_TO_LOAD = 5.0
_NEAR = 1.0  # a call waits for a restart that is due this soon
_IDLE = 1.0

_MAX_MANIFEST = 2**20


class Supervisor:
    manifest: Manifest
    confined: Confined

    def __init__(
        self, runtime: Runtime, name: str, load: m.Load, rules: Rules, allow: Allowance
    ) -> None:
        self._runtime, self._load, self._rules = runtime, load, rules
        self.name, self.allow = name, allow
        self.serve: Serve | None = None
        self.greetings: list[m.Hear] = []
        """Its `HostStarted`, which each new process must hear before it judges anything."""
        self._process: Process | None = None
        self._live: Process | None = None
        """The process, from when it is ready for calls until it ends."""
        self._task: Task[None] | None = None
        self._context = copy_context()
        self._retired = self._closed = False
        self._pause = self._resumes_at = 0.0
        self._home, self._bell, self._attempted = Home(), Bell(), anyio.Event()

    async def start(self) -> None:
        """Run the plugin's `register` in a first process. Whatever comes of it, `close` this."""
        try:
            process, self.manifest = await self._launch()
        except Fault as fault:
            more = await self._bury() + (f": {fault.error}" if fault.error else "")
            raise PluginError(f"its load {fault.summary}{more}", code=fault.code) from None
        self._live = None if process.ended else process
        self._supervise()

    async def call(self, order: m.Order, type: type[T], flight: Flight) -> T:
        """Raises `Fault` if the process fails, and otherwise what the plugin's code raised."""
        self._home.require()
        process = self._live or await self._next_process(flight.deadline)
        try:
            answer = await process.send(order, flight)
        except BaseException:
            process.abandon(flight)
            if not flight.reads_a_draft:  # a service or a job may write as it is cancelled
                await process.ending(flight)
            raise
        if isinstance(order, m.Judge):
            self._pause = 0.0  # it does its work, so its next end is not one of a series
        return _read(answer, type)

    async def ask(self, order: m.Order, type: type[T], *, most: int = m.MAX_ANSWER) -> T:
        """For a question of the embedder's, which has a deadline and fails with a public error."""
        try:
            return await self.call(order, type, Flight(self._runtime.policy_timeout, most=most))
        except PlugwardError:
            raise
        except Exception as error:
            raise self.blame(Fault.of(error)) from error

    def blame(self, fault: Fault) -> PluginError:
        return PluginError(f"the plugin {self.name} {fault.summary}", code=fault.code)

    def retire(self) -> None:
        self._retired = True
        self._bell.ring()

    async def close(self) -> None:
        self._closed = True
        with anyio.CancelScope(shield=True):
            if self._task is not None:
                await self._task.stop()
            await self._bury()

    async def _next_process(self, deadline: float) -> Process:
        """The wait does not count against the call's own timeout."""
        # It leaves time to commit a denial, which would otherwise be blamed on the store.
        with anyio.move_on_after(min((deadline - time.monotonic()) / 2, _TO_START)):
            while not (self._live or self._closed or self._resumes_at > time.monotonic() + _NEAR):
                if self._task is None or self._task.done:
                    self._supervise()
                await self._attempted.wait()
        if self._live is None:
            state = "has been stopped" if self._closed else "is yet to be started again"
            raise Fault("plugin_unavailable", f"could not run: its process {state}")
        return self._live

    def _supervise(self) -> None:
        name = f"plugward supervisor of {self.name}"
        # Not in the context of the guard that woke us, where a plugin may not use its handles.
        self._task = self._context.run(
            Task, self._keep_running, name=name, on_end=lambda _: self._announce()
        )

    async def _keep_running(self) -> None:
        try:
            while True:
                if self._process is not None or await self._restart():
                    await self._outlast()
                if self._retired:
                    return
        finally:
            await self._bury()

    async def _outlast(self) -> None:
        process, since, calls = self._process, time.monotonic(), -1
        assert process is not None
        while not process.ended:
            with anyio.move_on_after(_IDLE if self._retired else None) as quiet:
                await self._bell.wait()
            if quiet.cancelled_caught and process.calls == calls and not process.flights:
                return
            calls = process.calls
        self._warn(Fault("plugin_crashed", process.ended + await self._bury()))
        if time.monotonic() - since > 2 * _LONGEST_PAUSE:
            self._pause = 0.0

    async def _restart(self) -> bool:
        pause, self._pause = self._pause, min(2 * self._pause or _FIRST_PAUSE, _LONGEST_PAUSE)
        self._resumes_at = time.monotonic() + pause
        self._announce()
        await anyio.sleep(pause)
        try:
            process, manifest = await self._launch()
            if manifest.failure is not None:
                raise failures.from_child(manifest.failure)
            if manifest != self.manifest:
                raise Fault("plugin_changed", "now declares other things; reload the host")
            for greeting in self.greetings:
                await process.send(greeting, Flight(self._runtime.policy_timeout))
        except Exception as error:
            fault = Fault.of(error)
            summary = f"could not be started again: it {fault.summary}{await self._bury()}"
            self._warn(Fault(fault.code, summary, fault.error))
            return False
        self._live = None if process.ended else process
        self._announce()
        return True

    async def _launch(self) -> tuple[Process, Manifest]:
        runtime = self._runtime
        try:
            process = Process(runtime, self.name, self.allow.env, self._serve, self._on_end)
        except OSError as error:
            raise Fault("plugin_unavailable", f"could not start a process: {error}") from None
        self._process = process
        # This is still our own code, so its word on the confinement can be taken.
        answer = await process.send(m.Confine(self._rules), Flight(_TO_START))
        self.confined = _read(answer, Confined)
        if self.confined.missing and not self.allow.unconfined:
            raise ConfigError(
                f"it cannot be confined ({'; '.join(self.confined.missing)}); to run it even so,"
                " set allow = { unconfined = true }",
                code="confinement_unavailable",
            )
        timeout = max(runtime.engine.reader.timeout, _LEAST_TO_LOAD)
        answer = await process.send(self._load, Flight(timeout, most=_MAX_MANIFEST))
        return process, _read(answer, Manifest)

    async def _bury(self) -> str:
        """Return what more is known of how the process ended, to follow a message."""
        process, self._process = self._process, None
        more = await process.close() if process else ""
        return more and f" ({more})"

    async def _serve(self, wish: m.Wish, flight: Flight | None) -> object:
        if self.serve is None or (self._retired and flight is None):
            raise PluginError("the plugin is not loaded", code="not_running")
        return await self.serve(wish, flight)

    def _on_end(self) -> None:
        self._live = None
        self._bell.ring()

    def _announce(self) -> None:
        attempted, self._attempted = self._attempted, anyio.Event()
        attempted.set()

    def _warn(self, fault: Fault) -> None:
        self._runtime.diagnostics.warn(self.name, "its process", fault)


def _read(answer: Raw, type: type[T]) -> T:
    try:
        return _decoder(type)(answer)  # type: ignore[no-any-return, arg-type]
    except UNREADABLE as error:
        raise Fault("bad_verdict", "gave an answer that is not valid", error) from None


@cache
def _decoder(type: Any) -> Callable[[Raw], Any]:
    return msgspec.json.Decoder(type).decode
