"""`plugward jobs`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from enum import StrEnum
from typing import Annotated, Any

import click

from plugward.cli import _output
from plugward.cli._common import (
    ByOption,
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    operator_name,
    synchronous,
)
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import Host, Job

Ids = Annotated[list[str] | None, Argument(metavar="[ID]...", help="The jobs' ids.")]
Failed = Annotated[bool, Option("--failed", help="Every job that has failed for good.")]
Plugin = Annotated[str | None, Option(metavar="ID", help="Only this plugin's.")]


class Status(StrEnum):
    waiting = "waiting"
    running = "running"
    failed = "failed"


def register(app: Commands) -> None:
    group = app.add_group("jobs", "See and steer plugins' durable jobs.")
    group.add(list_jobs, "list")
    for command in (retry, cancel, run):
        group.add(command)


@synchronous
async def list_jobs(
    status: Annotated[Status | None, Option(help="Only these.")] = None,
    plugin: Plugin = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the jobs that are not done, oldest first."""
    columns = ["id", "job", "status", "due", "attempts", "payload", "last error"]
    async with host_for(config, store, plugins=False) as host:
        with _output.JsonList() if as_json else _output.Table(columns, empty="No jobs.") as output:
            async for job in every_job(host, status, plugin):
                if isinstance(output, _output.JsonList):
                    output.add(job)
                    continue
                due = _output.when(job.run_at) if job.status == "waiting" else ""
                about = job.attempts, _output.brief(job.payload, 50), job.error or ""
                output.add(job.id, job.queue, job.status, due, *about)


@synchronous
async def retry(
    ids: Ids = None,
    failed: Failed = False,
    plugin: Plugin = None,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make jobs due now, with all their attempts."""
    by = operator_name(by)
    async with host_for(config, store, plugins=False) as host:
        done = await _each(host, host.jobs.retry, ids, failed, plugin)
        await host.audit.record("retry jobs", by=by, detail=f"{len(done):,}")
    _tell("Due again", done, as_json)


@synchronous
async def cancel(
    ids: Ids = None,
    failed: Failed = False,
    plugin: Plugin = None,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove jobs. A run that has begun goes on, and is not repeated."""
    by = operator_name(by)
    async with host_for(config, store, plugins=False) as host:
        done = await _each(host, host.jobs.cancel, ids, failed, plugin)
        await host.audit.record("cancel jobs", by=by, detail=f"{len(done):,}")
    _tell("Cancelled", done, as_json)


@synchronous
async def run(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> int:
    """Run the jobs that are due, and exit. A server does so by itself."""
    async with host_for(config, store) as host:
        before, attempts = len(host.diagnostics), await host.jobs.run_due()
        failed = len(host.diagnostics) > before
    if as_json:
        _output.dump({"attempts": attempts, "ok": not failed})
    else:
        _output.line(f"Attempts: {attempts}.{' Some failed; see `plugward jobs list`.' * failed}")
    return int(failed)


async def every_job(
    host: Host, status: Status | None = None, plugin: str | None = None
) -> AsyncIterator[Job]:
    wanted: Any = status.value if status else None
    after = None
    while page := await host.jobs.list(status=wanted, plugin_id=plugin, after=after, limit=256):
        after = page[-1].id
        for job in page:
            yield job


async def _each(
    host: Host,
    verb: Callable[[str], Awaitable[Job]],
    ids: list[str] | None,
    failed: bool,
    plugin: str | None,
) -> list[str]:
    if bool(ids) == failed or (ids and plugin):
        raise click.BadParameter("give either ids, or --failed, with or without --plugin")
    chosen = ids or [job.id async for job in every_job(host, Status.failed, plugin)]
    return [(await verb(id)).id for id in dict.fromkeys(chosen)]


def _tell(what: str, ids: list[str], as_json: bool) -> None:
    if as_json:
        _output.dump({"ids": ids})
    else:
        _output.line(f"{what}: {len(ids):,}.")
