"""`plugward plugins`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import msgspec

from plugward.cli import _inspection, _output
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    parse_object,
    read_config,
    synchronous,
)
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import Config, PluginConfig, PluginInfo, inspect_plugin, installed_plugins


def register(app: Commands) -> None:
    group = app.add_group("plugins", "See which plugins are loaded, and what another would do.")
    group.add(list_plugins, "list")
    group.add(inspect)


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
        ["plugin", "version", "mode", "trusted", "isolated", "can", "origin", "declares"],
        map(_row, plugins),
        empty="No plugins are loaded.",
    )
    if others := sorted(installed_plugins().keys() - {plugin.id for plugin in plugins}):
        _output.line()
        _output.line(f"Installed and not loaded: {', '.join(others)}")


@synchronous
async def inspect(
    plugin: Annotated[
        str,
        Argument(
            metavar="ID|PATH", help="An installed plugin, a source file, or a project's folder."
        ),
    ],
    settings: Annotated[
        str | None, Option(metavar="JSON", help="Load it with these settings.")
    ] = None,
    unconfined: Annotated[
        bool, Option("--unconfined", help="Run its code even where it cannot be confined.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> int:
    """Show what a plugin would do. It is loaded confined, with no trust and no store."""
    named, file = _named(plugin, config)
    wanted = dataclasses.replace(named, allow={"unconfined": unconfined})
    if settings is not None:
        wanted = dataclasses.replace(wanted, settings=parse_object(settings, "--settings"))
    found = await inspect_plugin(wanted, config=file)
    if as_json:
        _output.dump(found)
        return int(found["failure"] is not None)
    _output.line(" ".join(filter(None, (found["id"], found["version"], f"({found['origin']})"))))
    _output.table(["kind", "name", "details"], _inspection.rows(found))
    if found["failure"] is not None:
        advice = "; give them with --settings" * found["failure"].startswith("settings")
        _output.note(f"error: it did not load: {found['failure']}{advice}")
        return 1
    _output.line()
    _output.line("This is what it declared, with these settings. To run it:")
    for line in _inspection.config(
        found, found["origin"] if found["origin"].endswith(".py") else None
    ):
        _output.line(f"  {line}")
    return 0


def _named(word: str, config: Path | None) -> tuple[PluginConfig, Config | None]:
    """An id in the config has its source and settings from there, but none of its `allow`."""
    if word.endswith(".py") or Path(word).name != word or word == "..":
        return PluginConfig(Path(word).expanduser()), None
    file = read_config(config, ":memory:")
    for plugin in file.plugins if file else ():
        if plugin.plugin == word:
            return plugin, file
    is_folder = word not in installed_plugins() and Path(word).is_dir()
    return PluginConfig(Path(word) if is_folder else word), None


def _row(plugin: PluginInfo) -> list[str]:
    isolation = plugin.isolation
    isolated = "" if isolation is None else "unconfined" if isolation.missing else "yes"
    can = ["rewrite calls"] * plugin.can_rewrite + ["read results"] * plugin.can_read_results
    trust = "yes" * plugin.trusted, isolated, ", ".join(can)
    return [plugin.id, plugin.version, plugin.mode, *trust, plugin.origin, _declares(plugin)]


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
