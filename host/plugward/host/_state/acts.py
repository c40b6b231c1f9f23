"""Putting an operator's changes to a session into the log, for a replay to make them too."""

from contextvars import ContextVar
from typing import NamedTuple

from plugward.host._model import layout
from plugward.host._model.layout import Value
from plugward.host._model.records import Act, Change
from plugward.host._model.redaction import labelled
from plugward.host._state import edits
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.family import Family
from plugward.host._state.keyed import Keys


class Acting(NamedTuple):
    plugin_version: str
    action: str | None


acting: ContextVar[Acting | None] = ContextVar("plugward_acting", default=None)
"""Set while a session action runs. Read it before handing work to the writer, a task of its own."""


def put(act: Acting | None, family: Family, extension: Extension, value: Value | None) -> None:
    if act is None:
        return family.put(extension, value, family.keeper.clock.now())
    draft, before = family.draft, family.stored(extension) if act.action else None
    author, draft.author = draft.author, None
    family.put(extension, value, family.keeper.clock.now())
    draft.author = author
    return _log(act, family, extension, None, before, value)


async def put_key(act: Acting | None, keys: Keys, key: str, value: Value | None) -> None:
    """A key that sessions share stays out of the log, where no erasure could tell whose it is."""
    if act is None or keys.family is None:
        return await keys.put(key, value)
    draft, before = keys.family.draft, await keys.get(key)
    author, draft.author = draft.author, None
    await keys.put(key, value)
    draft.author = author
    return _log(act, keys.family, keys.state, key, before, value)


def _log(
    act: Acting,
    family: Family,
    state: Extension | Keyed,
    key: str | None,
    before: Value | None,
    value: Value | None,
) -> None:
    keeper, session, root = family.keeper, family.session, family.root
    change = Change(
        state.namespace, value and value.json, key, not value, replaces=edits.checksum(before)
    )
    scrubber = keeper.diagnostics.redactor.scrubber([labelled(change)] if value else [])
    entry = Act(
        at=keeper.clock.now(),
        session_key=family.key,
        session_id=session.session_id,
        session_uid=session.uid,
        plugin_id=state.plugin_id,
        plugin_version=act.plugin_version,
        action=act.action,
        change=scrubber.change(change),
    )
    if root is not None and root is not session:
        entry.root_uid, entry.root_session_id = root.uid, root.session_id
    if root is session or isinstance(state, Keyed) or state.inherit:
        entry.wrote, entry.at = family.require_root().uid, family.require_root().updated_at
    family.draft.log.append((keeper.clock.new_id(entry.at), layout.encode(entry)))
