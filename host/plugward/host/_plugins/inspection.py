"""Learning what a plugin would do, without trusting it."""

from functools import partial
from typing import Any

from plugward.host._base.config import Config, PluginConfig
from plugward.host._base.variables import concealed, with_each_text


async def inspect_plugin(plugin: object, *, config: Config | None = None) -> dict[str, Any]:
    """Load a plugin in a confined process, with no store, and return its declarations as JSON.

    `plugin` is an installed id, the `Path` of a source file or of a project's folder, or a
    `PluginConfig`, of which the `source`, `settings` and `allow` count. If it does not load, the
    result's `failure` says why. If its settings come from a `config`, the values of that one's
    variables are left out.
    """
    from plugward.host._plugins.isolation.launch import inspect  # which most hosts never need

    found = await inspect(plugin if isinstance(plugin, PluginConfig) else PluginConfig(plugin))
    shown = partial(concealed, variables=(config and config._variables) or {})
    return dict(with_each_text(found, shown))
