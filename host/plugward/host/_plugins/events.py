"""Telling plugins what happened, without letting one hold up the host or another plugin."""

import copy
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import anyio
from msgspec import Struct

from plugward._concurrency import Task
from plugward.host._callback import Callback, Fault
from plugward.host._plugins.registry import LoadedPlugin
from plugward.host._runtime import Runtime
from plugward.sdk import NotFoundError, UsageError
from plugward.sdk.events import Event, MessageAppended
from plugward.sdk.text import did_you_mean

MAX_BACKLOG = 10_000
"""For each plugin. Beyond it new events are dropped, with a diagnostic."""


class HookResult(Struct, frozen=True):
    """One plugin's answer to an embedder's hook. If it failed, `error` says how."""

    plugin_id: str
    value: Any = None
    error: str | None = None


class _Mailbox:
    def __init__(self, runtime: Runtime, plugin_id: str) -> None:
        self._runtime, self._plugin_id = runtime, plugin_id
        self.letters: deque[tuple[Callback, Event]] = deque()
        self.task: Task[None] | None = None
        self._overflowing = False

    def post(self, handler: Callback, event: Event) -> None:
        if len(self.letters) >= MAX_BACKLOG:
            if not self._overflowing:
                fault = Fault("events_dropped", f"fell {MAX_BACKLOG:,} events behind and lost some")
                self._runtime.warn(self._plugin_id, "its handlers", fault)
            self._overflowing = True
            return
        self.letters.append((handler, event))
        if self.task is None or self.task.done:
            self.task = Task(self._deliver, name=f"plugward events for {self._plugin_id}")

    async def _deliver(self) -> None:
        while self.letters:
            handler, event = self.letters.popleft()
            try:
                await handler.run(event)
            except Fault as fault:
                self._runtime.warn(self._plugin_id, f"its {type(event).__name__} handler", fault)
        self._overflowing = False


class Events:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._mailboxes: dict[str, _Mailbox] = {}

    def publish(self, events: Iterable[Event]) -> None:
        if self._runtime.loaded is not None:
            self.send(events, self._runtime.loaded.plugins.values())

    def send(self, events: Iterable[Event], plugins: Iterable[LoadedPlugin]) -> None:
        for plugin in plugins:
            for event in events if plugin.handlers else ():
                private = isinstance(event, MessageAppended)
                if private and "transcripts" not in plugin.grants:
                    continue
                for kind, handler in plugin.handlers:
                    if isinstance(event, kind):
                        self._mailbox(plugin.id).post(
                            handler, copy.deepcopy(event) if private else event
                        )

    async def drain(self, timeout: float | None = None) -> None:
        """Wait until every handler has run, also for the events that handlers cause."""
        with anyio.move_on_after(timeout):
            while busy := [m.task for m in self._mailboxes.values() if m.task and not m.task.done]:
                await busy[0].join()

    async def abandon(self) -> None:
        mailboxes, self._mailboxes = self._mailboxes, {}
        for id, mailbox in mailboxes.items():
            if mailbox.task and not mailbox.task.done:
                fault = Fault("events_dropped", "had not caught up when the host stopped")
                self._runtime.warn(id, "its handlers", fault)
                await mailbox.task.stop(1.0)

    async def emit(self, name: str, arguments: Mapping[str, Any]) -> list[HookResult]:
        generation = self._runtime.generation
        if (wanted := generation.hook_specs.get(name)) is None:
            hint = did_you_mean(name, generation.hook_specs)
            raise NotFoundError(f"hookspecs declare no hook {name!r}{hint}", code="unknown_hook")
        if set(wanted) != set(arguments):
            raise UsageError(f"the hook {name!r} takes exactly ({', '.join(wanted)})")
        calls = [
            (plugin.id, callback, [arguments[argument] for argument in takes])
            for plugin in generation.plugins.values()
            for hook, takes, callback in plugin.implementations
            if hook == name and not plugin.shadow
        ]
        results = [HookResult(id) for id, _, _ in calls]

        async def call(index: int, id: str, callback: Callback, values: list[Any]) -> None:
            try:
                results[index] = HookResult(id, await callback.run(*values))
            except Fault as fault:
                self._runtime.warn(id, f"its {name} hook", fault)
                results[index] = HookResult(id, error=fault.summary)

        async with anyio.create_task_group() as group:
            for index, details in enumerate(calls):
                group.start_soon(call, index, *details)
        return results

    def _mailbox(self, plugin_id: str) -> _Mailbox:
        if plugin_id not in self._mailboxes:
            self._mailboxes[plugin_id] = _Mailbox(self._runtime, plugin_id)
        return self._mailboxes[plugin_id]
