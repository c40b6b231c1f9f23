"""The endpoints for sessions and their actions."""

import time
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from plugward.host import Host, Operation, SessionEntry
from plugward.sdk import NotFoundError
from plugward.server._auth import Identity, name_on_record
from plugward.server._endpoint import Endpoint, Visit
from plugward.server._paging import Cursor, Limit, paged

StatedName = Annotated[
    str | None, Meta(description="Who acts, if the credential is shared and names nobody.")
]

_SEARCH_STEP = 500
_SEARCH_TIME = 2.0


class SessionsQuery(Struct):
    prefix: str = ""
    search: Annotated[str, Meta(description="Any part of the key, in any case.")] = ""
    slot: Annotated[str, Meta(description="The key of a slot that it has or inherits.")] = ""
    parent: str = ""
    limit: Limit = 100
    cursor: Cursor = ""


class Session(SessionEntry, frozen=True, kw_only=True):
    """For a child, `inherited` is its root with only what the two share."""

    inherited: SessionEntry | None


class SessionPage(Struct):
    """A search that takes long gives a short page, and goes on from `next`."""

    items: list[Session]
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
    seen: Annotated[
        dict[str, Any] | None,
        Meta(description="The plugin's state as shown, by namespace. If it has changed: 409."),
    ] = None


class ActionResponse(Struct):
    result: Any


async def get_identity(visit: Visit) -> Identity:
    """Say who the caller is."""
    return visit.identity


async def list_sessions(visit: Visit, query: SessionsQuery) -> SessionPage:
    """List sessions with their slots, in key order."""
    sessions, after, found = visit.host.sessions, query.cursor or None, list[Session]()
    step = _SEARCH_STEP if query.search or query.slot else query.limit + 1
    give_up = time.monotonic() + _SEARCH_TIME
    while len(found) <= query.limit:
        if query.parent:
            page = await sessions.children(query.parent, after=after, limit=step)
        else:
            page = await sessions.list(query.prefix, after=after, limit=step)
        for entry in page:
            is_named = entry.key.startswith(query.prefix)
            if is_named and query.search.casefold() in entry.key.casefold():
                session = await _with_inherited(visit.host, entry)
                shared = session.inherited.slots if session.inherited else {}
                if not query.slot or query.slot in session.slots | shared:
                    found.append(session)
        if len(page) < step:
            break
        after = page[-1].key
        if time.monotonic() > give_up and len(found) <= query.limit:
            items, cursor = paged(found, query.limit, lambda entry: entry.key)
            return SessionPage(items, cursor or after)
    return SessionPage(*paged(found, query.limit, lambda entry: entry.key))


async def get_session(visit: Visit, query: SessionQuery) -> Session:
    """Get a session, with its slots and its plugins' state."""
    if (entry := await visit.host.sessions.get(query.key)) is None:
        raise NotFoundError(f"unknown session key: {query.key}", code="unknown_session")
    return await _with_inherited(visit.host, entry)


async def _with_inherited(host: Host, entry: SessionEntry) -> Session:
    inherited = None if entry.parent is None else await host.sessions.inherited(entry.key)
    return Session(**structs.asdict(entry), inherited=inherited)


async def list_actions(visit: Visit) -> ActionList:
    """List the actions that plugins offer on a session."""
    return ActionList(visit.host.actions.list())


async def run_action(visit: Visit, body: ActionRequest) -> ActionResponse:
    """Run a plugin's action on a session."""
    by = name_on_record(visit.identity, body.by)
    target = body.session_key, body.plugin_id, body.name
    return ActionResponse(await visit.host.actions.run(*target, body.params, by=by, seen=body.seen))


ENDPOINTS = (
    Endpoint("GET", "/v1/identity", get_identity),
    Endpoint("GET", "/v1/sessions", list_sessions),
    Endpoint("GET", "/v1/session", get_session),
    Endpoint("GET", "/v1/actions", list_actions),
    Endpoint("POST", "/v1/actions/run", run_action),
)
