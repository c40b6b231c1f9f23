"""Slots: the projections of plugin state that a session's entry shows at its top level."""

import inspect
import re
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from plugward.host._base import values
from plugward.host._base.callback import Fault
from plugward.host._model.layout import Session, Value
from plugward.host._state.declared import Checked, Extension
from plugward.host._state.reserved import ENTRY_FIELDS, OBJECT_FIELDS
from plugward.sdk import PluginError


def check_slot_key(key: object) -> str:
    """The messages are OpenClaw's, since plugin authors who come from there search for them."""
    if not isinstance(key, str):
        raise PluginError("sessionEntrySlotKey must be a string")
    key = key.strip()
    if not key:
        raise PluginError("sessionEntrySlotKey cannot be empty")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", key):
        raise PluginError("sessionEntrySlotKey must be an identifier-style field name")
    if key in ENTRY_FIELDS:
        raise PluginError(f"sessionEntrySlotKey is reserved by SessionEntry: {key}")
    if key in OBJECT_FIELDS:
        raise PluginError(f"sessionEntrySlotKey is reserved by Object: {key}")
    return key


def project(extension: Extension, value: Value) -> Raw | None:
    """What the slot should hold, or `None` to clear it. Raises `Fault` if the projector fails."""
    if extension.remote is not None:
        slot = value.slot if isinstance(value, Checked) else None
        if isinstance(slot, Fault):
            raise slot
        return slot
    if extension.project is None and value.version == extension.version:
        return value.json
    try:
        shown: Any = extension.decode(value)
        if extension.project is not None:
            shown = extension.project(shown)
        if shown is UNSET:
            return None
        if inspect.iscoroutine(shown):
            raise Fault.bad_verdict(shown, "a JSON value")
        return Raw(values.encode(msgspec.to_builtins(shown), values.STATE, "the projection"))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise Fault.of(error) from None


def publish(session: Session, owner: str, namespace: str, slot_key: str, shown: Raw | None) -> None:
    """Claim the slot for this namespace and fill it. A cleared slot stays claimed."""
    if session.slot_keys.get(owner, {}).get(namespace) != slot_key:
        withdraw(session, owner, namespace)
        for claim in claims(session):
            if claim[2] == slot_key:  # left by a plugin that this one has replaced
                withdraw(session, *claim[:2])
        session.slot_keys.setdefault(owner, {})[namespace] = slot_key
    if shown is None:
        session.slots.pop(slot_key, None)
    else:
        session.slots[slot_key] = shown


def withdraw(session: Session, owner: str, namespace: str) -> None:
    if session.slot_keys and (slot_key := discard(session.slot_keys, owner, namespace)):
        session.slots.pop(slot_key, None)


def claims(session: Session) -> list[tuple[str, str, str]]:
    return [
        (owner, namespace, slot_key)
        for owner, namespaces in session.slot_keys.items()
        for namespace, slot_key in namespaces.items()
    ]


def discard(table: dict[str, dict[str, Any]], owner: str, namespace: str) -> Any:
    """Remove an entry, and its owner's map if that empties it."""
    removed = table.get(owner, {}).pop(namespace, None)
    if not table.get(owner, True):
        del table[owner]
    return removed
