"""The one owner of the session record: nothing else names its key, reads it or writes it."""

import uuid
from collections.abc import AsyncIterator, Container
from datetime import datetime
from typing import TypeVar

from msgspec import Raw

from plugward.host._base.clock import Clock
from plugward.host._base.paging import mapped
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._model.layout import Session, Value
from plugward.host._model.unknown_fields import carry_over
from plugward.host._state import edits, large, slots
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft, Tolerance
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import Reader
from plugward.sdk import NotFoundError
from plugward.stores import Record

T = TypeVar("T")


def store_key(key: str) -> str:
    """For telling the engine what work will read. Raises if a caller's `key` is not valid."""
    return layout.SESSIONS + check_name(key, "the session key")


def unknown(key: str) -> NotFoundError:
    return NotFoundError(f"unknown session key: {key}", code="unknown_session")


def new(clock: Clock, now: datetime, session_id: str | None = None) -> Session:
    """A session with no state, which is not stored yet."""
    session_id = session_id or str(uuid.uuid4())
    return Session(uid=clock.new_id(now), session_id=session_id, updated_at=now)


async def find(draft: Draft, key: str, owners: Container[str] | None = ()) -> Session | None:
    """Of its large values, the state of `owners` is loaded, or for `None` all of them."""
    session = await draft.get(layout.SESSIONS + key, Session)
    if session is not None and session.apart:
        await large.load(draft, session, owners)
    return session


async def require(draft: Draft, key: str, owners: Container[str] | None = ()) -> Session:
    if (session := await find(draft, check_name(key, "the session key"), owners)) is None:
        raise unknown(key)
    return session


async def read_whole(engine: Engine, key: str) -> Session | None:
    return await engine.run_quick(lambda draft: find(draft, key, None), (store_key(key),))


def save(draft: Draft, key: str, session: Session, now: datetime) -> None:
    session.updated_at = now
    if session.apart or len(data := layout.encode(session)) > large.LARGEST_INSIDE:
        data = layout.encode(large.set_apart(draft, session))
    draft.put(layout.SESSIONS + key, Raw(data))


def note_activity(draft: Draft, key: str, session: Session, at: datetime) -> None:
    """Keep the session from counting as idle, without calling that a change."""
    if at > (session.active_at or session.updated_at):
        session.active_at = at
        save(draft, key, session, session.updated_at)


def remove(draft: Draft, key: str, session: Session) -> None:
    if session.parent is not None:
        draft.delete(children_root(session.parent) + key)
    draft.delete(children_root(key))
    large.delete(draft, session)
    draft.delete(layout.SESSIONS + key)


async def scan(
    reader: Reader, prefix: str, after: str | None, limit: int | None
) -> list[tuple[str, Session]]:
    """These are only to be looked at, and hold stand-ins for their large values."""
    start = layout.SESSIONS + check_name(prefix, "prefix", blank=True)
    cursor = "" if after is None else layout.SESSIONS + check_name(after, "after", blank=True)
    page = await reader.collect(start, cursor, limit)
    return [(_key_in(k), layout.decode(k, record.value, Session)) for k, record in page.items()]


def all_keys(reader: Reader) -> AsyncIterator[list[str]]:
    """The key of every session, a page at a time."""
    return mapped(reader.pages(layout.SESSIONS), lambda page: list(map(_key_in, page)))


def pages(reader: Reader) -> AsyncIterator[list[tuple[str, Session]]]:
    """Every session that is not damaged, as `scan` gives them."""

    def decode(page: dict[str, Record]) -> list[tuple[str, Session]]:
        return [(_key_in(k), session) for k, session in layout.decode_sound(page, Session).items()]

    return mapped(reader.pages(layout.SESSIONS), decode)


def _key_in(store_key: str) -> str:
    return store_key.removeprefix(layout.SESSIONS)


def children_root(key: str) -> str:
    """The prefix of a session's children, and the key of a marker that each new child rewrites."""
    return f"{layout.CHILDREN}{layout.digest(key)}/"


def list_as_child(draft: Draft, key: str, parent: str) -> None:
    draft.put(children_root(parent) + key, True)
    draft.put(children_root(parent), True)


# Changes to a session's state. The caller saves the session afterwards.


def set_value(
    draft: Draft, session: Session, owner: str, namespace: str, value: Value | None
) -> None:
    if value is None:
        slots.discard(session.state, owner, namespace)
    else:
        session.state.setdefault(owner, {})[namespace] = value
    edits.mark_session(session, draft.author)


def open_scope(draft: Draft, session: Session, owner: str) -> None:
    """A token is never used again once it is dropped, so its keys can be deleted at leisure."""
    if owner not in session.scopes:
        session.scopes[owner] = uuid.uuid4().hex
    edits.mark_session(session, draft.author)


def scope_owners(session: Session) -> list[str]:
    return [owner for owner in session.scopes if not layout.is_shadow(owner)]


def drop_state(draft: Draft, session: Session, owner: str) -> bool:
    """Remove all that one plugin has in the session, and say whether there was anything."""
    claimed = list(session.slot_keys.get(owner, ()))
    for namespace in claimed:
        slots.withdraw(session, owner, namespace)
    if token := session.scopes.pop(owner, None):
        purge.schedule(draft, layout.scoped_root(token))
    if had_state := bool(session.state.pop(owner, None) or token):
        edits.mark_session(session, draft.author)
    return had_state or bool(claimed)


def set_parent(draft: Draft, key: str, session: Session, parent: str) -> None:
    session.parent = parent
    list_as_child(draft, key, parent)
    if session.state:
        edits.mark_session(session, "a change of parent")


def renew(session: Session) -> None:
    """Begin a new conversation in a session whose state was dropped."""
    session.session_id = str(uuid.uuid4())
    edits.unmark_session(session)


def _differ_only_in_shadows(key: str, one: bytes | None, other: bytes | None) -> bool:
    if one is None or other is None or not key.startswith(layout.SESSIONS):
        return False
    if b'"~' not in one + other:  # how a shadow's name starts, so there is no need to decode
        return False
    session = layout.decode(key, _with_shadows_of(key, other, one), Session)
    same = layout.decode(key, other, Session)
    session.updated_at = same.updated_at
    edits.unmark_session(session)
    edits.unmark_session(same)
    return session == same


def _with_shadows_of(key: str, source: bytes, target: bytes) -> bytes:
    """The session `target`, with the state that shadow plugins have in `source`."""
    theirs, session = layout.decode(key, source, Session), layout.decode(key, target, Session)
    session.state = _shadows_from(theirs.state, session.state)
    session.scopes = _shadows_from(theirs.scopes, session.scopes)
    session.apart = large.merge_places(session.apart, theirs.apart)
    edits.mark_session(session, edits.author_of(theirs))
    return carry_over(source, Session, layout.encode(session))


def _shadows_from(theirs: dict[str, T], own: dict[str, T]) -> dict[str, T]:
    kept = {owner: item for owner, item in own.items() if not layout.is_shadow(owner)}
    return kept | {owner: item for owner, item in theirs.items() if layout.is_shadow(owner)}


SHADOWS_MAY_WRITE = Tolerance(_differ_only_in_shadows, _with_shadows_of)
"""For work that no shadow plugin takes part in.

Shadows keep their state in the session record too. If their writes counted as conflicts, they could
make a slow policy lose every race, and so deny its call.
"""
