"""The `PluginApi` of one plugin. It declares into a registration that the loader may discard."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET

from plugward.host._approvals import ledger
from plugward.host._base.callback import Callback, Place, is_async, off_the_loop
from plugward.host._base.values import check_name, check_seconds
from plugward.host._jobs.handles import Handle
from plugward.host._plugins import jobs, signatures
from plugward.host._plugins.registration import Decorator, Function, Registration
from plugward.host._registry import (
    Command,
    Guard,
    GuardInfo,
    GuardKind,
    Offered,
    Operation,
)
from plugward.host._runtime import Diagnostic
from plugward.host._sessions import injections
from plugward.host._sessions.transcripts import GrantedTranscripts
from plugward.host._state.context import require_grant
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.handles import ExtensionHandle, KeyedHandle, untracked
from plugward.host._state.keeper import Keeper
from plugward.host._state.slots import check_slot_key
from plugward.host._state.transaction import run_transaction
from plugward.sdk import ApprovalInfo, PluginError, PlugwardError, Transaction
from plugward.sdk.events import Event, MessageAppended

T = TypeVar("T")

_CLEANUP_TIMEOUT = 5.0
_ERASE_TIMEOUT = 600.0


class Api:
    def __init__(
        self, keeper: Keeper, registration: Registration, settings: object, timeout: float
    ) -> None:
        self._keeper, self._registration, self._plugin = keeper, registration, registration.plugin
        self._settings, self._timeout = settings, timeout

    @property
    def id(self) -> str:
        return self._plugin.id

    @property
    def settings(self) -> Any:
        return self._settings

    @property
    def host_files(self) -> Sequence[Path]:
        return self._registration.host_files

    def warn(self, message: str) -> None:
        self._registration.ensure_open()
        self._registration.diagnostics.append(Diagnostic(self.id, "plugin_warning", str(message)))

    def now(self) -> datetime:
        return self._keeper.clock.now()

    def session_extension(
        self,
        namespace: str,
        type: Any = Any,
        *,
        description: str,
        default: Any = UNSET,
        slot_key: str | None = None,
        project: Function | None = None,
        inherit: bool = False,
        version: int = 1,
        migrate: Function | None = None,
        cleanup: Function | None = None,
    ) -> ExtensionHandle:
        self._registration.ensure_open()
        plugin, name = self._plugin, namespace.strip() if isinstance(namespace, str) else ""
        try:
            signatures.check_extension(name, description, project, migrate, cleanup)
            slot_key = None if slot_key is None else check_slot_key(slot_key)
            if name in plugin.extensions:
                raise PluginError(f"session extension already registered: {name}")
            extension = Extension(
                plugin_id=plugin.id,
                owner=plugin.owner,
                namespace=signatures.text(name, "the namespace"),
                type=type,
                version=version,
                migrate=migrate,
                description=description.strip(),
                slot_key=self._claim(slot_key),
                project=project,
                inherit=inherit,
                cleanup=cleanup and Callback(cleanup, _CLEANUP_TIMEOUT),
            )
            extension.set_default(default)
        except PlugwardError as error:
            self._registration.reject(name, str(error))
            return ExtensionHandle(self._keeper, name, str(error))
        plugin.extensions[name] = extension
        return ExtensionHandle(self._keeper, name, extension)

    def keyed_state(
        self,
        namespace: str,
        type: Any,
        *,
        version: int = 1,
        migrate: Function | None = None,
        ttl: float | None = None,
        lapsed: Function | None = None,
        scope: str = "global",
        keyed_by: str | None = None,
    ) -> KeyedHandle:
        with self._registration.declaring():
            name = signatures.text(namespace, "the namespace")
            signatures.check_migrate(migrate)
            state = Keyed(
                plugin_id=self.id,
                owner=self._plugin.owner,
                namespace=name,
                type=type,
                version=version,
                migrate=migrate,
                ttl=ttl,
                lapsed=self._inline(lapsed, "`lapsed`", "value", "now"),
                scope=scope,
                keyed_by=keyed_by,
            )
            _add(self._plugin.keyed, name, state, "keyed state")
        return KeyedHandle(self._keeper, state)

    @untracked
    async def transaction(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        return await run_transaction(self._keeper, self._plugin.owner, work)

    def on_erase(self, fn: Function, /) -> Function:
        with self._registration.declaring():
            signatures.check_takes(fn, "the eraser", "subject")
            if not is_async(fn):
                raise PluginError("the eraser must be an async function")
            self._plugin.erasers.append(Callback(fn, _ERASE_TIMEOUT))
        return fn

    def before_tool_call(
        self,
        id: str,
        *,
        tools: object = None,
        models: object = None,
        reads: Function | None = None,
        priority: int = 0,
    ) -> Decorator:
        return self._guard("hook", id, tools, models, reads, priority=priority)

    def trusted_tool_policy(
        self,
        id: str,
        *,
        description: str,
        tools: object = None,
        models: object = None,
        reads: Function | None = None,
        timeout: float | None = None,
        blocking: bool = False,
    ) -> Decorator:
        return self._guard(
            "policy", id, tools, models, reads, description, timeout=timeout, blocking=blocking
        )

    def after_tool_call(
        self,
        id: str,
        *,
        tools: object = None,
        models: object = None,
        reads: Function | None = None,
        priority: int = 0,
        replayable: bool = False,
    ) -> Decorator:
        return self._guard(
            "after", id, tools, models, reads, priority=priority, replayable=replayable
        )

    def tool_filter(self, id: str) -> Decorator:
        def declare(fn: Function) -> None:
            name = signatures.text(id, "the id of a tool filter")
            signatures.check_takes(fn, f"the tool filter {id!r}", "call", "ctx")
            callback = self._callback(fn, "task" if is_async(fn) else "inline")
            _add(self._plugin.filters, name, callback, "tool filter")

        self._registration.refuse_bare(id)
        return self._registration.decorator(f"the tool filter {id!r}", declare)

    def tool(self, name: str, *, description: str) -> Decorator:
        def declare(fn: Function) -> None:
            tool = self._offer("tool", name, description, fn)
            if self._plugin.shadow:
                return
            for other in self._registration.enforcing:
                if name.casefold() in map(str.casefold, other.tools):
                    raise PluginError(f"tool already registered: {name} ({other.id})")
            self._plugin.tools[name] = tool

        return self._registration.decorator(f"the tool {name!r}", declare)

    def session_action(self, name: str, *, description: str) -> Decorator:
        def declare(fn: Function) -> None:
            action = self._offer("action", name, description, fn)
            _add(self._plugin.actions, name, action, "session action")

        return self._registration.decorator(f"the action {name!r}", declare)

    def command(self, name: str, *, description: str) -> Decorator:
        def declare(fn: Function) -> None:
            what = f"the command {signatures.identifier(name, 'the command')!r}"
            if not is_async(fn):
                raise PluginError(f"{what} must be an async function")
            command = Command(self.id, name, signatures.description(description, what), fn)
            _add(self._plugin.commands, name, command, "command")

        return self._registration.decorator(f"the command {name!r}", declare)

    def service(self, id: str) -> Decorator:
        def declare(fn: Function) -> None:
            what = f"the service {signatures.identifier(id, 'the service')!r}"
            signatures.check_takes(fn, what)
            if not is_async(fn):
                raise PluginError(f"{what} must be an async function")
            _add(self._plugin.services, id, self._callback(fn), "service")

        self._registration.refuse_bare(id)
        return self._registration.decorator(f"the service {id!r}", declare)

    def job(
        self,
        name: str,
        *,
        every: str | None = None,
        timeout: float = jobs.TIMEOUT,
        attempts: int = jobs.ATTEMPTS,
    ) -> Callable[[Function], Handle]:
        def declare(fn: Function) -> None:
            jobs.declare(self._plugin, name, fn, every=every, timeout=timeout, attempts=attempts)

        def with_handle(fn: Function) -> Handle:
            apply(fn)
            return Handle(self._keeper, self._plugin.jobs[name])

        self._registration.refuse_bare(name)
        apply = self._registration.decorator(f"the job {name!r}", declare)
        return with_handle

    def expose(self, facade: object) -> None:
        self._registration.ensure_open()
        self._plugin.facade = facade

    def on(
        self, event: type[Event], *, durable: bool = False, name: str | None = None
    ) -> Decorator:
        def declare(fn: Function) -> None:
            if not (isinstance(event, type) and issubclass(event, Event)):
                raise PluginError(f"{event!r} is not one of the classes in plugward.sdk.events")
            if event is MessageAppended:
                require_grant(self._plugin)
            if durable:
                jobs.declare(self._plugin, name or event.__name__, fn, event=event)
                return
            signatures.check_takes(fn, f"the handler of {event.__name__}", "event")
            self._plugin.handlers.append((event, self._callback(fn)))

        return self._registration.decorator("`api.on`", declare)

    def hook(self, name: str) -> Decorator:
        def declare(fn: Function) -> None:
            _, arguments, _ = self._registration.validator.implementation(name, fn)
            self._plugin.implementations.append(
                (name, arguments, self._callback(fn, off_the_loop(fn)))
            )

        self._registration.refuse_bare(name)
        return self._registration.decorator(f"the hook {name!r}", declare)

    @property
    def transcripts(self) -> GrantedTranscripts:
        return GrantedTranscripts(self._keeper, self._plugin)

    @untracked
    async def approval(self, id: str) -> ApprovalInfo | None:
        draft = self._keeper.engine.view()
        if (entry := await ledger.find(draft, check_name(id, "the approval id"))) is None:
            return None
        entry.approval.status = await ledger.status_of(draft, entry, self.now())
        return msgspec.convert(entry.approval, ApprovalInfo, from_attributes=True)

    @untracked
    async def inject(
        self,
        session_key: str,
        text: str,
        *,
        idempotency_key: str | None = None,
        expires_in: float | None = None,
        placement: injections.Placement = "prepend",
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        injection = injections.prepare(
            self._keeper.clock, self.id, text, idempotency_key, expires_in, placement, metadata
        )
        if self._plugin.shadow:
            return injection.id
        return await injections.enqueue(
            self._keeper.engine, self._keeper.clock, session_key, injection
        )

    def _guard(
        self,
        kind: GuardKind,
        id: str,
        tools: object,
        models: object,
        reads: Function | None,
        description: str = "",
        *,
        priority: int = 0,
        timeout: float | None = None,
        blocking: bool = False,
        replayable: bool = False,
    ) -> Decorator:
        plugin, what = self._plugin, f"the {'after-hook' if kind == 'after' else kind} {id!r}"
        self._registration.declares_guard = True
        self._registration.refuse_bare(id)

        def declare(fn: Function) -> None:
            name = signatures.text(id, f"the id of a {kind}")
            if kind == "policy":
                signatures.description(description, what)
                if not plugin.trusted:
                    raise PluginError(
                        f"{what} needs the operator's trust; set `trusted = true` for the"
                        f" plugin, or pass trust=[{plugin.id!r}]",
                        code="untrusted_plugin",
                    )
            if any((guard.kind, guard.id) == (kind, name) for guard in plugin.guards):
                raise PluginError(f"{what} is already registered")
            if not isinstance(priority, int):
                raise PluginError(f"the priority of {what} must be a whole number")
            arguments = ("call", "outcome", "ctx") if kind == "after" else ("call", "ctx")
            signatures.check_takes(fn, what, *arguments)
            if blocking and is_async(fn):
                raise PluginError(f"{what} is async, so it cannot be `blocking`")
            place: Place = "thread" if blocking else "task" if is_async(fn) else "inline"
            callback = self._callback(fn, place)
            if timeout is not None:
                callback.timeout = check_seconds(timeout, f"the timeout of {what}")
            for_tools = signatures.patterns(tools, "tool", what)
            for_models = signatures.patterns(models, "model", what) or ()
            info = GuardInfo(
                kind, name, description, for_tools or (() if for_models else None), for_models
            )
            matchers = signatures.matcher(for_tools, what), signatures.matcher(for_models, what)
            guard = Guard(plugin, kind, name, callback, *matchers, info, priority)
            guard.reads = self._inline(reads, f"`reads` of {what}", "call")
            guard.replayable = replayable
            plugin.guards.append(guard)

        return self._registration.decorator(what, declare)

    def _offer(self, kind: str, name: str, description: str, fn: Function) -> Offered:
        what = f"the {kind} {signatures.identifier(name, f'the {kind}')!r}"
        signatures.check_takes(fn, what, "params", "ctx")
        params_type, schema = signatures.params_of(fn, what)
        info = Operation(self.id, name, signatures.description(description, what), schema)
        callback = self._callback(fn, off_the_loop(fn))
        return Offered(info, self._plugin, params_type, callback)

    def _callback(self, fn: Function, place: Place = "task") -> Callback:
        return Callback(fn, self._timeout, place)

    def _inline(self, fn: Function | None, what: str, *arguments: str) -> Callback | None:
        if fn is None:
            return None
        signatures.check_takes(fn, what, *arguments)
        if is_async(fn):
            raise PluginError(f"{what} must be a synchronous function")
        return self._callback(fn, "inline")

    def _claim(self, slot_key: str | None) -> str | None:
        if slot_key is None or self._plugin.shadow:
            return None
        for plugin in self._registration.enforcing:
            if any(extension.slot_key == slot_key for extension in plugin.extensions.values()):
                raise PluginError(f"sessionEntrySlotKey already registered: {slot_key}")
        return slot_key


def _add(table: dict[str, T], name: str, item: T, kind: str) -> None:
    if name in table:
        raise PluginError(f"{kind} already registered: {name}")
    table[name] = item


def registration_of(api: Api) -> Registration:
    """For the host's own code that declares on a plugin's behalf."""
    return api._registration
