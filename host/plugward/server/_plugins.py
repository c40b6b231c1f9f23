"""The endpoints for the host's plugins and their health."""

from typing import Literal

from msgspec import Struct, structs

from plugward.host import Diagnostic, PluginInfo, Queue, ServiceHealth, Statistics, Worker
from plugward.server._auth import name_on_record
from plugward.server._endpoint import Endpoint, Visit
from plugward.server._operator import StatedName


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


class ReloadQuery(Struct):
    by: StatedName = None


class FailingJob(Struct):
    id: str
    queue: str
    status: str
    attempts: int
    error: str


class JobSummary(Struct):
    queues: dict[str, Queue]
    failing: list[FailingJob]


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


async def summarize_jobs(visit: Visit) -> JobSummary:
    """Count the queued jobs, and list the failing ones among the oldest 1,000."""
    jobs = [job for job in await visit.host.jobs.list(limit=1000) if job.error]
    failing = [FailingJob(j.id, j.queue, j.status, j.attempts, j.error or "") for j in jobs[:20]]
    return JobSummary(await visit.host.jobs.queues(), failing)


async def reload(visit: Visit, query: ReloadQuery) -> ReloadedPlugins:
    """Load the plugins again, from the config file if there is one.

    Only the host that answers is reloaded. If that fails, it keeps its plugins and answers 409.
    """
    by = name_on_record(visit.identity, query.by)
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
    Endpoint("GET", "/v1/jobs/summary", summarize_jobs),
    Endpoint("POST", "/v1/reload", reload),
)
