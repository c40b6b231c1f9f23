"""Removing keyed state that has lapsed.

It goes by what the loaded plugins declare now, so a plugin that is switched off loses nothing.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

from plugward.host._base.callback import Fault
from plugward.host._model import layout
from plugward.host._model.layout import KeyedEntry
from plugward.host._state.declared import Keyed
from plugward.host._state.keeper import Keeper
from plugward.host._state.keyed import is_scoped_key_of
from plugward.host._storage.draft import Draft
from plugward.sdk import PlugwardError


async def remove_lapsed(keeper: Keeper, declared: Iterable[Keyed], now: datetime) -> int:
    count = 0
    for state in declared:
        if state.ttl is None and state.lapsed is None:
            continue
        scoped = state.scope == "session"
        async for page in keeper.engine.reader.pages(
            layout.SCOPED if scoped else state.marker + "/"
        ):
            own = {k: r for k, r in page.items() if not scoped or is_scoped_key_of(state, k)}
            entries = layout.decode_sound(own, KeyedEntry)
            due = [
                key
                for key, entry in entries.items()
                if _has_lapsed(keeper, state, entry, now) or _lacks_time(state, entry)
            ]
            if due:
                count += await keeper.engine.write(partial(_remove, keeper, state, due, now), due)
    return count


async def _remove(
    keeper: Keeper, state: Keyed, keys: list[str], now: datetime, draft: Draft
) -> int:
    """Looks again, since a key may have been written after the scan."""
    count = 0
    for key in keys:
        if (entry := await draft.get(key, KeyedEntry)) is None:
            continue
        if _has_lapsed(keeper, state, entry, now):
            draft.delete(key)
            count += 1
        elif _lacks_time(state, entry):
            entry.written_at = now.timestamp()
            draft.put(key, entry)
    return count


def _lacks_time(state: Keyed, entry: KeyedEntry) -> bool:
    """It was written before the state had a `ttl`. Its time starts when it is first seen here."""
    return state.ttl is not None and entry.written_at is None


def _has_lapsed(keeper: Keeper, state: Keyed, entry: KeyedEntry, now: datetime) -> bool:
    if state.has_expired(entry, now):
        return True
    if state.lapsed is None or entry.version > state.version:
        return False
    try:
        return state.lapsed.run_inline((state.decode(entry), now)) is True
    except (Fault, PlugwardError) as error:
        keeper.diagnostics.warn(
            state.plugin_id, f"`lapsed` of {state.namespace!r}", Fault.of(error)
        )
        return False
