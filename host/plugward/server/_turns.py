"""The endpoints for a conversation: its transcript, and what plugins have queued for it."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from plugward.host import Injection
from plugward.sdk import Message, UsageError
from plugward.server._endpoint import Endpoint, Visit
from plugward.server._paging import Limit, paged


class MessageRequest(Struct, forbid_unknown_fields=True):
    session_key: str
    role: str
    content: str | list[dict[str, Any]]
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    sender: str | None = None
    owner: Annotated[bool, Meta(description="The agent's owner sent it. Not for an agent.")] = False
    provenance: dict[str, Any] | None = None
    idempotency_key: Annotated[
        str | None, Meta(description="With a key that was seen before, nothing is added.")
    ] = None


class MessagesQuery(Struct):
    session_key: str
    limit: Limit = 100
    cursor: Annotated[
        str,
        Meta(pattern="^[0-9]{0,18}$", description="A page's `next`, or a message's `seq`."),
    ] = ""


class MessagePage(Struct):
    items: list[Message]
    next: str | None


class DrainRequest(Struct, forbid_unknown_fields=True):
    session_key: str


class InjectionList(Struct):
    items: list[Injection]


async def append_message(visit: Visit, body: MessageRequest) -> Message:
    """Add a turn to a session's transcript.

    Guards trust what the owner has said, so only an embedder or an operator may set `owner`.
    """
    if body.owner and visit.identity.role == "agent":
        message = "an agent cannot say who its owner is; use the embedder's token"
        raise UsageError(message, code="forbidden")
    fields = structs.asdict(body)
    return await visit.host.sessions.append_message(fields.pop("session_key"), **fields)


async def list_messages(visit: Visit, query: MessagesQuery) -> MessagePage:
    """List a session's messages since its last reset, oldest first."""
    found = await visit.host.sessions.messages(
        query.session_key, after=int(query.cursor.strip() or 0), limit=query.limit + 1
    )
    return MessagePage(*paged(found, query.limit, lambda message: message.seq))


async def drain_injections(visit: Visit, body: DrainRequest) -> InjectionList:
    """Take the text that plugins have queued for a session's next turn.

    Each injection goes to exactly one caller.
    """
    return InjectionList(await visit.host.sessions.drain_injections(body.session_key))


ENDPOINTS = (
    Endpoint("POST", "/v1/messages", append_message, role="agent"),
    Endpoint("GET", "/v1/messages", list_messages),
    Endpoint("POST", "/v1/injections/drain", drain_injections, role="agent"),
)
