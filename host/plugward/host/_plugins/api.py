"""The `PluginApi` of one plugin. It declares into a registration that the loader may discard."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET

from plugward.host._approvals import ledger
from plugward.host._base.callback import Callback, Place, is_async, off_the_loop
from plugward.host._base.values import check_name
from plugward.host._jobs.handles import Handle
from plugward.host._plugins import guards, jobs, signatures
from plugward.host._plugins.registration import Decorator, Function, Registration
from plugward.host._registry import Command, Offered, Operation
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
                lapsed=signatures.inline(lapsed, self._timeout, "`lapsed`", "value", "now"),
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
        return self._guard(guards.Wanted("hook", id, tools, models, reads, priority=priority))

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
            guards.Wanted(
                "policy", id, tools, models, reads, description, timeout=timeout, blocking=blocking
            )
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
            guards.Wanted(
                "after", id, tools, models, reads, priority=priority, replayable=replayable
            )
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

    def _guard(self, wanted: guards.Wanted) -> Decorator:
        self._registration.declares_guard = True
        self._registration.refuse_bare(wanted.id)
        declare = partial(guards.declare, self._plugin, wanted, self._timeout)
        return self._registration.decorator(str(wanted), declare)

    def _offer(self, kind: str, name: str, description: str, fn: Function) -> Offered:
        what = f"the {kind} {signatures.identifier(name, f'the {kind}')!r}"
        signatures.check_takes(fn, what, "params", "ctx")
        params_type, schema = signatures.params_of(fn, what)
        info = Operation(self.id, name, signatures.description(description, what), schema)
        callback = self._callback(fn, off_the_loop(fn))
        return Offered(info, self._plugin, params_type, callback)

    def _callback(self, fn: Function, place: Place = "task") -> Callback:
        return Callback(fn, self._timeout, place)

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
