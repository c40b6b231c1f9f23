"""Finding a plugin's code without running any of it, and the files that its process needs."""

import importlib.util
import os
import site
import sys
import sysconfig
import zoneinfo
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from plugward.host._base.config import Allowance, PluginConfig
from plugward.host._base.toml import read_toml
from plugward.host._plugins import discovery
from plugward.host._plugins.isolation.confinement import Rules
from plugward.host._plugins.isolation.messages import Source
from plugward.sdk import ConfigError, Plugin

_OURS = ("plugward", "anyio", "msgspec", "pluggy", "trio")
"""Wherever they are installed, since they import parts of themselves late."""
_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/etc/localtime", "/dev/urandom", *zoneinfo.TZPATH),
)
_FOR_THE_NETWORK = (
    *("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/gai.conf", "/etc/services"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/usr/share/ca-certificates"),
    *("/etc/pki/tls/certs", "/etc/pki/ca-trust/extracted"),
)


def source_of(config: PluginConfig, *, or_project: bool = False) -> Source:
    plugin = config.plugin
    if isinstance(plugin, os.PathLike):
        path = Path(plugin)
        return _in_project(path) if or_project and path.is_dir() else _in_file(None, path)
    if config.source is not None:
        return _in_file(discovery.label(config), Path(config.source))
    if not isinstance(plugin, str):
        return _of_object(plugin, discovery.label(config))
    if plugin in discovery.BUNDLED:
        return _in_module(plugin, "bundled", f"plugward.plugins.{plugin}", plugin)
    point, origin = discovery.entry_point(plugin)
    return _in_module(plugin, origin, point.module, point.attr or "")


def rules_for(source: Source, allow: Allowance, private: Iterable[Path]) -> Rules:
    """`private` are the host's own files, which only the operator's word may lay open."""
    usual = [*_python(), *_SYSTEM, *_own(source), *(_FOR_THE_NETWORK if allow.network else ())]
    for path in (*allow.read, *allow.write):
        if not path.exists():
            raise ConfigError(f"`allow` names {path}, which does not exist")
    for path in private:
        if not _holder(path, (*allow.read, *allow.write)) and (folder := _holder(path, usual)):
            raise ConfigError(
                f"it has to read {folder}, where {path.name} is too; move one of them",
                code="not_isolable",
            )
    read, write = [*usual, *map(str, allow.read)], [os.devnull, *map(str, allow.write)]
    return Rules(read, write, allow.network, allow.memory_mb)


def _own(source: Source) -> list[str]:
    return source.folders or ([source.file] if source.file else [])


def _holder(path: Path, folders: Iterable[str | Path]) -> str | Path | None:
    real = path.resolve()
    return next((each for each in folders if real.is_relative_to(Path(each).resolve())), None)


def _python() -> list[str]:
    """Not all of `sys.path`, which starts with the application's own folder."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), str(Path(sys.base_prefix, sys.platlibdir))]
    folders += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    for spec in filter(None, map(importlib.util.find_spec, _OURS)):
        folders += spec.submodule_search_locations or ()
    return folders


def _in_file(id: str | None, path: Path, attribute: str = "") -> Source:
    """The text goes with the message, so a restart runs the same code whatever the file holds."""
    return Source(id, str(path.absolute()), discovery.read_source(path), attribute=attribute)


def _in_project(folder: Path) -> Source:
    """The plugin of a package that is not installed, since to install it could run its code."""
    table = read_toml(folder / "pyproject.toml")
    try:
        [(id, target)] = table["project"]["entry-points"][discovery.ENTRY_POINT_GROUP].items()
        module, _, attribute = map(str.strip, target.partition(":"))
    except (KeyError, TypeError, ValueError, AttributeError):
        problem = f"{folder}/pyproject.toml must have one entry point in the group `plugward`"
        raise ConfigError(problem, code="unknown_plugin") from None
    places = [str(folder.absolute() / "src"), str(folder.absolute())]
    spec = PathFinder.find_spec(module.partition(".")[0], places)
    source = _from_spec(spec, id, str(folder.absolute()), module, attribute)
    if not all(_holder(Path(path), [folder]) for path in _own(source)):
        raise ConfigError(f"its module is a link out of {folder}", code="not_isolable")
    return source


def _in_module(id: str, origin: str, module: str, attribute: str) -> Source:
    top = module.partition(".")[0]
    loaded = getattr(sys.modules.get(top), "__spec__", None)
    spec = loaded or importlib.util.find_spec(top)  # which imports nothing
    return _from_spec(spec, id, origin, module, attribute)


def _from_spec(
    spec: ModuleSpec | None, id: str, origin: str, module: str, attribute: str
) -> Source:
    if spec is None:
        raise ConfigError(f"its module {module!r} cannot be found", code="unknown_plugin")
    folders = spec.submodule_search_locations
    file = spec.origin if spec.has_location else None
    return Source(
        id, origin, None, module, attribute, file, None if folders is None else [*folders]
    )


def _of_object(plugin: object, label: str) -> Source:
    """An object cannot be sent, so the child imports the module that holds it."""
    target = discovery.pick(plugin, None, "the object")
    maker = target.register if isinstance(target, Plugin) else target
    module = sys.modules.get(getattr(maker, "__module__", None) or getattr(maker, "__name__", ""))
    names = [name for name, value in vars(module).items() if value is target] if module else []
    file = getattr(module, "__file__", None)
    if module is None or file is None or not (names or module is target):
        raise ConfigError(
            "its process could not import it; declare it at the top level of a module, or give its"
            " `source` file",
            code="not_isolable",
        )
    id, attribute = target.id if isinstance(target, Plugin) else label, "".join(names[:1])
    if not module.__package__:  # a script, or a module by itself
        return _in_file(id, Path(file), attribute)
    bundled = id in discovery.BUNDLED and discovery.is_bundled(id, target)
    return _in_module(id, "bundled" if bundled else "object", module.__name__, attribute)
