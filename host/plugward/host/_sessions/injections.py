"""Text that plugins queue for a session's next turn."""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

from msgspec import Struct

from plugward.host._base import values
from plugward.host._base.clock import Clock, as_utc
from plugward.host._base.values import check_name, check_seconds, well_formed
from plugward.host._model import layout
from plugward.host._registry import Generation
from plugward.host._state import sessions
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.sdk import UsageError

Placement = Literal["prepend", "append"]

MAX_CHARACTERS = 32_768
MAX_QUEUED = 32
"""For each plugin in each session."""


class Injection(Struct, frozen=True, kw_only=True):
    id: str
    plugin_id: str
    text: str
    placement: Placement = "prepend"
    created_at: datetime
    expires_at: datetime | None = None
    idempotency_key: str | None = None
    metadata: dict[str, Any] | None = None


def prepare(
    clock: Clock,
    plugin_id: str,
    text: str,
    idempotency_key: str | None,
    expires_in: float | None,
    placement: Placement,
    metadata: Mapping[str, Any] | None,
) -> Injection:
    now, expires_at = clock.now(), None
    if expires_in is not None:
        expires_at = now + timedelta(seconds=check_seconds(expires_in, "expires_in"))
    return checked(
        Injection(
            id=clock.new_id(now),
            plugin_id=plugin_id,
            text=text,
            placement=placement,
            created_at=now,
            expires_at=expires_at,
            idempotency_key=idempotency_key,
            metadata=None if metadata is None else dict(metadata),
        )
    )


def checked(injection: Injection) -> Injection:
    """Validate and copy an injection."""
    text, placement, metadata = injection.text, injection.placement, injection.metadata
    if not isinstance(text, str) or not text.strip():
        raise UsageError("an injection needs text")
    if len(text) > MAX_CHARACTERS:
        message = f"an injection is over the limit of {MAX_CHARACTERS:,} characters"
        raise UsageError(message, code="over_limit")
    if placement not in get_args(Placement):
        raise UsageError(f"placement must be 'prepend' or 'append', not {placement!r}")
    if injection.idempotency_key is not None:
        check_name(injection.idempotency_key, "the idempotency key")
    if metadata is not None:
        metadata = values.ANY.decode(values.encode(metadata, values.STATE, "the metadata"))
    return Injection(
        id=check_name(injection.id, "an injection's id"),
        plugin_id=check_name(injection.plugin_id, "a plugin id"),
        text=well_formed(text.strip()),
        placement=placement,
        created_at=as_utc(injection.created_at, "created_at"),
        expires_at=injection.expires_at and as_utc(injection.expires_at, "expires_at"),
        idempotency_key=injection.idempotency_key,
        metadata=metadata,
    )


def check_room(queue: list[Injection], plugin_id: str, where: str) -> None:
    if sum(injection.plugin_id == plugin_id for injection in queue) >= MAX_QUEUED:
        message = f"{plugin_id} already has {MAX_QUEUED} injections queued for {where}"
        raise UsageError(message, code="over_limit")


async def enqueue(engine: Engine, clock: Clock, key: str, new: Injection) -> str:
    async def work(draft: Draft) -> str:
        session = await sessions.require(draft, key)
        queue = await live(draft, key, clock.now())
        own = [injection for injection in queue if injection.plugin_id == new.plugin_id]
        for injection in own:
            if new.idempotency_key and injection.idempotency_key == new.idempotency_key:
                return injection.id
        check_room(queue, new.plugin_id, repr(key))
        draft.put(layout.INJECTIONS + key, [*queue, new])
        sessions.note_activity(draft, key, session, new.created_at)
        return new.id

    return await engine.write(work, (sessions.store_key(key), layout.INJECTIONS + key))


async def live(draft: Draft, key: str, now: datetime) -> list[Injection]:
    queue = await draft.get(layout.INJECTIONS + key, list[Injection]) or []
    return [injection for injection in queue if _is_live(injection, now)]


async def drain(
    engine: Engine, clock: Clock, generation: Generation, key: str, ids: Collection[str] | None
) -> list[Injection]:
    """Those of plugins that this host does not enforce stay, for a host that does."""
    sessions.store_key(key)
    plugins = generation.plugins.values()
    enforced = {plugin.id for plugin in plugins if not plugin.shadow}

    def is_wanted(injection: Injection) -> bool:
        return injection.plugin_id in enforced and (ids is None or injection.id in ids)

    async def work(draft: Draft) -> list[Injection]:
        now = clock.now()
        taken = await remove(draft, key, lambda i: is_wanted(i) or not _is_live(i, now))
        return [injection for injection in taken if _is_live(injection, now)]

    return await engine.run_quick(work, (layout.INJECTIONS + key,))


async def remove(draft: Draft, key: str, chosen: Callable[[Injection], bool]) -> list[Injection]:
    queue = await draft.get(layout.INJECTIONS + key, list[Injection]) or []
    kept = [injection for injection in queue if not chosen(injection)]
    if kept and len(kept) < len(queue):
        draft.put(layout.INJECTIONS + key, kept)
    elif queue and not kept:
        draft.delete(layout.INJECTIONS + key)
    return [injection for injection in queue if chosen(injection)]


def _is_live(injection: Injection, now: datetime) -> bool:
    return injection.expires_at is None or now <= injection.expires_at
