"""`plugward plugins`."""

import msgspec
import typer

from plugward.cli import _output
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    new_app,
    synchronous,
)
from plugward.host import PluginInfo, installed_plugins


def register(app: typer.Typer) -> None:
    group = new_app("See which plugins are loaded.")
    group.command("list")(list_plugins)
    app.add_typer(group, name="plugins")


@synchronous
async def list_plugins(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """List the plugins that the config loads, and name the other installed ones."""
    async with host_for(config, ":memory:") as host:
        plugins, diagnostics = host.plugins, host.diagnostics
    for diagnostic in diagnostics:
        _output.note(f"warning: plugin {diagnostic.plugin_id}: {diagnostic.message}")
    if as_json:
        _output.dump(
            [
                msgspec.structs.asdict(plugin)
                | {"diagnostics": [d for d in diagnostics if d.plugin_id == plugin.id]}
                for plugin in plugins
            ]
        )
        return
    _output.table(
        ["plugin", "version", "mode", "trusted", "origin", "declares"],
        ([p.id, p.version, p.mode, "yes" * p.trusted, p.origin, _declares(p)] for p in plugins),
        empty="No plugins are loaded.",
    )
    if others := sorted(installed_plugins().keys() - {plugin.id for plugin in plugins}):
        _output.line()
        _output.line(f"Installed and not loaded: {', '.join(others)}")


def _declares(plugin: PluginInfo) -> str:
    parts = {
        "state": [extension.namespace for extension in plugin.extensions],
        "guards": [guard.id for guard in plugin.guards],
        "tools": plugin.tools,
        "actions": plugin.actions,
        "commands": plugin.commands,
        "services": plugin.services,
    }
    return "; ".join(f"{kind}: {', '.join(names)}" for kind, names in parts.items() if names)
