"""Importing and registering the plugin, and writing down what it declared."""

import dataclasses
import importlib
import importlib.util
import json
import linecache
import math
import sys
import types
from contextlib import suppress
from functools import reduce
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, get_args

from plugward.host._base.clock import Clock
from plugward.host._base.config import Grant, RecordOptions
from plugward.host._base.shapes import json_schema
from plugward.host._plugins import discovery, registering
from plugward.host._plugins.discovery import Found
from plugward.host._plugins.hookspecs import REGISTER, Validator
from plugward.host._plugins.isolation import failures
from plugward.host._plugins.isolation import manifest as declared
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.child.access import Access
from plugward.host._plugins.isolation.child.api import ChildApi
from plugward.host._plugins.isolation.child.link import Link
from plugward.host._plugins.isolation.manifest import Manifest
from plugward.host._plugins.registration import Registration
from plugward.host._registry import Guard, LoadedPlugin, Offered
from plugward.host._runtime import Runtime
from plugward.host._state.keeper import Keeper
from plugward.sdk import PluginError, PlugwardError
from plugward.stores import MemoryStore


def load(order: m.Load, link: Link) -> tuple[Manifest, ChildApi | None]:
    manifest, registration = Manifest(id="", version=""), None
    try:
        found = _find(order.source)
        manifest = Manifest(id=found.id, version=found.version, requires=[*found.requires])
        manifest.settings = _schema(found.settings_type)
        settings = registering.settings_of(found, json.loads(order.settings), Path(order.folder))
        # All is granted here. The host refuses what the operator has not.
        plugin = LoadedPlugin(
            id=found.id,
            version=found.version,
            origin=found.origin,
            bundled=False,
            trusted=True,
            shadow=False,
            grants=frozenset(get_args(Grant)),
        )
        registration = Registration(plugin, Validator(()), [])
        api = ChildApi(Access(link, _keeper(link), plugin.owner), registration, settings)
        api.cannot_cross += (f"the hook `{name}`" for name in _other_hooks(found.target))
        only_register = types.SimpleNamespace(**{REGISTER: getattr(found.target, REGISTER)})
        found = dataclasses.replace(found, target=only_register)
        registering.call_register(found, api, registration, math.inf)
        registration.require_whole()
        _describe(manifest, api, registration)
    except (Exception, SystemExit) as error:
        if not isinstance(error, PlugwardError):
            error = PluginError(registering.describe(error))
        manifest.failure = failures.failure_of(error, trace=False)
        manifest.declares_guard = registration is not None and registration.declares_guard
        return manifest, None
    return manifest, api


def _keeper(link: Link) -> Keeper:
    """Handles are bound to one. Its engine never starts."""
    clock, records = Clock(link.now), RecordOptions()
    runtime = Runtime(
        MemoryStore(), policy_timeout=1, check_timeout=1, clock=clock, records=records
    )
    return Keeper(runtime.engine, clock, runtime.diagnostics)


def _find(source: m.Source) -> Found:
    if source.text is not None:
        lines = source.text.splitlines(keepends=True)  # for tracebacks: the file cannot be read
        linecache.cache[source.origin] = len(source.text), None, lines, source.origin
        module = discovery.run_source(Path(source.origin), [], source.text)
    else:
        _import_top(source)
        module = importlib.import_module(source.module)
    holder = reduce(getattr, filter(None, source.attribute.split(".")), module)
    target = discovery.pick(holder, source.id, source.origin)
    return Found(discovery.id_of(target, source.id, Path(source.origin)), target, source.origin)


def _import_top(source: m.Source) -> None:
    """From where the host found it: to search, Python would have to list the folder around it."""
    if (name := source.module.partition(".")[0]) in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, source.file) if source.file else None
    spec = spec or ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = source.folders
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if source.file and spec.loader:
        spec.loader.exec_module(module)


def _other_hooks(target: object) -> list[str]:
    names = (name for name in dir(target) if name != REGISTER)
    marks = ((name, getattr(getattr(target, name, None), "plugward_impl", None)) for name in names)
    return [name for name, mark in marks if isinstance(mark, dict)]


def _schema(settings: object) -> dict[str, Any] | None:
    if settings is None:
        return None
    with suppress(Exception):  # it is only for showing
        return json_schema(settings, lambda _: {"type": "string"})
    return {}


def _describe(manifest: Manifest, api: ChildApi, registration: Registration) -> None:
    plugin = registration.plugin
    manifest.extensions = [
        declared.DeclaredExtension(
            e.namespace, e.description, e.slot_key, bool(e.inherit), e.version, bool(e.cleanup)
        )
        for e in plugin.extensions.values()
    ]
    manifest.keyed = [
        declared.DeclaredKeys(k.namespace, k.version, k.ttl, bool(k.lapsed), k.scope, k.keyed_by)
        for k in plugin.keyed.values()
    ]
    manifest.jobs = [
        declared.DeclaredJob(
            name, api.schedules.get(name), job.callback.timeout, job.attempts, api.durable.get(name)
        )
        for name, job in plugin.jobs.items()
    ]
    manifest.guards = list(map(_guard, plugin.guards))
    manifest.tools = list(map(_operation, plugin.tools.values()))
    manifest.actions = list(map(_operation, plugin.actions.values()))
    manifest.filters, manifest.services = list(plugin.filters), list(plugin.services)
    manifest.events = [event.__name__ for event, _ in plugin.handlers]
    manifest.erasers, manifest.rejected = len(plugin.erasers), plugin.rejected
    manifest.warnings = [d.message for d in registration.diagnostics if d.code == "plugin_warning"]
    manifest.cannot_cross = api.cannot_cross


def _guard(guard: Guard) -> declared.DeclaredGuard:
    info, callback = guard.info, guard.callback
    return declared.DeclaredGuard(
        kind=guard.kind,
        id=guard.id,
        description=info.description,
        tools=None if info.tools is None else list(info.tools),
        models=list(info.models),
        priority=int(guard.priority),
        timeout=None if callback.timeout == math.inf else callback.timeout,
        replayable=bool(guard.replayable),
        synchronous=callback.place == "inline",
        declares_reads=guard.reads is not None,
    )


def _operation(offered: Offered) -> declared.DeclaredOperation:
    return declared.DeclaredOperation(
        offered.info.name, offered.info.description, offered.info.schema
    )
