"""Loading a set of plugins into a generation: all of it, or a `LoadError` that names each fault."""

import dataclasses
import hashlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import msgspec

from plugward.host._base.config import Grant, Mode, PluginConfig
from plugward.host._base.variables import references
from plugward.host._plugins import discovery, registering
from plugward.host._plugins.api import Api
from plugward.host._plugins.discovery import Found
from plugward.host._plugins.hookspecs import Validator
from plugward.host._plugins.ordering import in_dependency_order
from plugward.host._plugins.registration import Registration
from plugward.host._plugins.selection import Selection
from plugward.host._registry import Child, Generation, LoadedPlugin, conceal_in_offers
from plugward.host._runtime import Diagnostic, Runtime
from plugward.host._state.keeper import Keeper
from plugward.sdk import ConfigError, PlugwardError
from plugward.sdk.text import did_you_mean
from plugward.stores import SqliteStore

_AS_WRITTEN = "is taken as it is written; to use the variable, set `expand_env = true`"


class LoadError(PlugwardError):
    """Plugins failed to load, so the host did not start, or kept its old plugins."""

    code = "load_failed"
    diagnostics: Sequence[Diagnostic] = ()


async def start(
    runtime: Runtime, keeper: Keeper, selection: Selection, hookspecs: Iterable[object]
) -> Generation:
    """Start the processes of the isolated plugins, and load all. `close` ends the processes."""
    # The old values stay hidden too: calls in flight still use the settings that hold them.
    runtime.redactor.conceal(selection.variables or {})
    if not any(isinstance(p, PluginConfig) and p.isolated is True for p in selection.plugins):
        return load(runtime, keeper, selection, hookspecs)
    from plugward.host._plugins.isolation.launch import launch  # which most hosts never need

    return await launch(
        runtime, keeper, selection, partial(load, runtime, keeper, selection, hookspecs)
    )


async def close(children: Iterable[Child]) -> None:
    for child in list(children):
        await child.close()


def load(
    runtime: Runtime,
    keeper: Keeper,
    selection: Selection,
    hookspecs: Iterable[object],
    launched: Mapping[int, Found | Exception] | None = None,
) -> Generation:
    """`launched` has what came of each isolated plugin, by its place in the selection."""
    loader = _Loader(runtime, keeper, selection, Validator(hookspecs), launched or {})
    try:
        return loader.load()
    except BaseException:
        unload(loader.modules)
        raise


def unload(modules: Iterable[str]) -> None:
    for name in modules:
        sys.modules.pop(name, None)


class _Loader:
    def __init__(
        self,
        runtime: Runtime,
        keeper: Keeper,
        selection: Selection,
        validator: Validator,
        launched: Mapping[int, Found | Exception],
    ) -> None:
        self.runtime, self.selection, self.validator = runtime, selection, validator
        self.keeper, self.launched = keeper, launched
        self.modules: list[str] = []
        self.plugins: list[LoadedPlugin] = []
        self.diagnostics: list[Diagnostic] = []
        self.failures: list[tuple[Diagnostic, BaseException]] = []
        self.named: list[str] = []
        self.configs: dict[str, PluginConfig] = {}

    def load(self) -> Generation:
        found = self._discover()
        order, problems = in_dependency_order({id: f.requires for id, f in found.items()})
        for id, problem in problems.items():
            self._failed(id, self.configs[id], ConfigError(problem, code="circular_dependency"))
        for id in order:
            try:
                self._register(found[id], self.configs[id])
            except (Exception, SystemExit) as error:
                self._failed(id, self.configs[id], error)
        if self.failures:
            raise self._load_error() from self.failures[0][1]
        for plugin in self.plugins:
            conceal_in_offers(plugin, self.runtime.redactor.without_variables)
        return Generation(
            self.plugins,
            diagnostics=self.diagnostics,
            fingerprint=_fingerprint([(p, found[p.id], self.configs[p.id]) for p in self.plugins]),
            hook_specs=self.validator.specs,
            modules=self.modules,
            children=[child for plugin in self.plugins if (child := found[plugin.id].child)],
        )

    def _discover(self) -> dict[str, Found]:
        found: dict[str, Found] = {}
        named = self.named
        for place, item in enumerate(self.selection.plugins):
            config = item if isinstance(item, PluginConfig) else PluginConfig(item)
            id = discovery.label(config)
            try:
                plugin = self._find(place, config)
                id = plugin.id
                if id in named:
                    raise ConfigError("it is listed twice", code="duplicate_plugin")
                self.configs[id] = self._complete(id, config, bundled=plugin.origin == "bundled")
                found[id] = plugin
            except (Exception, SystemExit) as error:
                trusted = config.trusted or id in (*self.selection.trust, *discovery.BUNDLED)
                self._failed(id, dataclasses.replace(config, trusted=trusted), error)
            named.append(id)
        for id in self.selection.mentioned:
            if id not in named and not self.failures:
                hint = did_you_mean(str(id), named)
                raise ConfigError(f"trust or settings name {id!r}, which is not in plugins{hint}")
        return found

    def _find(self, place: int, config: PluginConfig) -> Found:
        if not isinstance(config.isolated, bool):
            raise ConfigError(f"isolated must be True or False, not {config.isolated!r}")
        if not config.isolated:
            if config.allow is not None:
                raise ConfigError("`allow` limits nothing unless it has `isolated = true` too")
            return discovery.find(config, self.modules)
        found = self.launched.get(place) or ConfigError("it cannot be isolated here")
        if isinstance(found, Exception):
            raise found
        return found

    def _complete(self, id: str, config: PluginConfig, *, bundled: bool) -> PluginConfig:
        if config.mode not in get_args(Mode):
            raise ConfigError(f"mode must be 'enforce' or 'shadow', not {config.mode!r}")
        if isinstance(config.grants, str) or not set(config.grants) <= set(get_args(Grant)):
            raise ConfigError(f"grants must be a list out of {list(get_args(Grant))}")
        if not isinstance(config.trusted, bool):
            raise ConfigError(f"trusted must be True or False, not {config.trusted!r}")
        all_grants: Sequence[Grant] = get_args(Grant) if config.isolated else ("transcripts",)
        return dataclasses.replace(
            config,
            trusted=config.trusted or bundled or id in self.selection.trust,
            settings=self.selection.settings.get(id, config.settings),
            grants=all_grants if bundled else config.grants,
        )

    def _register(self, found: Found, config: PluginConfig) -> None:
        if _is_optional_guard(config):
            raise _optional_guard()
        loaded = {plugin.id for plugin in self.plugins}
        if missing := [id for id in found.requires if id not in loaded]:
            state = "failed to load" if missing[0] in self.named else "is not in plugins"
            raise ConfigError(
                f"it requires {missing[0]!r}, which {state}", code="missing_dependency"
            )
        plugin = LoadedPlugin(
            id=found.id,
            version=found.version,
            origin=found.origin,
            bundled=found.origin == "bundled",
            trusted=config.trusted,
            shadow=config.mode == "shadow",
            grants=frozenset(config.grants),
        )
        registration = Registration(plugin, self.validator, self.plugins)
        registration.host_files = self._host_files()
        folder = self.selection.file.parent if self.selection.file else None
        settings = None if found.child else registering.settings_of(found, config.settings, folder)
        api = Api(self.keeper, registration, settings, self.runtime.policy_timeout)
        try:
            registering.call_register(found, api, registration, self.runtime.policy_timeout)
        finally:
            if registration.declares_guard:  # so that `optional` cannot excuse its failure
                self.configs[found.id] = dataclasses.replace(config, trusted=True)
        if _is_optional_guard(self.configs[found.id]):
            raise _optional_guard()
        registration.require_whole()
        self.plugins.append(plugin)
        shown = self.runtime.redactor.without_variables
        self.diagnostics += (
            Diagnostic(d.plugin_id, d.code, shown(d.message)) for d in registration.diagnostics
        )
        if self.selection.file and self.selection.variables is None:
            self.diagnostics += (
                Diagnostic(found.id, "unexpanded_variable", f"${{{name}}} {_AS_WRITTEN}")
                for name in dict.fromkeys(references(config.settings))
            )

    def _host_files(self) -> tuple[Path, ...]:
        store = self.runtime.engine.reader.store
        files = [self.selection.file, store.path if isinstance(store, SqliteStore) else None]
        for config in self.configs.values():
            files.append(Path(source) if (source := config.source) else None)
        return tuple(file.resolve() for file in files if file)

    def _failed(self, id: str, config: PluginConfig, error: BaseException) -> None:
        code = error.code if isinstance(error, PlugwardError) else "plugin_error"
        message = self.runtime.redactor.scrubber(()).text(registering.describe(error))
        if config.optional and not _is_optional_guard(config):
            self.diagnostics.append(Diagnostic(id, code, message))
        else:
            self.failures.append((Diagnostic(id, code, message), error))

    def _load_error(self) -> LoadError:
        where = f"{self.selection.file}: " if self.selection.file else ""
        diagnostics = [diagnostic for diagnostic, _ in self.failures]
        error = LoadError(
            "\n".join(
                f"{where}cannot load plugin {d.plugin_id!r}: {d.message}" for d in diagnostics
            )
        )
        error.diagnostics = diagnostics
        if not all(isinstance(cause, ConfigError) for _, cause in self.failures):
            error.fault = "plugin"
        return error


def _is_optional_guard(config: PluginConfig) -> bool:
    """Trust counts as guarding, since a plugin that fails to import cannot say what it declares."""
    return config.optional and config.trusted and config.mode != "shadow"


def _optional_guard() -> ConfigError:
    return ConfigError(
        "a plugin that is trusted or guards calls cannot be optional, as its failure would open"
        ' the gate; remove `optional`, or set mode = "shadow"',
        code="optional_guard",
    )


def _fingerprint(loaded: list[tuple[LoadedPlugin, Found, PluginConfig]]) -> str:
    """Equal on every host that would decide alike, wherever its files are."""
    facts = [
        [
            [plugin.id, plugin.version, plugin.shadow, found.source_digest],
            msgspec.to_builtins(config.settings or {}, enc_hook=_plain, str_keys=True),
            [[g.kind, g.id, sorted(g.info.tools or ()), *g.info.models] for g in plugin.guards],
            *([sorted(plugin.grants)] if plugin.isolation else []),
        ]
        for plugin, found, config in loaded
    ]
    return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:12]


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return str(value) if isinstance(value, Path) else type(value).__qualname__
