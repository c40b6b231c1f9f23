"""The endpoints for sessions and their actions."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from plugward.host import Operation, SessionEntry
from plugward.sdk import NotFoundError
from plugward.server._auth import Identity, name_on_record
from plugward.server._endpoint import Endpoint, Visit
from plugward.server._paging import Cursor, Limit, paged

StatedName = Annotated[
    str | None, Meta(description="Who acts, if the credential is shared and names nobody.")
]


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
    Endpoint("GET", "/v1/sessions", list_sessions),
    Endpoint("GET", "/v1/session", get_session),
    Endpoint("GET", "/v1/actions", list_actions),
    Endpoint("POST", "/v1/actions/run", run_action),
)
