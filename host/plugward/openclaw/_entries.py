"""Between OpenClaw's session entries and Plugward's copies of sessions.

Where the way there and back would change a field, the copy's notes keep the original. An export
gives that back for as long as Plugward has not changed the field.
"""

from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from plugward.host import Injection, SessionCopy
from plugward.openclaw import _json, _keys
from plugward.openclaw._json import OURS, Object, as_list, as_object, as_text
from plugward.openclaw._revisions import add_ours, revised
from plugward.sdk import UsageError

_STATE, _SLOT_KEYS = "pluginExtensions", "pluginExtensionSlotKeys"
_INJECTIONS = "pluginNextTurnInjections"


def incoming(key: str, entry: Object, kind: str) -> tuple[SessionCopy, list[str]]:
    """The copy, and what is wrong with each part that it lacks. Raises if there is no session."""
    ours = as_object(entry.get(OURS))
    original = _as_before_export(entry, ours)
    problems = []
    if (fields := _json.mended(original)) is not original:
        problems.append("the entry holds a lone surrogate, which reads as U+FFFD here")
    fields = dict(fields)
    if (session_id := as_text(fields.pop("sessionId", None))) is None:
        raise UsageError("the entry has no sessionId")
    updated = fields.pop("updatedAt", None)
    claims = _table(fields.pop(_SLOT_KEYS, None), _SLOT_KEYS, problems)
    copy, refused = SessionCopy(
        key=key,
        session_id=session_id,
        updated_at=_json.from_milliseconds(updated) or _json.time_of(updated) or _json.EPOCH,
        kind=as_text(ours.get("kind")) or kind,
        parent=_json.mended(_keys.parent_of(entry)),
        extensions=_table(fields.pop(_STATE, None), _STATE, problems),
        versions=_table(ours.get("versions"), OURS, problems),
        slot_keys=claims,
        injections=_injections(fields.pop(_INJECTIONS, None), problems),
        fields=fields,
    ).checked()

    plain = _plain(copy)
    notes = {
        name: [_field_digest(plain, name), *([original[name]] if name in original else [])]
        for name in {**original, **plain}
        if _field_digest(plain, name) != _field_digest(original, name)
    }
    return replace(copy, notes=_json.dumps(notes) if notes else ""), problems + refused


def outgoing(copy: SessionCopy) -> Object:
    entry = _plain(copy)
    notes: dict[str, list[Any]] = _json.loads(copy.notes) if copy.notes else {}
    for name, (digest, *original) in notes.items():
        if digest != _field_digest(entry, name):
            if name == _INJECTIONS and original:
                _restore_injections(entry.get(name, {}), as_object(original[0]))
        elif original:
            entry[name] = original[0]
        else:
            del entry[name]
    if copy.versions:
        add_ours(entry, versions=copy.versions)
    if copy.parent is not None and copy.parent != _keys.parent_of(entry):
        entry.setdefault("parentSessionKey", copy.parent)
        add_ours(entry, parent=copy.parent)
    return entry


def rekeyed(key: str, entry: Object, written: dict[str, str]) -> Object:
    """For an export that writes some keys otherwise. A child must follow its parent."""
    moved = {
        name: written[parent]
        for name in ("spawnedBy", "parentSessionKey")
        if (parent := as_text(entry.get(name))) in written
        and written[parent] != _keys.unqualified(parent)
    }
    entry = revised(entry, **moved)
    if written[key] != _keys.unqualified(key):
        add_ours(entry, key=key)
    return entry


def _as_before_export(entry: Object, ours: Object) -> Object:
    original = {name: value for name, value in entry.items() if name != OURS}
    if "parent" in ours and original.get("parentSessionKey") == ours["parent"]:
        original.pop("parentSessionKey", None)
    if "sessionFile" in ours:
        original["sessionFile"] = ours["sessionFile"]
        if ours["sessionFile"] is None:
            del original["sessionFile"]
    return original


def _plain(copy: SessionCopy) -> Object:
    queues: dict[str, list[Object]] = {}
    for injection in copy.injections:
        queues.setdefault(injection.plugin_id, []).append(_record(injection))
    maps: Object = {_STATE: copy.extensions, _SLOT_KEYS: copy.slot_keys, _INJECTIONS: queues}
    return {
        "sessionId": copy.session_id,
        "updatedAt": _json.milliseconds(copy.updated_at),
        **copy.fields,
        **{name: value for name, value in maps.items() if value},
    }


def _field_digest(entry: Object, name: str) -> str | None:
    return _json.digest(entry[name]) if name in entry else None


def _table(value: object, name: str, problems: list[str]) -> dict[str, Object]:
    table = {id: inner for id, inner in as_object(value).items() if isinstance(inner, dict)}
    if value is not None and table != value:
        problems.append(f"{name} is not an object of objects throughout")
    return table


def _injections(value: object, problems: list[str]) -> list[Injection]:
    queue, malformed = [], not isinstance(value, dict | None)
    for plugin_id, records in as_object(value).items():
        read = [_injection(plugin_id, as_object(record)) for record in as_list(records)]
        malformed = malformed or not isinstance(records, list) or None in read
        queue += [injection for injection in read if injection is not None]
    if malformed:
        problems.append(f"{_INJECTIONS} holds a malformed record")
    return sorted(queue, key=lambda injection: injection.created_at)


def _injection(plugin_id: str, record: Object) -> Injection | None:
    id, text = as_text(record.get("id")), as_text(record.get("text"))
    created, ttl = _json.from_milliseconds(record.get("createdAt")), record.get("ttlMs")
    if id is None or text is None or created is None:
        return None
    try:
        expires = None if ttl is None else created + timedelta(milliseconds=ttl)
    except (TypeError, OverflowError):
        return None
    metadata = record.get("metadata")
    return Injection(
        id=id,
        plugin_id=plugin_id,
        text=text,
        placement="append" if record.get("placement") == "append_context" else "prepend",
        created_at=created,
        expires_at=expires,
        idempotency_key=as_text(record.get("idempotencyKey")),
        metadata=metadata if isinstance(metadata, dict) else None,
    )


def _record(injection: Injection) -> Object:
    created, expires = _json.milliseconds(injection.created_at), injection.expires_at
    record = {
        "id": injection.id,
        "pluginId": injection.plugin_id,
        "text": injection.text,
        "idempotencyKey": injection.idempotency_key,
        "placement": f"{injection.placement}_context",
        "ttlMs": None if expires is None else _json.milliseconds(expires) - created,
        "createdAt": created,
        "metadata": injection.metadata,
    }
    return {name: value for name, value in record.items() if value is not None}


def _restore_injections(queues: dict[str, list[Object]], originals: Object) -> None:
    """The queue has changed, but an injection never does, so those still in it go back whole."""
    for plugin_id, queue in queues.items():
        before = [as_object(record) for record in as_list(originals.get(plugin_id))]
        for index, record in enumerate(queue):
            queue[index] = next((old for old in before if old.get("id") == record["id"]), record)
