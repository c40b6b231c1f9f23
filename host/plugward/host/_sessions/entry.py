"""A session, read out for the embedder."""

from datetime import datetime
from typing import Any

from msgspec import Raw, Struct, structs

from plugward.host._base import values
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._model.layout import Session
from plugward.sdk import UsageError

MAX_FIELDS = 4 * values.STATE.size
"""In bytes, for all the fields of a session."""

_MANAGED_FIELDS = frozenset(
    ("sessionId", "updatedAt", "pluginExtensions", "pluginExtensionSlotKeys")
)


class SessionEntry(Struct, frozen=True, kw_only=True):
    """A copy of a session. The state of shadow plugins is left out."""

    key: str
    session_id: str
    updated_at: datetime
    kind: str
    parent: str | None
    extensions: dict[str, dict[str, Any]]
    """Stored state, by plugin and namespace. What a child inherits is on its root's entry."""
    slots: dict[str, Any]
    slot_keys: dict[str, dict[str, str]]
    fields: dict[str, Any]
    """The embedder's own data."""

    def to_json(self) -> dict[str, Any]:
        """The entry in OpenClaw's shape, with slots at the top level and no empty maps."""
        optional = {
            "parentSessionKey": self.parent,
            "pluginExtensions": self.extensions,
            "pluginExtensionSlotKeys": self.slot_keys,
        }
        return {
            "sessionId": self.session_id,
            "updatedAt": round(self.updated_at.timestamp() * 1000),
            **self.fields,
            **self.slots,
            **{name: value for name, value in optional.items() if value},
        }


def entry_of(key: str, session: Session) -> SessionEntry:
    return SessionEntry(
        key=key,
        session_id=session.session_id,
        updated_at=session.updated_at,
        kind=session.kind,
        parent=session.parent,
        extensions={
            owner: {name: layout.plain(value.json) for name, value in namespaces.items()}
            for owner, namespaces in session.state.items()
            if not layout.is_shadow(owner)
        },
        slots={name: layout.plain(json) for name, json in session.slots.items()},
        slot_keys=session.slot_keys,
        fields={name: layout.plain(json) for name, json in session.fields.items()},
    )


def shared_part(entry: SessionEntry, shared: list[tuple[str, str]]) -> SessionEntry:
    """With only the state of these plugins and namespaces, and its slots."""
    extensions: dict[str, dict[str, Any]] = {}
    slot_keys: dict[str, dict[str, str]] = {}
    for owner, name in shared:
        extensions.setdefault(owner, {})[name] = entry.extensions[owner][name]
        if key := entry.slot_keys.get(owner, {}).get(name):
            slot_keys.setdefault(owner, {})[name] = key
    keys = {key for names in slot_keys.values() for key in names.values()}
    slots = {key: value for key, value in entry.slots.items() if key in keys}
    return structs.replace(
        entry, extensions=extensions, slots=slots, slot_keys=slot_keys, fields={}
    )


def check_session_id(session_id: object) -> str:
    checked = check_name(session_id, "session_id")
    if len(checked.encode()) > 128:
        raise UsageError("session_id is over the limit of 128 bytes", code="over_limit")
    return checked


def check_field(name: str, value: object) -> Raw:
    return Raw(values.encode(value, values.STATE, f"the field {check_field_name(name)!r}"))


def check_field_name(name: str) -> str:
    if check_name(name, "a field's name") in _MANAGED_FIELDS:
        raise UsageError(f"the field {name!r} is managed by the host")
    return name
