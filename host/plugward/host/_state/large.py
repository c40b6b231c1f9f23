"""Keeping a session's large values in records of their own.

Otherwise every change to the session would write them all again. The session's record keeps a
stand-in in the value's place, and lists that place in `apart`. Work loads only the values it needs.
"""

from collections.abc import Container

import msgspec
from msgspec import Raw, structs

from plugward.host._model import layout
from plugward.host._model.layout import Place, Session, Value
from plugward.host._storage.draft import Draft
from plugward.sdk import StoreError

LARGEST_INSIDE = 4096
"""Bytes. A larger value is always kept apart."""

_MOST_INSIDE = 16_384  # bytes of values in all; beyond it, the largest go as well
_SMALLEST_APART = 128  # a smaller value takes no more room than its stand-in and its place

# Not JSON, so that using a value which was not loaded is an error, and never reads as unset.
_NOT_LOADED = Raw(b"<not loaded>")
_STAND_IN = Raw(b"null")
_FIELDS = ("fields",)
# State stands in as its version, under this one. A worker of the first release, which a user's own
# store does not shut out, then refuses it as too new instead of reading it.
_APART_VERSION = 2**31 - 1


async def load(draft: Draft, session: Session, owners: Container[str] | None) -> None:
    """Fill in the state of `owners`, or for `None` everything."""
    wanted = {
        _key(session, place): place
        for place in session.apart
        if owners is None or (place[0] == "state" and place[1] in owners)
    }
    for place in session.apart:
        _set(session, place, _NOT_LOADED)
    await draft.load(wanted)
    for key, place in wanted.items():
        if (json := draft.peek(key)) is None:
            message = f"the stored record {key!r} is missing; restore a backup"
            raise StoreError(message, code="store_damaged")
        _set(session, place, Raw(json))


def set_apart(draft: Draft, session: Session) -> Session:
    """Write the large values that changed, and return the session as its record should hold it."""
    values = _values(session)
    apart = [place for place, json in values.items() if json is _NOT_LOADED]
    loaded = {place: json for place, json in values.items() if json is not _NOT_LOADED}
    inside = sum(map(len, loaded.values()))
    for place, json in sorted(loaded.items(), key=lambda item: -len(item[1])):
        fits = len(json) <= LARGEST_INSIDE and inside <= _MOST_INSIDE
        if fits or len(json) < _SMALLEST_APART:
            break
        if draft.tolerance and _is_shadows(place):
            continue  # a shadow may be writing it right now, unseen by this draft
        inside -= len(json)
        apart.append(place)
        if draft.peek(key := _key(session, place)) != bytes(json):
            draft.put(key, json)
    for place in set(session.apart).difference(apart):
        draft.delete(_key(session, place))
    session.apart = sorted(apart)
    stored = structs.replace(
        session,
        state={owner: dict(namespaces) for owner, namespaces in session.state.items()},
        slots=dict(session.slots),
    )
    for place in apart:
        _set(stored, place, _STAND_IN)
    return stored


def delete(draft: Draft, session: Session) -> None:
    for place in session.apart:
        draft.delete(_key(session, place))


def merge_places(own: list[Place], theirs: list[Place]) -> list[Place]:
    """Shadow plugins' places from `theirs`, and all others from `own`."""
    return sorted([*(p for p in own if not _is_shadows(p)), *filter(_is_shadows, theirs)])


def _is_shadows(place: Place) -> bool:
    return place[0] == "state" and layout.is_shadow(place[1])


def _key(session: Session, place: Place) -> str:
    return f"{layout.LARGE}{session.uid}/{layout.digest(*place)}"


def _values(session: Session) -> dict[Place, Raw]:
    values: dict[Place, Raw] = {("slots", key): json for key, json in session.slots.items()}
    for owner, namespaces in session.state.items():
        values |= {("state", owner, name): value.json for name, value in namespaces.items()}
    if session.fields.get("") is _NOT_LOADED:
        values[_FIELDS] = _NOT_LOADED
    elif session.fields:
        values[_FIELDS] = Raw(layout.encode(session.fields))
    return values


def _set(session: Session, place: Place, json: Raw) -> None:
    match place:
        case ("state", owner, namespace):
            namespaces = session.state[owner]
            version, held = namespaces[namespace].version, namespaces[namespace].json
            if json is _STAND_IN:
                namespaces[namespace] = Value(_APART_VERSION, Raw(b"%d" % version))
            else:
                version = int(bytes(held)) if version == _APART_VERSION else version
                namespaces[namespace] = Value(version, json)
        case ("slots", key):
            session.slots[key] = json
        case _ if json is _NOT_LOADED:
            session.fields = {"": json}  # no real field has a blank name
        case _:
            session.fields = (
                {} if json is _STAND_IN else msgspec.json.decode(json, type=dict[str, Raw])
            )
