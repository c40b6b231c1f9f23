"""Finding the object behind a plugin's name: bundled, installed, or in a source file."""

import hashlib
import importlib.util
import os
import sys
import types
import uuid
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING

from plugward.host._base.config import PluginConfig
from plugward.host._plugins.signatures import identifier
from plugward.host._registry import Child
from plugward.sdk import ConfigError, Plugin, PluginError
from plugward.sdk.text import decode, did_you_mean, sniff_encoding

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "plugward"

# A fixed list, because any package could add a module to the `plugward.plugins` namespace.
BUNDLED = (
    "budget",
    "channels",
    "coding",
    "mask",
    "memory",
    "notify",
    "provenance",
    "rules",
    "taint",
    "workflow",
)


@dataclass(frozen=True)
class Found:
    """A plugin's declaration. `target` has the `plugward_register` hook."""

    id: str
    target: object
    origin: str
    source_digest: str = ""
    child: Child | None = None
    """If it is isolated. `target` then stands in for it."""

    @property
    def version(self) -> str:
        return str(getattr(self.target, "version", "0"))

    @property
    def settings_type(self) -> object:
        return getattr(self.target, "settings", None)

    @property
    def requires(self) -> tuple[str, ...]:
        requires = getattr(self.target, "requires", ())
        return (requires,) if isinstance(requires, str) else tuple(requires)


def label(config: PluginConfig) -> str:
    """The best name for a plugin that may not be found."""
    plugin = config.plugin
    if isinstance(plugin, os.PathLike):
        return Path(plugin).stem
    if isinstance(plugin, str):
        return plugin
    return str(getattr(plugin, "id", None) or getattr(plugin, "__name__", type(plugin).__name__))


def find(config: PluginConfig, modules: list[str]) -> Found:
    """Import the plugin. `modules` collects the names under which source files were loaded."""
    plugin = config.plugin
    if isinstance(plugin, os.PathLike):
        found = _from_file(None, Path(plugin), modules)
    elif config.source is not None:
        found = _from_file(label(config), Path(config.source), modules)
    elif isinstance(plugin, str):
        found = _from_name(plugin)
    else:
        target = pick(plugin, None, "the object")
        id = target.id if isinstance(target, Plugin) else label(config)
        bundled = id in BUNDLED and is_bundled(id, target)
        found = Found(id, target, "bundled" if bundled else "object")
    identifier(found.id, "the id")
    return found


def installed_plugins() -> dict[str, str]:
    """The ids that can be named, each with where it comes from. Nothing is imported."""
    points = {point.name: _origin(point) for point in _entry_points()}
    return dict(sorted((points | dict.fromkeys(BUNDLED, "bundled")).items()))


def _entry_points() -> "list[EntryPoint]":
    from importlib.metadata import entry_points  # slow to import, and most hosts never need it

    return list(entry_points(group=ENTRY_POINT_GROUP))


def _origin(point: "EntryPoint") -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.value


def is_bundled(id: str, target: object) -> bool:
    return getattr(sys.modules.get(f"plugward.plugins.{id}"), id, None) is target


def _from_name(id: str) -> Found:
    if id in BUNDLED:
        return Found(id, getattr(importlib.import_module(f"plugward.plugins.{id}"), id), "bundled")
    point, origin = entry_point(id)
    return Found(id, pick(point.load(), id, origin), origin)


def entry_point(id: str) -> "tuple[EntryPoint, str]":
    """An installed plugin's, with where it comes from. Nothing is imported."""
    points = [point for point in _entry_points() if point.name == id]
    if not points and id.endswith(".py"):
        message = f"a string is an installed plugin's id; for a file, write Path({id!r})"
        raise ConfigError(message, code="unknown_plugin")
    if not points:
        raise ConfigError(
            f"no such plugin is installed{did_you_mean(id, installed_plugins())}; install its"
            " package, or give its `source` file",
            code="unknown_plugin",
        )
    if len({point.value for point in points}) > 1:
        rivals = " and ".join(map(_origin, points))
        raise ConfigError(f"both {rivals} provide it; uninstall one", code="duplicate_plugin")
    return points[0], _origin(points[0])


def read_source(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}", code="unknown_plugin") from None
    if not sniff_encoding(data).startswith("utf-8"):
        # Python itself reads no UTF-16, which is what Windows PowerShell saves.
        return decode(data, str(path))
    try:
        return importlib.util.decode_source(data)
    except (SyntaxError, ValueError):
        compile(data, path, "exec", dont_inherit=True)  # for an error that names the line
        raise


def digest_of(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def _from_file(id: str | None, path: Path, modules: list[str]) -> Found:
    source = read_source(path)
    target = pick(run_source(path, modules, source), id, str(path))
    return Found(id_of(target, id, path), target, str(path.absolute()), digest_of(source))


def id_of(target: object, named: str | None, path: Path) -> str:
    return target.id if isinstance(target, Plugin) else named or path.stem


def run_source(path: Path, modules: list[str], source: str) -> types.ModuleType:
    """Run a file's text afresh, as a module that no other host shares."""
    loader = _SourceLoader(f"_plugward_source_{uuid.uuid4().hex}", str(path))
    loader.source = source
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[loader.name] = module  # msgspec and dataclasses look up annotations there
    modules.append(loader.name)
    loader.exec_module(module)
    return module


class _SourceLoader(SourceFileLoader):
    """Uses no bytecode cache, which would miss an edit that is made within the same second."""

    source = ""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.source, self.path)

    def get_source(self, fullname: str) -> str:
        return self.source


def pick(container: object, id: str | None, where: str) -> object:
    """The plugin itself, or the one in a module that has the wanted id."""
    if isinstance(container, Plugin):
        candidates = [container]
    elif hasattr(container, "plugward_register"):
        return container
    else:
        members = vars(container).values() if isinstance(container, types.ModuleType) else ()
        candidates = list(dict.fromkeys(member for member in members if isinstance(member, Plugin)))
    matches = [candidate for candidate in candidates if id in (None, candidate.id)]
    if len(matches) == 1:
        return matches[0]
    if not candidates:
        raise PluginError(f"{where} declares no plugin; use `@plugin`, or `plugward_register`")
    declared = ", ".join(repr(candidate.id) for candidate in candidates)
    wanted = f"one with the id {id!r}" if id else "exactly one"
    raise PluginError(f"{where} declares {declared}, but {wanted} is needed", code="id_mismatch")
