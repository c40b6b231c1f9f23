"""The endpoints for the host's plugins and their health."""

from typing import Literal

from msgspec import Struct, structs

from plugward.host import Diagnostic, PluginInfo, ServiceHealth, Statistics, Worker
from plugward.server._auth import name_on_record
from plugward.server._endpoint import Endpoint, Visit


class PluginStatus(Struct):
    """A plugin is `degraded` while it has a diagnostic, or a service that is restarting."""

    plugin: PluginInfo
    health: Literal["ok", "degraded"]
    services: list[ServiceHealth]
    diagnostics: list[Diagnostic]


class PluginList(Struct):
    """The plugins of the host that answered. `skipped` is about those that did not load."""

    items: list[PluginStatus]
    skipped: list[Diagnostic]
    fingerprint: str
    writer: Statistics
    workers: list[Worker]


class ReloadedPlugins(PluginList):
    """`removed_guards` are no longer enforced. `needs_restart` are config keys not yet applied."""

    removed_guards: list[str]
    needs_restart: list[str]


async def list_plugins(visit: Visit) -> PluginList:
    """List the loaded plugins, with their health."""
    host = visit.host
    workers = await host.workers()
    plugins, diagnostics = host.plugins, host.diagnostics
    loaded = {plugin.id for plugin in plugins}
    return PluginList(
        [_status(plugin, host.services, diagnostics) for plugin in plugins],
        [diagnostic for diagnostic in diagnostics if diagnostic.plugin_id not in loaded],
        host.fingerprint,
        host.statistics(),
        workers,
    )


async def reload(visit: Visit) -> ReloadedPlugins:
    """Load the plugins again, from the config file if there is one.

    Only the host that answers is reloaded. If that fails, it keeps its plugins and answers 409.
    """
    by = name_on_record(visit.identity, None)
    reloaded = await visit.host.reload(config=visit.host.config_path, by=by)
    return ReloadedPlugins(**structs.asdict(await list_plugins(visit)), **structs.asdict(reloaded))


def _status(
    plugin: PluginInfo, services: list[ServiceHealth], diagnostics: list[Diagnostic]
) -> PluginStatus:
    services = [service for service in services if service.plugin_id == plugin.id]
    diagnostics = [diagnostic for diagnostic in diagnostics if diagnostic.plugin_id == plugin.id]
    ailing = diagnostics or any(service.state == "restarting" for service in services)
    return PluginStatus(plugin, "degraded" if ailing else "ok", services, diagnostics)


ENDPOINTS = (
    Endpoint("GET", "/v1/plugins", list_plugins),
    Endpoint("POST", "/v1/reload", reload),
)
