"""The endpoints for all workers at once, and for the record of what operators did."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from plugward.host import AuditEntry, Halt, WorkerReload
from plugward.server._auth import name_on_record
from plugward.server._endpoint import Endpoint, Visit
from plugward.server._operator import StatedName
from plugward.server._paging import Cursor, Limit, paged


class HaltList(Struct):
    """The halts that are in force."""

    items: list[Halt]


class HaltRequest(Struct, forbid_unknown_fields=True):
    reason: str
    tools: list[str] = []
    principal: str | None = None
    attrs: dict[str, Any] = {}
    by: StatedName = None


class ResumeRequest(Struct, forbid_unknown_fields=True):
    id: Annotated[str | None, Meta(description="Of one halt. Without it, all are lifted.")] = None
    by: StatedName = None


class ReloadRequest(Struct, forbid_unknown_fields=True):
    timeout: Annotated[float, Meta(gt=0, le=300)] = 30
    by: StatedName = None


class ReloadResults(Struct):
    items: list[WorkerReload]


class AuditQuery(Struct):
    answers: Annotated[bool, Meta(description="Only the votes on approvals.")] = False
    limit: Limit = 100
    cursor: Cursor = ""


class AuditPage(Struct):
    items: list[AuditEntry]
    next: str | None


async def list_halts(visit: Visit) -> HaltList:
    """List the halts that are in force."""
    return HaltList(await visit.host.fleet.halts())


async def halt(visit: Visit, body: HaltRequest) -> Halt:
    """Deny every call on every worker, or those that match."""
    by = name_on_record(visit.identity, body.by)
    return await visit.host.fleet.halt(
        body.reason, by=by, tools=body.tools, principal=body.principal, attrs=body.attrs
    )


async def resume(visit: Visit, body: ResumeRequest) -> HaltList:
    """Lift one halt or all, and list those that are left."""
    await visit.host.fleet.resume(body.id, by=name_on_record(visit.identity, body.by))
    return await list_halts(visit)


async def reload_all(visit: Visit, body: ReloadRequest) -> ReloadResults:
    """Have each worker read its own config again, and wait for their answers."""
    by = name_on_record(visit.identity, body.by)
    return ReloadResults(await visit.host.fleet.reload(by=by, timeout=body.timeout))


async def list_audit(visit: Visit, query: AuditQuery) -> AuditPage:
    """List what operators did and how approvals were answered, newest first."""
    found = []
    async for entry in visit.host.audit.stream(before=query.cursor or None):
        if entry.act in ("allow", "refuse") or not query.answers:
            found.append(entry)
        if len(found) > query.limit:
            break
    return AuditPage(*paged(found, query.limit, lambda entry: entry.id))


ENDPOINTS = (
    Endpoint("GET", "/v1/halts", list_halts),
    Endpoint("POST", "/v1/halt", halt),
    Endpoint("POST", "/v1/resume", resume),
    Endpoint("POST", "/v1/reload/all", reload_all),
    Endpoint("GET", "/v1/audit", list_audit),
)
