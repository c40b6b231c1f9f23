"""What a reload changed, and what it could not."""

import logging
from collections.abc import Mapping

from msgspec import Struct

from plugward.host._base.config import Config
from plugward.host._registry import Generation
from plugward.sdk import ConfigError
from plugward.sdk.text import visible

logger = logging.getLogger("plugward")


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


def refuse_empty(file: Config) -> None:
    if not file.plugins and not file.disabled:
        raise ConfigError(
            f"{file.path} names no plugins, so every call would be allowed; if it was not"
            " caught half saved, switch them off with `enabled = false`",
            code="empty_config",
        )


def logged(reloaded: Reloaded) -> Reloaded:
    if names := reloaded.removed_guards:
        logger.warning("after the reload, these no longer guard: %s", visible(", ".join(names)))
    if keys := reloaded.needs_restart:
        logger.warning("these changes to the config need a restart: %s", ", ".join(keys))
    return reloaded


def _enforced(generation: Generation) -> list[tuple[str, str]]:
    plugins = (plugin for plugin in generation.plugins.values() if not plugin.shadow)
    return [(guard.kind, guard.name) for plugin in plugins for guard in plugin.guards]
