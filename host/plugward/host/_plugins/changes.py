"""What a reload changed, and what it could not. No I/O."""

from collections.abc import Mapping

from msgspec import Struct

from plugward.host._base.config import Config
from plugward.host._registry import Generation


class Reloaded(Struct, frozen=True):
    """What an operator should know after a reload."""

    removed_guards: list[str]
    """`PLUGIN/ID` of each hook, policy and after-hook that was enforced, and no longer is."""
    needs_restart: list[str]
    """The keys of the config file that differ from this host's, and that a reload cannot apply."""


def removed_guards(old: Generation, new: Generation) -> list[str]:
    kept = set(_enforced(new))
    return [name for kind, name in _enforced(old) if (kind, name) not in kept]


def needs_restart(file: Config, running: Mapping[str, object]) -> list[str]:
    return [key for key, value in running.items() if getattr(file, key) != value]


def _enforced(generation: Generation) -> list[tuple[str, str]]:
    plugins = (plugin for plugin in generation.plugins.values() if not plugin.shadow)
    return [(guard.kind, guard.name) for plugin in plugins for guard in plugin.guards]
