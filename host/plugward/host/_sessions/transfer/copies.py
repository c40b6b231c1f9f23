"""A whole session as a value, for moving it between Plugward and another system."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Raw, Struct

from plugward.host._base import values
from plugward.host._base.clock import as_utc
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._model.layout import Session
from plugward.host._sessions import injections
from plugward.host._sessions.entry import MAX_FIELDS, check_field, check_session_id, entry_of
from plugward.host._sessions.injections import Injection
from plugward.host._state import slots
from plugward.sdk import PluginError, UsageError

Part = tuple[str, ...]
"""Names something that changes on its own, such as `("state", plugin_id, namespace)`."""


class State(NamedTuple):
    """A namespace with its slot. They change together, so they are one part."""

    value: list[Any]
    """The version and the value, or empty if it is unset."""
    slot_key: str | None
    slot: list[Any]
    """What the slot shows, or empty if it is clear."""


class SessionCopy(Struct, frozen=True, kw_only=True):
    """What `sessions.dump` gives and `sessions.restore` takes. No plugin need be loaded."""

    key: str
    session_id: str
    updated_at: datetime
    kind: str = "interactive"
    parent: str | None = None
    fields: dict[str, Any] = {}
    """The embedder's fields, and the slots that `slot_keys` names."""
    extensions: dict[str, dict[str, Any]] = {}
    versions: dict[str, dict[str, int]] = {}
    """The version of each piece of state that is not at version 1."""
    slot_keys: dict[str, dict[str, str]] = {}
    injections: list[Injection] = []
    notes: str = ""
    """The importer's own text. It is kept apart from the session, until a reset or a delete."""

    def checked(self) -> tuple[Self, list[str]]:
        """A private copy without what the host cannot hold, and the reason for each omission.

        Raises if the session's own key, id, kind or time is at fault.
        """
        problems: list[str] = []
        extensions = _checked_state(self, problems)
        copy = msgspec.structs.replace(
            self,
            key=check_name(self.key, "the session key"),
            session_id=check_session_id(self.session_id),
            updated_at=as_utc(self.updated_at, "updated_at"),
            kind=check_name(self.kind, "the kind"),
            parent=None if self.parent is None else check_name(self.parent, "the parent's key"),
            fields=_checked_fields(self.fields, problems),
            extensions=extensions,
            versions=_checked_versions(self, extensions),
            slot_keys=_checked_claims(self.slot_keys, problems),
            injections=_checked_queue(self.injections, problems),
        )
        return copy, problems


def copy_of(key: str, session: Session, queue: list[Injection], notes: str = "") -> SessionCopy:
    entry = entry_of(key, session)
    versions = {
        owner: later
        for owner in entry.extensions
        if (later := {n: v.version for n, v in session.state[owner].items() if v.version != 1})
    }
    return SessionCopy(
        key=key,
        session_id=entry.session_id,
        updated_at=entry.updated_at,
        kind=entry.kind,
        parent=entry.parent,
        fields={**entry.fields, **entry.slots},
        extensions=entry.extensions,
        versions=versions,
        slot_keys=entry.slot_keys,
        injections=queue,
        notes=notes,
    )


def parts(copy: SessionCopy) -> dict[Part, Any]:
    found: dict[Part, Any] = {("session_id",): copy.session_id, ("kind",): copy.kind}
    if copy.parent is not None:
        found["parent",] = copy.parent
    fields = dict(copy.fields)
    for owner in {**copy.extensions, **copy.slot_keys}:
        values, claims = copy.extensions.get(owner, {}), copy.slot_keys.get(owner, {})
        for name in {**values, **claims}:
            version, slot_key = copy.versions.get(owner, {}).get(name, 1), claims.get(name)
            found["state", owner, name] = State(
                [version, values[name]] if name in values else [],
                slot_key,
                [fields.pop(slot_key)] if slot_key in fields else [],
            )
    found.update((("field", name), value) for name, value in fields.items())
    found.update((injection_part(injection), injection) for injection in copy.injections)
    return found


def injection_part(injection: Injection) -> Part:
    return "injection", injection.plugin_id, injection.id


def digests(found: dict[Part, Any]) -> dict[Part, str]:
    return {
        part: hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]
        for part, value in found.items()
    }


def raw(value: object) -> Raw:
    return Raw(layout.encode(value))


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (UsageError, PluginError) as error:
        problems.append(str(error))


def _check_owner(owner: str, namespace: str) -> str:
    name = f"{check_name(owner, 'a plugin id')}/{check_name(namespace, 'a namespace')}"
    if layout.is_shadow(owner):
        raise UsageError(f"{owner!r} is not a plugin id")
    return name


def _checked_state(copy: SessionCopy, problems: list[str]) -> dict[str, dict[str, Any]]:
    kept: dict[str, dict[str, Any]] = {}
    for owner, namespaces in copy.extensions.items():
        for namespace, value in namespaces.items():
            with _noting(problems):
                what = f"the state {_check_owner(owner, namespace)}"
                version = copy.versions.get(owner, {}).get(namespace, 1)
                if type(version) is not int or version < 1:
                    raise UsageError(f"the version of {what} must be a whole number from 1")
                data = values.encode(value, values.STATE, what)
                kept.setdefault(owner, {})[namespace] = values.ANY.decode(data)
    return kept


def _checked_versions(
    copy: SessionCopy, extensions: dict[str, dict[str, Any]]
) -> dict[str, dict[str, int]]:
    return {
        owner: later
        for owner, versions in copy.versions.items()
        if (later := {n: v for n, v in versions.items() if n in extensions.get(owner, ())})
    }


def _checked_claims(
    slot_keys: dict[str, dict[str, str]], problems: list[str]
) -> dict[str, dict[str, str]]:
    kept: dict[str, dict[str, str]] = {}
    taken: set[str] = set()
    for owner, claims in slot_keys.items():
        for namespace, claimed in claims.items():
            with _noting(problems):
                name = _check_owner(owner, namespace)
                if (slot_key := slots.check_slot_key(claimed)) in taken:
                    raise UsageError(f"the slot {slot_key!r} of {name} has another owner")
                taken.add(slot_key)
                kept.setdefault(owner, {})[namespace] = slot_key
    return kept


def _checked_fields(fields: dict[str, Any], problems: list[str]) -> dict[str, Any]:
    kept, size = {}, 2
    for name, value in fields.items():
        with _noting(problems):
            json = check_field(name, value)
            if (grown := size + len(layout.encode({name: json}))) > MAX_FIELDS:
                raise UsageError(f"the field {name!r} is past the limit of {MAX_FIELDS:,} bytes")
            kept[name], size = layout.plain(json), grown
    return kept


def _checked_queue(queue: list[Injection], problems: list[str]) -> list[Injection]:
    kept: dict[Part, Injection] = {}
    for injection in queue:
        with _noting(problems):
            if injection_part(injection) in kept:
                raise UsageError(f"the injection {injection.id!r} is queued twice")
            injections.check_room(list(kept.values()), injection.plugin_id, "the session")
            kept[injection_part(injection)] = injections.checked(injection)
    return list(kept.values())
