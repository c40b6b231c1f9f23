"""The endpoints for approvals, sessions and their actions."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from plugward.host import Approval, Operation, SessionEntry
from plugward.sdk import NotFoundError
from plugward.server._auth import Identity, name_on_record
from plugward.server._endpoint import Endpoint, Visit
from plugward.server._paging import Cursor, Limit, paged

StatedName = Annotated[
    str | None, Meta(description="Who acts, if the credential is shared and names nobody.")
]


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


class SessionsQuery(Struct):
    prefix: str = ""
    limit: Limit = 100
    cursor: Cursor = ""


class SessionPage(Struct):
    items: list[SessionEntry]
    next: str | None


class SessionQuery(Struct):
    key: str  # not in the path, where clients and proxies would normalize its slashes and dots


class ActionList(Struct):
    items: list[Operation]


class ActionRequest(Struct, forbid_unknown_fields=True):
    session_key: str
    plugin_id: str
    name: str
    params: dict[str, Any] = {}
    by: StatedName = None


class ActionResponse(Struct):
    result: Any


async def get_identity(visit: Visit) -> Identity:
    """Say who the caller is."""
    return visit.identity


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
    """Grant or refuse an approval.

    The first answer stands. A later one gets 409, with the code `approval_closed`.
    """
    by = name_on_record(visit.identity, body.by)
    return await visit.host.approvals.resolve(id, allow=body.allow, by=by, reason=body.reason)


async def list_sessions(visit: Visit, query: SessionsQuery) -> SessionPage:
    """List sessions with their slots, in key order."""
    found = await visit.host.sessions.list(
        query.prefix, after=query.cursor or None, limit=query.limit + 1
    )
    return SessionPage(*paged(found, query.limit, lambda entry: entry.key))


async def get_session(visit: Visit, query: SessionQuery) -> SessionEntry:
    """Get a session, with its slots and its plugins' state."""
    if (entry := await visit.host.sessions.get(query.key)) is None:
        raise NotFoundError(f"unknown session key: {query.key}", code="unknown_session")
    return entry


async def list_actions(visit: Visit) -> ActionList:
    """List the actions that plugins offer on a session."""
    return ActionList(visit.host.actions.list())


async def run_action(visit: Visit, body: ActionRequest) -> ActionResponse:
    """Run a plugin's action on a session."""
    by = name_on_record(visit.identity, body.by)
    target = body.session_key, body.plugin_id, body.name
    return ActionResponse(await visit.host.actions.run(*target, body.params, by=by))


ENDPOINTS = (
    Endpoint("GET", "/v1/identity", get_identity),
    Endpoint("GET", "/v1/approvals", list_approvals),
    Endpoint("GET", "/v1/approvals/{id}", get_approval),
    Endpoint("POST", "/v1/approvals/{id}/resolve", resolve_approval),
    Endpoint("GET", "/v1/sessions", list_sessions),
    Endpoint("GET", "/v1/session", get_session),
    Endpoint("GET", "/v1/actions", list_actions),
    Endpoint("POST", "/v1/actions/run", run_action),
)
