"""Removing keyed state that has lapsed.

It goes by what the loaded plugins declare now, so a plugin that is switched off loses nothing.
"""

from collections.abc import Iterable, Mapping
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
            lapsed = await _lapsed(keeper, state, entries, now)
            if due := [
                k for k, entry in entries.items() if k in lapsed or _lacks_time(state, entry)
            ]:
                count += await keeper.engine.write(partial(_remove, state, due, lapsed, now), due)
    return count


async def _remove(
    state: Keyed, keys: list[str], lapsed: Mapping[str, KeyedEntry], now: datetime, draft: Draft
) -> int:
    """A key that was written after the scan is left for the next round."""
    count = 0
    for key in keys:
        if (entry := await draft.get(key, KeyedEntry)) is None:
            continue
        if entry == lapsed.get(key):
            draft.delete(key)
            count += 1
        elif _lacks_time(state, entry):
            entry.written_at = now.timestamp()
            draft.put(key, entry)
    return count


def _lacks_time(state: Keyed, entry: KeyedEntry) -> bool:
    """It was written before the state had a `ttl`. Its time starts when it is first seen here."""
    return state.ttl is not None and entry.written_at is None


async def _lapsed(
    keeper: Keeper, state: Keyed, entries: Mapping[str, KeyedEntry], now: datetime
) -> dict[str, KeyedEntry]:
    lapsed = {key: entry for key, entry in entries.items() if state.has_expired(entry, now)}
    for key, entry in entries.items():
        if key in lapsed or state.lapsed is None or entry.version > state.version:
            continue
        try:
            if await state.lapsed.run(state.decode(entry), now) is True:
                lapsed[key] = entry
        except (Fault, PlugwardError) as error:
            fault = Fault.of(error)
            keeper.diagnostics.warn(state.plugin_id, f"`lapsed` of {state.namespace!r}", fault)
            if state.remote is not None and fault.code == "plugin_timeout":
                break  # each further key would cost a deadline and a restart
    return lapsed
