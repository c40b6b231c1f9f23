"""The `Host`: the one object an embedder holds."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from msgspec import Struct

from plugward.host._approvals.api import Approvals
from plugward.host._approvals.operators import Operators
from plugward.host._base.clock import Clock, TimeSource
from plugward.host._base.config import Config, RecordOptions, SessionOptions
from plugward.host._base.values import check_seconds
from plugward.host._fleet.api import Fleet
from plugward.host._fleet.workers import Worker, workers
from plugward.host._gate.check import Gate
from plugward.host._gate.request import Given, Normalize
from plugward.host._gate.run import Run, describe, report_whole, skip_if_committed
from plugward.host._gate.telemetry import Telemetry
from plugward.host._gate.visibility import visible_tools
from plugward.host._history.audit import Audit
from plugward.host._history.queries import Decisions
from plugward.host._history.verification import verify
from plugward.host._housekeeping import Housekeeping, Tidied
from plugward.host._jobs.api import Jobs
from plugward.host._lifecycle import Lifecycle
from plugward.host._model.decision import Decision, raise_unless_allowed
from plugward.host._plugins import changes, operations
from plugward.host._plugins.changes import Reloaded
from plugward.host._plugins.events import HookResult
from plugward.host._plugins.operations import Actions
from plugward.host._plugins.selection import Selection
from plugward.host._plugins.services import ServiceHealth
from plugward.host._registry import Command, Operation, PluginInfo, Registry, info_of
from plugward.host._runtime import Diagnostic, Runtime
from plugward.host._sessions.api import Sessions
from plugward.host._sessions.cleanup import CleanupResult, Reason, cleanup
from plugward.host._state.audit import checked
from plugward.host._state.keeper import Keeper
from plugward.sdk import (
    CallKind,
    ConfigError,
    KeyedState,
    NotFoundError,
    Outcome,
    SessionExtension,
    StoreError,
    UsageError,
)
from plugward.stores import SqliteStore, Store, store_at

if TYPE_CHECKING:
    from plugward.host._history.erasure import Erased

T = TypeVar("T")


class Statistics(Struct, frozen=True):
    """The writer's state, and its counts since the host started."""

    queued_writes: int
    buffered_records: int
    commits: int
    conflicts: int


class Host:
    """Loads plugins, keeps their state, and judges tool calls. Use it with `async with`.

    `store` is a SQLite path, `":memory:"`, a `postgresql://` URL or a `Store`. `plugins` holds
    plugin objects, installed ids, `Path`s of source files, or `PluginConfig`s, for which `trust`
    and `settings` are shorthand. `clock` returns an aware datetime, or epoch seconds.
    `background=False` runs no services, jobs, housekeeping or heartbeat, for a short-lived host.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store,
        *,
        plugins: Iterable[object] = (),
        trust: Iterable[str] = (),
        settings: Mapping[str, Any] | None = None,
        policy_timeout: float = 5.0,
        check_timeout: float = 30.0,
        clock: TimeSource | None = None,
        records: RecordOptions | None = None,
        sessions: SessionOptions | None = None,
        hookspecs: Iterable[object] = (),
        background: bool = True,
    ) -> None:
        self.store = store_at(store)
        # As a store it would be a host without plugins, which allows everything.
        if isinstance(self.store, SqliteStore) and self.store.path.suffix == ".toml":
            raise ConfigError(f"{self.store} is a config file; use Host.from_config, or --config")
        if not isinstance(records, RecordOptions | None):
            raise ConfigError(
                "records must be a RecordOptions, such as RecordOptions(durable=True)"
            )
        if not isinstance(sessions := sessions or SessionOptions(), SessionOptions):
            raise ConfigError(
                "sessions must be a SessionOptions, such as SessionOptions(idle_days=30)"
            )
        self._runtime = runtime = Runtime(
            self.store,
            policy_timeout=check_seconds(policy_timeout, "policy_timeout"),
            check_timeout=check_seconds(check_timeout, "check_timeout"),
            clock=Clock(clock),
            records=records or RecordOptions(),
        )
        selection, hookspecs = Selection().amended(plugins, trust, settings), tuple(hookspecs)
        self._keeper = keeper = Keeper(runtime.engine, runtime.clock, runtime.diagnostics)
        self._registry = registry = Registry(keeper)
        self._gate = gate = Gate(runtime, keeper, registry, sessions.idle_days)
        gate.on_abandoned = partial(skip_if_committed, gate)
        self._housekeeping = Housekeeping(keeper, registry, runtime.records, sessions)
        chores = self._housekeeping if background else None
        self._lifecycle = Lifecycle(gate, registry, selection, hookspecs, chores, self._reload_own)
        self.sessions = Sessions(keeper, registry)
        self.approvals = Approvals(runtime.engine, runtime.clock, runtime.redactor)
        self.operators = Operators(runtime.engine, runtime.clock)
        self.decisions = Decisions(runtime)
        self.jobs = Jobs(keeper, runtime.redactor, lambda: self._lifecycle.runner)
        self.actions = Actions(keeper, registry)
        self.fleet = Fleet(runtime)
        self.audit = Audit(runtime)
        self._started_with: dict[str, object] = {
            "store": str(self.store),
            "policy_timeout": policy_timeout,
            "check_timeout": check_timeout,
            "records": runtime.records,
            "sessions": sessions,
        }
        self._location = self.store.path if isinstance(self.store, SqliteStore) else store
        self._build = partial(
            Host,
            policy_timeout=policy_timeout,
            check_timeout=check_timeout,
            clock=clock,
            records=records,
            sessions=sessions,
            hookspecs=hookspecs,
            background=background,
        )

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str] | Config,
        *,
        store: str | os.PathLike[str] | Store | None = None,
        clock: TimeSource | None = None,
        hookspecs: Iterable[object] = (),
        background: bool = True,
    ) -> Self:
        """Build a host from `plugward.toml`. `store` overrides the file's."""
        config = path if isinstance(path, Config) else Config.read(path)
        host = cls(
            config.store if store is None else store,
            policy_timeout=config.policy_timeout,
            check_timeout=config.check_timeout,
            clock=clock,
            records=config.records,
            sessions=config.sessions,
            hookspecs=hookspecs,
            background=background,
        )
        host._lifecycle.selection = Selection.of(config)
        host._started_with["store"] = config.store
        return host

    def _for_a_child(self) -> "Host":
        """A host like this one, with the plugins of its last reload, for a forked process."""
        if self._location == ":memory:" or isinstance(self._location, Store):
            raise UsageError(
                "the host was started before this process was forked, and its store cannot be"
                " opened a second time; give it a path or a URL",
                code="forked_host",
            )
        host = self._build(self._location)
        host._lifecycle.selection, host._started_with = (
            self._lifecycle.selection,
            self._started_with,
        )
        return host

    async def __aenter__(self) -> Self:
        await self._lifecycle.start()
        self._gate.telemetry = Telemetry.detect(self._runtime.engine.writer)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._lifecycle.stop()

    # The gate

    async def check(
        self,
        session_key: str,
        tool: str,
        params: Mapping[str, Any],
        *,
        call_id: str | None = None,
        principal: str | None = None,
        parent: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        kind: CallKind = "tool",
        normalize: Normalize | None = None,
        session_id: str | None = None,
    ) -> Decision:
        """Judge a call. If it is allowed, its effects are already committed.

        Whatever the input, the plugins or the store do, this returns a decision. Run the tool with
        `decision.params`, inside `running`. If the tool converts its params or has defaults, pass
        a function that does the same as `normalize`, so that policies judge what it will get.

        `attrs` is what your own authentication knows of the caller, such as its tenant. With
        `kind="model"`, `tool` names a model.

        When you repeat a call that has waited, pass its first decision's `session_id`. It is then
        denied if the session was reset or deleted meanwhile, and not judged on a clean slate.
        """
        given = Given(
            session_key,
            tool,
            params,
            call_id,
            principal,
            parent,
            attrs,
            kind,
            normalize,
            session_id,
        )
        if normalize is None and (loaded := self._registry.loaded) and loaded.tools:
            given.normalize = operations.normalizer(loaded, tool) if kind == "tool" else None
        return await self._gate.check(given)

    def running(self, decision: Decision) -> Run:
        """The lifecycle of an allowed call: `async with host.running(decision) as run`."""
        return Run(self._gate, self._registry.generation, decision)

    async def report(
        self,
        decision: Decision,
        *,
        result: Any = None,
        error: BaseException | str | None = None,
        ran: bool = True,
        cancelled: bool = False,
    ) -> Any:
        """Record what came of an allowed call, from any process, and run its after-hooks.

        Returns the result to hand on: the tool's own, a hook's replacement, or `Withheld`.
        """
        outcome = Outcome(result, None if error is None else describe(error), ran, cancelled)
        return await report_whole(self.running(decision), outcome)

    async def call_tool(
        self,
        session_key: str,
        tool: str,
        params: Mapping[str, Any],
        *,
        run: Callable[[dict[str, Any]], Any] | None = None,
        call_id: str | None = None,
        principal: str | None = None,
        parent: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Check, run and report. Without `run`, the tool is one that a plugin offers.

        Raises `ToolDenied` or `ApprovalPending`. The tool's own error is reported and then raised,
        as `ToolFailed` if an after-hook has replaced or withheld its text.
        """
        generation = self._registry.generation
        offered = None if run else operations.find_tool(generation, tool)
        if offered and not generation.chain(tool).rewrites:
            await operations.refuse_malformed(offered, params)  # so that it is not charged
        normalize = operations.normalizer(generation, tool) if offered else None
        given = Given(
            session_key, tool, params, call_id, principal, parent, attrs, "tool", normalize
        )
        decision = await self._gate.check(given, generation)
        raise_unless_allowed(decision)
        async with Run(self._gate, generation, decision) as running:
            if offered:
                result = await operations.run_tool(self._keeper, offered, decision)
            elif run:
                result = run(decision.params)
                if inspect.isawaitable(result):  # a plain function has already run by now
                    result = await result
            return await running.succeeded(result)

    async def run_tool(self, decision: Decision) -> Any:
        """Run the plugin's tool that an allowed decision names, inside `running`."""
        if not decision.allowed or decision.kind != "tool":
            raise UsageError("only an allowed decision on a tool can be run", code="not_allowed")
        tool = operations.find_tool(self._registry.generation, decision.tool)
        return await operations.run_tool(self._keeper, tool, decision)

    async def visible_tools(
        self,
        session_key: str,
        names: Iterable[str],
        *,
        principal: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Those of `names` that this caller could ever be allowed. Nothing is recorded."""
        generation = self._registry.generation
        return await visible_tools(self._keeper, generation, session_key, names, principal, attrs)

    # Plugins

    @property
    def plugins(self) -> list[PluginInfo]:
        shown = self._runtime.redactor.without_variables
        return [info_of(plugin, shown) for plugin in self._registry.generation.plugins.values()]

    @property
    def tools(self) -> list[Operation]:
        """The tools that plugins offer to the agent."""
        return [tool.info for tool in self._registry.generation.tools.values()]

    @property
    def commands(self) -> list[Command]:
        plugins = self._registry.generation.plugins.values()
        return [command for plugin in plugins for command in plugin.commands.values()]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What was skipped at load, followed by the latest faults outside the gate."""
        loaded = self._registry.loaded
        return [*(loaded.diagnostics if loaded else ()), *self._runtime.diagnostics.recent]

    @property
    def fingerprint(self) -> str:
        """Equal on hosts whose plugins, versions and settings are."""
        return self._registry.generation.fingerprint

    @property
    def config_path(self) -> Path | None:
        return self._lifecycle.selection.file

    @overload
    def facade(self, plugin_id: str) -> Any: ...
    @overload
    def facade(self, plugin_id: str, expected: type[T]) -> T: ...
    def facade(self, plugin_id: str, expected: type = object) -> Any:
        """The object that a plugin handed over with `api.expose`. Ask again after a reload."""
        facade = self._registry.generation.plugin(plugin_id).facade
        if facade is None or not isinstance(facade, expected):
            raise NotFoundError(f"the plugin {plugin_id!r} exposes no {expected.__name__}")
        return facade

    def session_extension(self, plugin_id: str, namespace: str) -> SessionExtension[Any]:
        """The plugin's own handle to this state. Ask again after a reload."""
        plugin = self._registry.generation.plugin(plugin_id)
        return operations.extension_handle(self._keeper, plugin, namespace)

    def keyed_state(self, plugin_id: str, namespace: str) -> KeyedState[Any]:
        """The plugin's own handle to this state. Ask again after a reload."""
        plugin = self._registry.generation.plugin(plugin_id)
        return operations.keyed_handle(self._keeper, plugin, namespace)

    async def emit(self, hook: str, /, **arguments: Any) -> list[HookResult]:
        """Call every implementation of one of the `hookspecs`, concurrently and in isolation."""
        return await self._lifecycle.events.emit(self._registry.generation, hook, arguments)

    async def reload(
        self,
        *,
        plugins: Iterable[object] | None = None,
        trust: Iterable[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        config: str | os.PathLike[str] | None = None,
        by: str | None = None,
    ) -> Reloaded:
        """Swap in a new set of plugins at once, or raise and keep the old.

        Omitted arguments stay, and so do the settings of plugins that `settings` does not name.
        Source files are read again. `config` takes the plugins from a config file instead. No
        state is removed; slots that are no longer declared are.
        """
        if by is not None:
            await self.audit.record("reload", by=by, detail=f"the worker {os.getpid()}")
        if config is None:
            removed = await self._lifecycle.reload(
                lambda old: old.amended(plugins, trust, settings)
            )
            return changes.logged(Reloaded(removed, []))
        if (plugins, trust, settings) != (None, None, None):
            raise ConfigError("give either `config`, or `plugins`, `trust` and `settings`")
        file = Config.read(config)
        if self.plugins:
            changes.refuse_empty(file)
        removed = await self._lifecycle.reload(lambda _: Selection.of(file))
        return changes.logged(Reloaded(removed, changes.needs_restart(file, self._started_with)))

    async def _reload_own(self) -> Reloaded:
        return await self.reload(config=self.config_path)

    async def cleanup(
        self,
        reason: Reason,
        *,
        plugin_id: str | None = None,
        session_key: str | None = None,
        by: str | None = None,
    ) -> CleanupResult:
        """Remove the state of one plugin, of one session, or of one plugin in one session.

        `restart` is the exception: it keeps all state, and brings slots up to date. With neither
        `plugin_id` nor `session_key`, the other reasons do nothing.
        """
        checked(by)
        result = await cleanup(
            self._keeper, self._registry.generation, reason, plugin_id, session_key
        )
        if by is not None:
            what = f"{reason} of {plugin_id or 'all plugins'}"
            with suppress(StoreError):  # the result says what the store has refused
                await self.audit.record("cleanup", by=by, detail=what, session_key=session_key)
        return result

    async def erase(
        self,
        principal: str | None = None,
        session_key: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        *,
        dry_run: bool = False,
        by: str | None = None,
    ) -> "Erased":
        """Remove all that is kept about a principal, a session, or the callers with these `attrs`.

        A session goes with its descendants, and is a caller's if that has called there. Check the
        result's `failures`: an erasure that failed or was interrupted goes on when it is repeated.
        """
        from plugward.host._history.erasure import Whom, erase

        whom = Whom.of(principal, session_key, attrs, self._runtime.redactor)
        return await erase(self._keeper, self._registry.generation, whom, dry_run, checked(by))

    async def tidy(self) -> Tidied:
        """Do one round of housekeeping now. A host with `background=True` does so by itself."""
        return await self._housekeeping.run_once()

    # Health

    async def flush(self) -> None:
        """Wait until buffered records are durable and event handlers have caught up."""
        await self._runtime.engine.flush()
        await self._lifecycle.events.drain()

    async def verify(self) -> None:
        """Read every value in the store, and raise `StoreError` at the first that is damaged."""
        await verify(self._runtime.engine)

    @property
    def services(self) -> list[ServiceHealth]:
        running = self._lifecycle.services
        return running.health if running else []

    async def workers(self) -> list[Worker]:
        """The hosts on this store that keep running, in any process, with their health."""
        live, _ = await workers(self._runtime.engine.reader, self._runtime.clock.now())
        return live

    def statistics(self) -> Statistics:
        writer = self._runtime.engine.writer
        return Statistics(writer.queued, writer.buffered, writer.commits, writer.conflicts)
