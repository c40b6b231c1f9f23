"""The endpoints for approvals and standing grants."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from plugward.host import Approval, Grant, Remember
from plugward.sdk import NotFoundError
from plugward.server._auth import name_on_record
from plugward.server._endpoint import Endpoint, Visit
from plugward.server._operator import StatedName
from plugward.server._paging import Cursor, Limit, paged


class ApprovalQuery(Struct):
    status: Literal["pending", "all"] = "pending"
    session_key: str = ""
    limit: Limit = 100
    cursor: Cursor = ""


class ApprovalPage(Struct):
    items: list[Approval]
    next: str | None


class ResolveRequest(Struct, forbid_unknown_fields=True):
    allow: bool
    reason: str | None = None
    by: StatedName = None
    params: Annotated[dict[str, Any] | None, Meta(description="In place of the call's.")] = None
    remember: Remember | None = None
    revision: Annotated[int, Meta(description="Of the approval, as the approver saw it.")] = 0


class CoverRequest(Struct, forbid_unknown_fields=True):
    remember: Remember
    params: dict[str, Any] | None = None


class Cover(Struct):
    covers: str


class GrantQuery(Struct):
    session_key: str = ""
    limit: Limit = 100
    cursor: Cursor = ""


class GrantPage(Struct):
    items: list[Grant]
    next: str | None


class RevokeRequest(Struct, forbid_unknown_fields=True):
    by: StatedName = None


async def list_approvals(visit: Visit, query: ApprovalQuery) -> ApprovalPage:
    """List approvals, oldest first.

    A pending approval holds its final params whole. A closed one holds them redacted.
    """
    approvals, key, wanted = visit.host.approvals, query.session_key or None, query.limit + 1
    if query.status == "pending":
        found = await approvals.pending(session_key=key, after=query.cursor, limit=wanted)
    else:
        found = []
        async for approval in approvals.stream(after=query.cursor):
            if key in (None, approval.session_key):
                found.append(approval)
            if len(found) == wanted:
                break
    return ApprovalPage(*paged(found, query.limit, lambda approval: approval.id))


async def get_approval(visit: Visit, id: str) -> Approval:
    """Get an approval."""
    if (approval := await visit.host.approvals.get(id)) is None:
        raise NotFoundError(f"there is no approval {id!r}", code="unknown_approval")
    return approval


async def resolve_approval(visit: Visit, id: str, body: ResolveRequest) -> Approval:
    """Vote on an approval.

    It stays pending until its terms are met. Once it is closed, an answer gets 409.
    """
    who = visit.identity
    answer: dict[str, Any] = structs.asdict(body) | {"by": name_on_record(who, body.by)}
    return await visit.host.approvals.resolve(
        id, **answer, roles=who.roles, verified=bool(who.name)
    )


async def describe_grant(visit: Visit, id: str, body: CoverRequest) -> Cover:
    """Say what a standing grant would cover, without giving it."""
    return Cover(await visit.host.approvals.covers(id, body.remember, params=body.params))


async def list_grants(visit: Visit, query: GrantQuery) -> GrantPage:
    """List the standing grants that can still be spent."""
    found = await visit.host.approvals.grants(
        session_key=query.session_key or None, after=query.cursor, limit=query.limit + 1
    )
    return GrantPage(*paged(found, query.limit, lambda grant: grant.id))


async def revoke_grant(visit: Visit, id: str, body: RevokeRequest) -> Grant:
    """End a standing grant."""
    return await visit.host.approvals.revoke(id, by=name_on_record(visit.identity, body.by))


ENDPOINTS = (
    Endpoint("GET", "/v1/approvals", list_approvals),
    Endpoint("GET", "/v1/approvals/{id}", get_approval),
    Endpoint("POST", "/v1/approvals/{id}/resolve", resolve_approval, role="approver"),
    Endpoint("POST", "/v1/approvals/{id}/covers", describe_grant, role="approver"),
    Endpoint("GET", "/v1/grants", list_grants),
    Endpoint("POST", "/v1/grants/{id}/revoke", revoke_grant, role="approver"),
)
