"""The keys that guards declare with `reads`, so that one trip loads them with the session.

This is only a forecast, from the params before any hook. Each guard is asked again when it runs.
"""

from contextlib import suppress

from plugward.host._gate.request import Request
from plugward.host._registry import Phase
from plugward.host._state.context import declared_keys
from plugward.host._state.handles import tracked
from plugward.host._state.keeper import Keeper


def forecast(keeper: Keeper, phase: Phase, request: Request) -> list[str]:
    if request.params.large:  # to decode them here would hold up the loop
        return []
    keys, token = [], tracked.set(True)
    try:
        for plugin, reads in phase.readers:
            call = request.call(
                request.params.shared() if plugin.bundled else request.params.copy()
            )
            with suppress(Exception):  # it will fail again, and then be the guard's fault
                wanted = declared_keys(reads.run_inline((call,)), keeper, plugin.owner)
                keys += [state.store_key(key) for state, key in wanted if state.scope == "global"]
    finally:
        tracked.reset(token)
    return list(dict.fromkeys(keys))
