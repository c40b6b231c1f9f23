"""A real host around one plugin, with the verbs that its tests need."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack

import msgspec

from plugward._cases import explain, mismatch
from plugward.host import (
    Decision,
    DecisionRecord,
    Diagnostic,
    Host,
    PluginConfig,
    Remember,
    Withheld,
)
from plugward.sdk import CallKind, KeyedState, Message, NotFoundError, SessionExtension, UsageError
from plugward.sdk.text import did_you_mean
from plugward.stores import Store
from plugward.testing._clock import Clock
from plugward.testing._terminal import Terminal

__tracebackhide__ = True

SESSION = "test"

Params = Mapping[str, Any] | None


class Options(TypedDict, total=False):
    settings: object
    trusted: bool
    grants: Sequence[Literal["transcripts", "rewrite", "results"]]
    isolated: bool
    allow: Mapping[str, Any]
    others: Iterable[object]
    services: bool
    hookspecs: Iterable[object]
    clock: Clock
    store: str | os.PathLike[str] | Store
    policy_timeout: float


class Caller(TypedDict, total=False):
    session: str
    call_id: str | None
    principal: str | None
    parent: str | None
    attrs: Mapping[str, Any] | None
    kind: CallKind


class PluginHost:
    """Hosts one plugin, trusted and in memory unless told otherwise. Use it with `async with`.

    Each verb returns once the plugin's event handlers have caught up. A fault that the host
    would only log, such as a handler that raised, fails the test when the host ends.
    """

    def __init__(self, plugin: object, **options: Unpack[Options]) -> None:
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unknown option {name!r}{did_you_mean(name, Options.__annotations__)}")
        isolated, allow = options.get("isolated", False), options.get("allow")
        self._config = PluginConfig(
            plugin,
            trusted=options.get("trusted", True),
            settings=options.get("settings"),
            grants=options.get("grants", ()),
            isolated=isolated,
            allow={"tools": ["*"], **(allow or {})} if isolated else allow,
        )
        self._others = [
            other if isinstance(other, PluginConfig) else PluginConfig(other, trusted=True)
            for other in options.get("others", ())
        ]
        self._unseen: list[Diagnostic] = []
        self._collected: list[Diagnostic] = []
        self.id = _id_of(plugin)
        self.clock = options.get("clock") or Clock()
        self.host = Host(
            options.get("store", ":memory:"),
            plugins=[*self._others, self._config],
            policy_timeout=options.get("policy_timeout", 5.0),
            clock=self.clock,
            hookspecs=options.get("hookspecs", ()),
            background=options.get("services", False),
        )
        self.sessions = self.host.sessions
        self.approvals = self.host.approvals
        self.jobs = self.host.jobs

    async def __aenter__(self) -> Self:
        await self.host.__aenter__()
        self._collect()  # what was skipped at load is no longer listed once the host has stopped
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        await self.host.__aexit__()
        self._collect()
        if self._unseen and error_type is None:
            listed = "".join(f"\n  {d.plugin_id}: {d.message} ({d.code})" for d in self._unseen)
            raise AssertionError(
                f"faults outside the gate:{listed}\nTracebacks are in the log. To expect a fault,"
                " take it with `await host.faults()`."
            )

    # The gate

    async def check(self, tool: str, params: Params = None, **caller: Unpack[Caller]) -> Decision:
        """Judge a call, and expect nothing of the verdict."""
        options: dict[str, Any] = dict(caller)
        session = options.pop("session", SESSION)
        decision = await self.host.check(session, tool, {} if params is None else params, **options)
        await self.host.flush()
        return decision

    async def assert_allowed(
        self, tool: str, params: Params = None, **caller: Unpack[Caller]
    ) -> Decision:
        return await self._expect(await self.check(tool, params, **caller), "allow")

    async def assert_denied(
        self,
        tool: str,
        params: Params = None,
        *,
        reason: str | None = None,
        by: str | None = None,
        code: str | None = None,
        **caller: Unpack[Caller],
    ) -> Decision:
        """`reason` is a part of the reason, and `by` is the id of a plugin, hook or policy.

        A denial that comes from a fault fails the assertion, unless `code` names it.
        """
        decision = await self.check(tool, params, **caller)
        return await self._expect(decision, "deny", reason=reason, by=by, code=code)

    async def assert_pending(
        self,
        tool: str,
        params: Params = None,
        *,
        title: str | None = None,
        by: str | None = None,
        **caller: Unpack[Caller],
    ) -> Decision:
        decision = await self.check(tool, params, **caller)
        return await self._expect(decision, "pending", title=title, by=by)

    async def approve(
        self,
        decision: Decision,
        *,
        by: str = "tester",
        roles: Iterable[str] = (),
        params: Params = None,
        remember: Remember | None = None,
    ) -> None:
        """Vote for a pending call. Check the same call again to use the grant."""
        await self._resolve(
            decision, allow=True, by=by, roles=roles, params=params, remember=remember
        )

    async def refuse(
        self, decision: Decision, *, by: str = "tester", roles: Iterable[str] = ()
    ) -> None:
        await self._resolve(decision, allow=False, by=by, roles=roles)

    async def call(
        self,
        tool: str,
        params: Params = None,
        *,
        result: Any = None,
        error: BaseException | str | None = None,
        **caller: Unpack[Caller],
    ) -> Any:
        """Take an allowed call through its after-hooks, and return what the agent would get.

        A plugin's own tool runs. For any other tool, `result` or `error` is its outcome.
        """
        decision = await self.assert_allowed(tool, params, **caller)
        if result is None and error is None and any(t.name == tool for t in self.host.tools):
            try:
                result = await self.host.run_tool(decision)
            except Exception as raised:
                await self.host.report(decision, error=raised)
                raise
        handed_on = await self.host.report(decision, result=result, error=error)
        if isinstance(handed_on, Withheld):
            raise AssertionError(explain(handed_on.reason, await self._record(decision)))
        return handed_on

    # State

    async def state(self, namespace: str, key: str = SESSION) -> Any:
        """The typed value of a session extension in the session `key`, or of keyed state.

        That of an isolated plugin is given as JSON values.
        """
        await self.host.flush()
        return await self._handle(namespace).get(key)

    async def set_state(self, namespace: str, value: object, key: str = SESSION) -> None:
        """Set a value, creating its session if need be."""
        if self._is_extension(namespace):
            await self._ensure(key)
        await self._handle(namespace).set(key, value)

    async def assert_state(self, namespace: str, expected: object, key: str = SESSION) -> None:
        if self._config.isolated:  # only its own process has the type
            expected = msgspec.json.decode(msgspec.json.encode(expected))
        if (actual := await self.state(namespace, key)) == expected:
            return
        message = f"expected {self.id}/{namespace} of {key!r} to be {expected!r}, not {actual!r}"
        if self._is_extension(namespace) and await self.sessions.get(key) is None:
            keys = [entry.key for entry in await self.sessions.list(limit=10)]
            message += f"\n  there is no such session; the sessions are {keys}"
        raise AssertionError(message)

    # What surrounds the gate

    async def say(
        self, text: str, *, role: str = "user", owner: bool = False, session: str = SESSION
    ) -> Message:
        """Append a message to the transcript."""
        message = await self.sessions.append_message(session, role=role, content=text, owner=owner)
        await self.host.flush()
        return message

    async def next_turn(self, session: str = SESSION) -> list[str]:
        """Take the texts that were injected for the session's next turn."""
        await self.host.flush()
        return [injection.text for injection in await self.sessions.drain_injections(session)]

    async def run_jobs(self) -> int:
        """Run the jobs that are due by the test's clock, and count the attempts."""
        count = await self.host.jobs.run_due()
        await self.host.flush()
        return count

    async def act(
        self, name: str, params: Params = None, *, session: str = SESSION, by: str = "tester"
    ) -> Any:
        """Run one of the plugin's session actions, creating the session if need be."""
        await self._ensure(session)
        return await self.host.actions.run(session, self.id, name, params, by=by)

    async def command(
        self, name: str, /, *arguments: object, terminal: Terminal | None = None, **options: object
    ) -> Any:
        """Call one of the plugin's commands with Python values, and return its result."""
        commands = {c.name: c for c in self.host.commands if c.plugin_id == self.id}
        if name not in commands:
            raise NotFoundError(f"{self.id} has no command {name!r}{did_you_mean(name, commands)}")
        await self.host.flush()
        return await commands[name].function(terminal or Terminal(), *arguments, **options)

    async def reload(self, plugin: object = None, *, settings: object = None) -> None:
        """Register the plugin again on the same state, or another version of it."""
        config = dataclasses.replace(
            self._config,
            plugin=self._config.plugin if plugin is None else plugin,
            settings=self._config.settings if settings is None else settings,
        )
        await self.host.flush()
        self._collect()  # a reload forgets them
        await self.host.reload(plugins=[*self._others, config])
        self._config, self.id = config, _id_of(config.plugin)
        self._collect()

    async def faults(self) -> list[Diagnostic]:
        """Take the faults outside the gate so far, so that they do not fail the test."""
        await self.host.flush()
        self._collect()
        taken, self._unseen = self._unseen, []
        return taken

    def _collect(self) -> None:
        fresh = [fault for fault in self.host.diagnostics if fault not in self._collected]
        self._collected += fresh
        for fault in fresh:
            if fault.code == "params_edited":  # which a plugin may do on purpose, to its own copy
                warnings.warn(f"{fault.plugin_id}: {fault.message}", stacklevel=3)
            else:
                self._unseen.append(fault)

    async def _expect(self, decision: Decision, outcome: str, **details: str | None) -> Decision:
        record = await self._record(decision)
        if problem := mismatch(record, outcome, **details):
            raise AssertionError(explain(problem, record))
        return decision

    async def _record(self, decision: Decision) -> DecisionRecord:
        if (record := await self.host.decisions.get(decision.id)) is None:
            raise AssertionError(f"{decision!r} was not recorded")
        return record

    async def _resolve(self, decision: Decision, **answer: Any) -> None:
        if decision.outcome != "pending" or decision.approval_id is None:
            raise UsageError(f"{decision!r} waits for no approval")
        await self.approvals.resolve(decision.approval_id, **answer)
        await self.host.flush()

    async def _ensure(self, session: str) -> None:
        if await self.sessions.get(session) is None:
            await self.sessions.upsert(session)
        await self.host.flush()

    def _is_extension(self, namespace: str) -> bool:
        plugins = (plugin for plugin in self.host.plugins if plugin.id == self.id)
        return any(e.namespace == namespace for plugin in plugins for e in plugin.extensions)

    def _handle(self, namespace: str) -> SessionExtension[Any] | KeyedState[Any]:
        try:
            return self.host.session_extension(self.id, namespace)
        except NotFoundError as no_extension:
            try:
                return self.host.keyed_state(self.id, namespace)
            except NotFoundError as no_keyed:
                raise NotFoundError(f"{no_extension}\n{no_keyed}", code=no_keyed.code) from None


def _id_of(plugin: object) -> str:
    """The id under which the host will load it."""
    if isinstance(plugin, PluginConfig | os.PathLike):
        raise UsageError("give the plugin itself or its installed id; the rest are options")
    if isinstance(plugin, str):
        return plugin
    return str(getattr(plugin, "id", None) or getattr(plugin, "__name__", type(plugin).__name__))
