"""Loading a set of plugins into a generation: all of it, or a `LoadError` that names each fault."""

import dataclasses
import hashlib
import inspect
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

import msgspec

from plugward.host._base.callback import Callback, off_the_loop
from plugward.host._base.config import FILE_KEYS, PLUGIN_KEYS, Grant, Mode, PluginConfig
from plugward.host._base.shapes import UnknownKeyError, fit
from plugward.host._plugins import discovery
from plugward.host._plugins.api import Api
from plugward.host._plugins.discovery import Found
from plugward.host._plugins.hookspecs import REGISTER, Validator
from plugward.host._plugins.ordering import in_dependency_order
from plugward.host._plugins.registration import Registration
from plugward.host._plugins.selection import Selection
from plugward.host._registry import Generation, LoadedPlugin
from plugward.host._runtime import Diagnostic, Runtime
from plugward.host._state.keeper import Keeper
from plugward.sdk import ConfigError, InvalidValueError, PluginError, PlugwardError
from plugward.sdk.text import did_you_mean
from plugward.stores import SqliteStore


class LoadError(PlugwardError):
    """Plugins failed to load, so the host did not start, or kept its old plugins."""

    code = "load_failed"
    diagnostics: Sequence[Diagnostic] = ()


def load(
    runtime: Runtime, keeper: Keeper, selection: Selection, hookspecs: Iterable[object]
) -> Generation:
    loader = _Loader(runtime, keeper, selection, Validator(hookspecs))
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
        self, runtime: Runtime, keeper: Keeper, selection: Selection, validator: Validator
    ) -> None:
        self.runtime, self.selection, self.validator = runtime, selection, validator
        self.keeper = keeper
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
        return Generation(
            self.plugins,
            diagnostics=self.diagnostics,
            fingerprint=_fingerprint([(p, found[p.id], self.configs[p.id]) for p in self.plugins]),
            hook_specs=self.validator.specs,
            modules=self.modules,
        )

    def _discover(self) -> dict[str, Found]:
        found: dict[str, Found] = {}
        named = self.named
        for item in self.selection.plugins:
            config = item if isinstance(item, PluginConfig) else PluginConfig(item)
            id = discovery.label(config)
            try:
                plugin = discovery.find(config, self.modules)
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

    def _complete(self, id: str, config: PluginConfig, *, bundled: bool) -> PluginConfig:
        if config.mode not in get_args(Mode):
            raise ConfigError(f"mode must be 'enforce' or 'shadow', not {config.mode!r}")
        if isinstance(config.grants, str) or not set(config.grants) <= set(get_args(Grant)):
            raise ConfigError(f"grants must be a list out of {list(get_args(Grant))}")
        if not isinstance(config.trusted, bool):
            raise ConfigError(f"trusted must be True or False, not {config.trusted!r}")
        return dataclasses.replace(
            config,
            trusted=config.trusted or bundled or id in self.selection.trust,
            settings=self.selection.settings.get(id, config.settings),
            grants=get_args(Grant) if bundled else config.grants,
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
        settings = self._settings(found, config.settings)
        api = Api(self.keeper, registration, settings, self.runtime.policy_timeout)
        try:
            self._call_register(found, api, plugin)
        finally:
            registration.closed = True
            if registration.declares_guard:  # so that `optional` cannot excuse its failure
                self.configs[found.id] = dataclasses.replace(config, trusted=True)
        if _is_optional_guard(self.configs[found.id]):
            raise _optional_guard()
        if registration.failure is not None:
            raise registration.failure
        if registration.unapplied:
            raise PluginError(f"{registration.unapplied[0]} has no function; use it as a decorator")
        self.plugins.append(plugin)
        self.diagnostics += registration.diagnostics

    def _host_files(self) -> tuple[Path, ...]:
        store = self.runtime.engine.reader.store
        files = [self.selection.file, store.path if isinstance(store, SqliteStore) else None]
        for config in self.configs.values():
            files.append(Path(source) if (source := config.source) else None)
        return tuple(file.resolve() for file in files if file)

    def _call_register(self, found: Found, api: Api, plugin: LoadedPlugin) -> None:
        implementations = self.validator.implementations(found.target)
        if not any(name == REGISTER for name, _, _ in implementations):
            raise PluginError(f"mark `{REGISTER}` with `@hookimpl`, from plugward.sdk")
        for name, arguments, function in implementations:
            if name != REGISTER:
                callback = Callback(function, self.runtime.policy_timeout, off_the_loop(function))
                plugin.implementations.append((name, arguments, callback))
                continue
            returned = function(*[api for _ in arguments])
            if inspect.iscoroutine(returned) or inspect.isgenerator(returned):
                returned.close()
                raise PluginError("plugin register must be synchronous")

    def _settings(self, found: Found, given: object) -> object:
        wanted, file = found.settings_type, self.selection.file
        if wanted is None:
            if given:
                raise ConfigError("it takes no settings", code="invalid_settings")
            return None
        if given is not None and not isinstance(given, Mapping):
            given = msgspec.to_builtins(given, enc_hook=str)
        try:
            return fit(given or {}, wanted, "settings", folder=file.parent if file else None)
        except InvalidValueError as error:
            raise ConfigError(f"{error}{_misplaced(error)}", code="invalid_settings") from None

    def _failed(self, id: str, config: PluginConfig, error: BaseException) -> None:
        code = error.code if isinstance(error, PlugwardError) else "plugin_error"
        message = self.runtime.redactor.scrubber(()).text(_describe(error))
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


def _misplaced(error: InvalidValueError) -> str:
    """In TOML, a key that is added at the end of the file lands in the last table."""
    for keys, place in ((PLUGIN_KEYS, "beside `settings`"), (FILE_KEYS, "at the top of the file")):
        if isinstance(error, UnknownKeyError) and error.path in keys:
            return f"; the host's own `{error.path}` goes {place}"
    return ""


def _is_optional_guard(config: PluginConfig) -> bool:
    """Trust counts as guarding, since a plugin that fails to import cannot say what it declares."""
    return config.optional and config.trusted and config.mode != "shadow"


def _optional_guard() -> ConfigError:
    return ConfigError(
        "a plugin that is trusted or guards calls cannot be optional, as its failure would open"
        ' the gate; remove `optional`, or set mode = "shadow"',
        code="optional_guard",
    )


def _describe(error: BaseException) -> str:
    if isinstance(error, PlugwardError):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    host = str(Path(__file__).parents[2])
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((host, "<frozen"))]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def _fingerprint(loaded: list[tuple[LoadedPlugin, Found, PluginConfig]]) -> str:
    """Equal on every host that would decide alike, wherever its files are."""
    facts = [
        [
            [plugin.id, plugin.version, plugin.shadow, found.source_digest],
            msgspec.to_builtins(config.settings or {}, enc_hook=_plain, str_keys=True),
            [[g.kind, g.id, sorted(g.info.tools or ()), *g.info.models] for g in plugin.guards],
        ]
        for plugin, found, config in loaded
    ]
    return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:12]


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return str(value) if isinstance(value, Path) else type(value).__qualname__
