"""Telling plugins what happened, without letting one hold up the host or another plugin."""

import copy
from collections import deque
from collections.abc import Iterable, Mapping
from contextvars import Context, copy_context
from typing import Any, Literal

import anyio
from msgspec import Struct

from plugward._concurrency import Task, in_context
from plugward.host._base.callback import Callback, Fault
from plugward.host._registry import Generation, LoadedPlugin
from plugward.host._runtime import Diagnostics
from plugward.sdk import NotFoundError, UsageError
from plugward.sdk.events import Event, HostStarted, HostStopping, MessageAppended
from plugward.sdk.text import did_you_mean

MAX_BACKLOG = 10_000
"""For each plugin. Beyond it new events are dropped, with a diagnostic."""


class HookResult(Struct, frozen=True):
    """One plugin's answer to an embedder's hook. If it failed, `error` says how."""

    plugin_id: str
    value: Any = None
    error: str | None = None


class _Mailbox:
    """The events of one registration: `HostStarted` first, `HostStopping` last, one at a time."""

    def __init__(self, plugin: LoadedPlugin, diagnostics: Diagnostics, timeout: float) -> None:
        self._plugin, self._diagnostics, self._timeout = plugin, diagnostics, timeout
        self._letters: deque[tuple[Event, Context] | anyio.Event] = deque()
        """Each event with the context of whoever caused it. An `anyio.Event` marks the place up
        to which someone is waiting."""
        self._task: Task[None] | None = None
        self._state: Literal["held", "open", "closed"] = "held"
        self._overflowing = False

    def post(self, event: Event, context: Context) -> None:
        if self._state == "closed" or not self._handlers(event):
            return
        if len(self._letters) < MAX_BACKLOG:
            self._letters.append((event, context))
            self._wake()
        elif not self._overflowing:
            self._overflowing = True
            self._report_loss(f"fell {MAX_BACKLOG:,} events behind and lost some")

    async def open(self, first: HostStarted) -> None:
        greeted = anyio.Event()
        self._letters.extendleft((greeted, (first, copy_context())))
        self._state = "open"
        self._wake()
        await greeted.wait()

    async def catch_up(self) -> None:
        """Wait for what was posted before now. Under traffic, the box may never be empty."""
        if self._letters or self._delivering:
            self._letters.append(mark := anyio.Event())
            self._wake()  # in case someone has cancelled the task that delivers
            await mark.wait()

    async def close(self, last: HostStopping) -> None:
        if self._letters:
            self._wake()
        was_open, self._state = self._state == "open", "closed"
        if self._task is not None:
            await self._task.join(2 * self._timeout)
        left, self._letters = self._letters, deque()
        if lost := sum(isinstance(letter, tuple) for letter in left):
            self._report_loss(
                f"had not caught up when the plugin stopped, and lost {lost:,} events"
            )
        for letter in left:
            if isinstance(letter, anyio.Event):
                letter.set()
        if self._task is not None:
            await self._task.join()  # each handler has its own deadline
        if was_open:
            await self._handle(last)

    @property
    def _delivering(self) -> bool:
        return self._task is not None and not self._task.done

    def _wake(self) -> None:
        if self._state == "open" and not self._delivering:
            self._task = Task(self._deliver, name=f"plugward events for {self._plugin.id}")

    async def _deliver(self) -> None:
        while self._letters:
            letter = self._letters.popleft()
            if isinstance(letter, anyio.Event):
                letter.set()
            else:
                event, context = letter
                await in_context(context, self._handle(event))
        self._overflowing = False

    async def _handle(self, event: Event) -> None:
        for handler in self._handlers(event):
            try:
                # Only a message has parts that a handler could change for the next one.
                await handler.run(copy.deepcopy(event) if _is_private(event) else event)
            except Fault as fault:
                self._diagnostics.warn(
                    self._plugin.id, f"its {type(event).__name__} handler", fault
                )

    def _handlers(self, event: Event) -> list[Callback]:
        if _is_private(event) and "transcripts" not in self._plugin.grants:
            return []
        return [handler for kind, handler in self._plugin.handlers if isinstance(event, kind)]

    def _report_loss(self, summary: str) -> None:
        self._diagnostics.warn(self._plugin.id, "its handlers", Fault("events_dropped", summary))


def _is_private(event: Event) -> bool:
    return isinstance(event, MessageAppended)


class Audience:
    """The plugins of one generation that listen. What is posted before `greet` waits for it."""

    def __init__(self, mailboxes: Iterable[_Mailbox] = ()) -> None:
        self.mailboxes = list(mailboxes)

    async def greet(self, *, reloaded: bool) -> None:
        for mailbox in self.mailboxes:
            await mailbox.open(HostStarted(reloaded))

    async def dismiss(self, *, reloaded: bool) -> None:
        for mailbox in reversed(self.mailboxes):
            await mailbox.close(HostStopping(reloaded))


class Events:
    def __init__(self, diagnostics: Diagnostics, timeout: float) -> None:
        self._diagnostics, self._timeout = diagnostics, timeout
        self.audience = Audience()

    def address(self, generation: Generation) -> Audience:
        """Send events to this generation from now on. Returns the audience until now."""
        previous = self.audience
        self.audience = Audience(
            _Mailbox(plugin, self._diagnostics, self._timeout)
            for plugin in generation.plugins.values()
            if plugin.handlers
        )
        return previous

    def publish(self, events: Iterable[tuple[Event, Context]]) -> None:
        for event, context in events if self.audience.mailboxes else ():
            if _is_private(event):
                event = copy.deepcopy(event)  # the embedder was handed the original
            for mailbox in self.audience.mailboxes:
                mailbox.post(event, context)

    async def drain(self) -> None:
        """Wait until the events published so far have been handled."""
        for mailbox in self.audience.mailboxes:
            await mailbox.catch_up()

    async def emit(
        self, generation: Generation, name: str, arguments: Mapping[str, Any]
    ) -> list[HookResult]:
        if (wanted := generation.hook_specs.get(name)) is None:
            hint = did_you_mean(str(name), generation.hook_specs)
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
                self._diagnostics.warn(id, f"its {name} hook", fault)
                results[index] = HookResult(id, error=fault.summary)

        async with anyio.create_task_group() as group:
            for index, details in enumerate(calls):
                group.start_soon(call, index, *details)
        return results
