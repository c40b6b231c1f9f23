"""Learning what a plugin would do, without trusting it."""

from typing import Any

from plugward.host._base.config import PluginConfig


async def inspect_plugin(plugin: object) -> dict[str, Any]:
    """Load a plugin in a confined process, with no store, and return its declarations as JSON.

    `plugin` is an installed id, the `Path` of a source file or of a project's folder, or a
    `PluginConfig`, of which the `source`, `settings` and `allow` count. If it does not load, the
    result's `failure` says why.
    """
    from plugward.host._plugins.isolation.launch import inspect  # which most hosts never need

    return await inspect(plugin if isinstance(plugin, PluginConfig) else PluginConfig(plugin))
