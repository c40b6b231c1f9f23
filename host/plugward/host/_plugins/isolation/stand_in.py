"""The plugin that the host loads in an isolated one's place.

It declares the child's manifest through the real `api`, so every rule of loading holds, and then
points each declaration at the child.
"""

from functools import partial
from typing import Any

import msgspec

from plugward.host._base.callback import Callback
from plugward.host._plugins import signatures
from plugward.host._plugins.api import Api, registration_of
from plugward.host._plugins.isolation import failures
from plugward.host._plugins.isolation.guards import RemoteGuard
from plugward.host._plugins.isolation.manifest import DeclaredGuard, DeclaredJob
from plugward.host._plugins.isolation.serving import Server
from plugward.host._plugins.isolation.state import State
from plugward.host._plugins.isolation.stubs import RemoteCallback, Stub, Stubs
from plugward.host._plugins.isolation.supervisor import Supervisor
from plugward.host._registry import Isolation, Offered
from plugward.host._runtime import Runtime
from plugward.host._state.keeper import Keeper
from plugward.sdk import PluginError, ToolPatterns, events, hookimpl


class StandIn:
    def __init__(
        self, runtime: Runtime, keeper: Keeper, child: Supervisor, isolation: Isolation
    ) -> None:
        self._runtime, self._child, self._isolation = runtime, child, isolation
        self._manifest, self._state = child.manifest, State(keeper, child)
        self._stubs = Stubs(child, self._state)
        self.version, self.requires = child.manifest.version, child.manifest.requires

    @hookimpl
    def plugward_register(self, api: Api) -> None:
        manifest, registration = self._manifest, registration_of(api)
        registration.declares_guard = manifest.declares_guard or bool(manifest.guards)
        if manifest.failure is not None:
            raise failures.from_child(manifest.failure)
        if manifest.cannot_cross:
            raise PluginError(
                f"it uses {', '.join(manifest.cannot_cross)}, which cannot cross a process",
                code="not_isolable",
            )
        self._api, self._plugin = api, registration.plugin
        self._plugin.isolation = self._isolation
        self._server = Server(api, self._child, self._state, self._runtime.engine.reader.timeout)
        self._child.serve = self._server.serve
        for warning in manifest.warnings:
            api.warn(warning)
        self._declare_state()
        for guard in manifest.guards:
            self._declare_guard(guard)
        for job in manifest.jobs:
            self._declare_job(job)
        self._declare_operations()
        self._declare_the_rest()

    def _declare_state(self) -> None:
        api, plugin, state = self._api, self._plugin, self._state
        for namespace, reason in self._manifest.rejected.items():
            registration_of(api).reject(namespace, reason)
        for each in self._manifest.extensions:
            options = msgspec.structs.asdict(each)
            cleanup = _placeholder if options.pop("has_cleanup") else None
            handle = api.session_extension(**options, cleanup=cleanup)
            if extension := plugin.extensions.get(name := handle.namespace):
                extension.remote, state.extensions[name] = state, (handle, extension)
                if extension.cleanup:
                    extension.cleanup = self._at_child(
                        partial(self._stubs.clean_up, name), extension.cleanup
                    )
        for keys in self._manifest.keyed:
            options = msgspec.structs.asdict(keys)
            lapsed = (lambda value, now: False) if options.pop("lapses") else None
            keyed_handle = api.keyed_state(**options, type=Any, lapsed=lapsed)
            keyed = plugin.keyed[name := keyed_handle.namespace]
            keyed.remote, state.keyed[name] = state, (keyed_handle, keyed)
            if keyed.lapsed:
                keyed.lapsed = self._at_child(partial(self._stubs.lapsed, name), keyed.lapsed)

    def _declare_guard(self, each: DeclaredGuard) -> None:
        api = self._api
        # A guard that names only models lists no tools, which a declaration says by leaving it out.
        sees: dict[str, Any] = {"tools": each.tools or None, "models": each.models or None}
        if each.kind == "hook":
            declare = api.before_tool_call(each.id, priority=each.priority, **sees)
        elif each.kind == "policy":
            declare = api.trusted_tool_policy(
                each.id, description=each.description, timeout=each.timeout, **sees
            )
        else:
            declare = api.after_tool_call(
                each.id, priority=each.priority, replayable=each.replayable, **sees
            )
        declare(_placeholder)
        guard = self._plugin.guards[-1]
        stub = RemoteGuard(
            guard, self._child, self._state, self._server, synchronous=each.synchronous
        )
        guard.callback = self._at_child(stub, guard.callback)
        # Or a plugin could choose never to be killed.
        longest = max(self._runtime.engine.reader.timeout, self._runtime.policy_timeout)
        guard.callback.timeout = min(guard.callback.timeout, longest)
        if each.declares_reads:
            guard.forecast = self._at_child(stub.foresee, guard.callback)

    def _declare_job(self, each: DeclaredJob) -> None:
        async def takes_both(payload, ctx): ...  # type: ignore[no-untyped-def]

        if each.event is not None:
            self._api.on(_event(each.event), durable=True, name=each.name)(takes_both)
        else:
            declare = self._api.job(
                each.name, every=each.every, timeout=each.timeout, attempts=each.attempts
            )
            self._server.jobs[each.name] = declare(takes_both)
        kind = self._plugin.jobs[each.name or each.event or ""]
        kind.callback = self._at_child(partial(self._stubs.run_job, each.name), kind.callback)

    def _declare_operations(self) -> None:
        api, plugin, allowed = self._api, self._plugin, self._child.allow.tools
        offered = [tool.name for tool in self._manifest.tools]
        # Under an adapter, a plugin's tool takes the place of the application's tool of that name.
        if not plugin.shadow and not all(map(ToolPatterns(allowed).matches, offered)):
            names = ", ".join(f'"{signatures.identifier(name, "the tool")}"' for name in offered)
            raise PluginError(
                "its tools would hide any of yours with their names; if there are none, set"
                f" allow = {{ tools = [{names}] }}",
                code="not_granted",
            )
        for each in self._manifest.tools:
            api.tool(each.name, description=each.description)(_takes_params)
            if tool := plugin.tools.get(each.name):
                self._point(tool, each.schema, partial(self._stubs.run_tool, each.name))
                tool.read = partial(self._stubs.read_params, each.name)
        for each in self._manifest.actions:
            api.session_action(each.name, description=each.description)(_takes_params)
            self._point(plugin.actions[each.name], each.schema, partial(self._stubs.act, each.name))

    def _declare_the_rest(self) -> None:
        api, plugin, manifest = self._api, self._plugin, self._manifest
        for id in manifest.filters:
            api.tool_filter(id)(_placeholder)
        for id, callback in plugin.filters.items():
            plugin.filters[id] = self._at_child(partial(self._stubs.filter, id), callback)
        for id in manifest.services:
            api.service(id)(_placeholder)
            plugin.services[id] = self._at_child(
                partial(self._stubs.serve, id), plugin.services[id]
            )
        for number, name in enumerate(manifest.events):
            api.on(event := _event(name))(_placeholder)
            _, callback = plugin.handlers.pop()
            plugin.handlers.append(
                (event, self._at_child(partial(self._stubs.hear, number), callback))
            )
        for number in range(manifest.erasers):
            api.on_erase(_placeholder)
            plugin.erasers.append(
                self._at_child(partial(self._stubs.erase, number), plugin.erasers.pop())
            )

    def _at_child(self, stub: Stub, declared: Callback) -> Callback:
        return RemoteCallback(self._child, stub, declared.timeout)

    def _point(self, operation: Offered, schema: dict[str, Any], stub: Stub) -> None:
        if schema.get("type") != "object":
            raise PluginError(f"the params of {operation.info.name} must be an object type")
        operation.info = msgspec.structs.replace(operation.info, schema=schema)
        operation.callback = self._at_child(stub, operation.callback)


def _event(name: str) -> type[events.Event]:
    if name not in events.__all__:
        raise PluginError(f"{name!r} is not one of the classes in plugward.sdk.events")
    event: type[events.Event] = getattr(events, name)
    return event


async def _placeholder(*arguments: object) -> None:
    """For the `api` to check. A stub then takes its place."""


async def _takes_params(params: dict[str, Any], ctx: object) -> None:
    """Likewise, where the first annotation is read."""
