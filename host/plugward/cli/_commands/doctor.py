"""`plugward doctor`: is this installation doing what its operator thinks it does?"""

import os
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from msgspec import Struct

from plugward.cli import _output
from plugward.cli._commands.jobs import every_job
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    read_config,
    synchronous,
)
from plugward.cli._parser import Commands
from plugward.host import Host, Isolation, LoadError, ServiceHealth, Worker
from plugward.sdk import PlugwardError
from plugward.stores import MemoryStore, SqliteStore, needs_upgrade

_RECENT = timedelta(hours=1)
_RECENT_DECISIONS = 1000
_OVERDUE = timedelta(minutes=5)
_MANY_ATTEMPTS = 3


class _Finding(Struct):
    status: Literal["ok", "warn", "fail"]
    check: str
    message: str


def register(app: Commands) -> None:
    app.add(doctor)


@synchronous
async def doctor(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> int:
    """Check the config, the plugins, the store and the workers. Changes nothing.

    It reads every value in the store. It fails, and exits with 1, if the config or a plugin does
    not load, the store is damaged, too new or out of reach, a service keeps failing, a job has
    failed for good, or a queue has overflowed.

    It warns of a halt, a plugin's diagnostics, waived confinement, a store that is not upgraded or
    that others can read, an approval whose outcome is unknown, and a job that keeps failing or is
    overdue. It also warns if the workers, or the last 1,000 decisions of the past hour, have more
    than one configuration, as they do just after a deploy.
    """
    findings: list[_Finding] = []
    area = "config"
    try:
        if file := read_config(config, store):
            findings.append(_Finding("ok", area, str(file.path)))
        fingerprint = await _plugins(host_for(config, ":memory:"), findings)
        area = "store"
        async with host_for(config, store, plugins=False, upgrade=False) as host:
            findings += await _store(host)
            area = "workers"
            findings += await _configurations(host, fingerprint)
            findings += await _services(host) + await _halts(host)
            area = "approvals"
            findings += await _approvals(host)
            area = "jobs"
            findings += await _jobs(host)
    except PlugwardError as error:
        hint = "; the first check or `plugward store copy` makes it"
        findings.append(_Finding("fail", area, f"{error}{hint * (error.code == 'unknown_store')}"))
    healthy = all(finding.status != "fail" for finding in findings)
    if as_json:
        _output.dump({"ok": healthy, "findings": findings})
    else:
        _output.table(["status", "check", "finding"], map(_row, findings))
    return 0 if healthy else 1


def _row(finding: _Finding) -> tuple[str, str, str]:
    return finding.status, finding.check, finding.message


async def _plugins(host: Host, findings: list[_Finding]) -> str | None:
    try:
        async with host:
            names = [p.id + " (shadow)" * (p.mode == "shadow") for p in host.plugins]
            findings.append(
                _Finding("ok" if names else "warn", "plugins", ", ".join(names) or "none")
            )
            findings += (_confinement(p.id, p.isolation) for p in host.plugins if p.isolation)
            for diagnostic in host.diagnostics:
                findings.append(
                    _Finding("warn", f"plugin {diagnostic.plugin_id}", diagnostic.message)
                )
            return host.fingerprint
    except LoadError as error:
        findings += [
            _Finding("fail", f"plugin {d.plugin_id}", d.message) for d in error.diagnostics
        ]
        return None


def _confinement(id: str, isolation: Isolation) -> _Finding:
    parts = [
        f"in force: {', '.join(isolation.in_force) or 'only a process of its own'}",
        *(f"waived: {gap}" for gap in isolation.missing),
        *([f"it may {', '.join(isolation.allowed)}"] if isolation.allowed else ()),
    ]
    return _Finding("warn" if isolation.missing else "ok", f"isolation of {id}", "; ".join(parts))


async def _store(host: Host) -> list[_Finding]:
    if isinstance(host.store, MemoryStore):
        return [_Finding("ok", "store", "nothing is stored yet")]
    await host.verify()
    after, count = None, 0
    while page := await host.sessions.list(after=after, limit=1000):
        after, count = page[-1].key, count + len(page)
    findings = [_Finding("ok", "store", f"{host.store}, sessions: {count:,}")]
    if needs_upgrade(host.store):
        message = "it has format 1; the first host of this release to open it will upgrade it, and"
        findings.append(
            _Finding("warn", "store", f"{message} earlier workers then deny every call")
        )
    if isinstance(host.store, SqliteStore):
        hazards = host.store.hazards
        if _others_can_read(host.store.path):
            hazards.append("other users can read it; run chmod 600 on it")
        findings += (_Finding("warn", "store", hazard) for hazard in hazards)
    return findings


def _others_can_read(path: Path) -> bool:
    return os.name == "posix" and bool(path.stat().st_mode & 0o077)


async def _configurations(host: Host, ours: str | None) -> list[_Finding]:
    last_seen = {worker.fingerprint: worker.seen_at for worker in await host.workers()}
    for record in await host.decisions.list(limit=_RECENT_DECISIONS):
        if not record.is_answer and record.at > datetime.now(UTC) - _RECENT:
            last_seen.setdefault(record.fingerprint, record.at)
    seen = ", ".join(
        f"{fingerprint}{' (this one)' * (fingerprint == ours)} at {_output.when(at)}"
        for fingerprint, at in last_seen.items()
    )
    if len(last_seen) > 1:
        message = f"a mixture of configurations, and a guard holds only where it is loaded: {seen}"
        return [_Finding("warn", "workers", message)]
    if last_seen and ours and ours not in last_seen:
        return [_Finding("warn", "workers", f"they run another configuration than {ours}: {seen}")]
    return [_Finding("ok", "workers", f"one configuration: {seen}" if seen else "none lately")]


async def _services(host: Host) -> list[_Finding]:
    return [_service(each, worker) for worker in await host.workers() for each in worker.services]


def _service(service: ServiceHealth, worker: Worker) -> _Finding:
    state = f"{service.state} on {worker.machine}, pid {worker.pid}"
    if service.last_error:
        when = f" at {_output.when(service.last_error_at)}" if service.last_error_at else ""
        state += "; it has recovered" * service.recovered
        state += f"; restarts: {service.restarts}; it {service.last_error}{when}"
        state += f" ({service.last_message})" if service.last_message else ""
    is_well = service.recovered or not service.restarts
    name = f"service {service.plugin_id}/{service.id}"
    return _Finding(
        "fail" if service.state == "restarting" else "ok" if is_well else "warn", name, state
    )


async def _halts(host: Host) -> list[_Finding]:
    return [
        _Finding("warn", "halt", f"{halt.by} has halted {halt.scope}: {halt.reason}")
        for halt in await host.fleet.halts()
    ]


async def _approvals(host: Host) -> list[_Finding]:
    pending = unknown = 0
    async for approval in host.approvals.stream():
        pending += approval.status == "pending"
        unknown += approval.outcome == "unknown"
    if unknown:
        message = f"{pending} pending, and {unknown} used with the outcome unknown"
        message += "; see `plugward approvals list --status unknown`, and `settle` them"
        return [_Finding("warn", "approvals", message)]
    return [_Finding("ok", "approvals", f"{pending} pending")]


async def _jobs(host: Host) -> list[_Finding]:
    troubles, errors = Counter[tuple[Literal["warn", "fail"], str, str]](), {}
    async for job in every_job(host):
        if job.status == "failed":
            troubles["fail", job.queue, "failed for good, and need `plugward jobs retry`"] += 1
        elif job.error and job.attempts >= _MANY_ATTEMPTS:
            troubles["warn", job.queue, "keep failing"] += 1
        elif job.run_at < datetime.now(UTC) - _OVERDUE:
            troubles["warn", job.queue, "overdue, as if no host with this plugin is running"] += 1
        if job.error:
            errors[job.queue] = f" The latest {job.error}"
    queues = await host.jobs.queues()
    findings = [
        _Finding(status, f"job {queue}", f"{count:,} {what}.{errors.get(queue, '')}")
        for (status, queue, what), count in troubles.items()
    ]
    findings += (
        _Finding("fail", f"job {name}", f"its queue was full, and has lost {queue.dropped:,}")
        for name, queue in queues.items()
        if queue.dropped
    )
    queued = sum(queue.length for queue in queues.values())
    return findings or [_Finding("ok", "jobs", f"{queued:,} queued")]
