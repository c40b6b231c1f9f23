"""The keys that guards declare with `reads`, so that one trip loads them with the session.

This is only a forecast, from the params before any hook. Each guard is asked again when it runs.
"""

from contextlib import suppress

from msgspec import structs

from plugward.host._base.callback import Fault
from plugward.host._gate.request import Request
from plugward.host._registry import Guard, Phase
from plugward.host._state.context import declared_keys
from plugward.host._state.handles import tracked
from plugward.host._state.keeper import Keeper
from plugward.sdk import PlugwardError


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


async def ask_processes(
    keeper: Keeper, phase: Phase, request: Request
) -> tuple[Request, list[str]]:
    """The same for isolated guards. They fetch what was not foreseen, so none is asked again."""
    foreseen: dict[tuple[str, str], object] = {}
    keys: list[str] = []
    for guard in () if request.params.large else phase.far_readers:
        assert guard.forecast is not None
        try:
            call = request.call(request.params.shared())
            named = await guard.forecast.run(call, deadline=keeper.engine.deadline())
            wanted = declared_keys(named, keeper, guard.plugin.owner)
            keys += [state.store_key(key) for state, key in wanted if state.scope == "global"]
            foreseen[guard.kind, guard.name] = named
        except Fault as fault:
            if fault.code in ("plugin_timeout", "plugin_crashed"):  # too costly to meet twice
                foreseen[guard.kind, guard.name] = fault
                break
        except PlugwardError:
            pass  # it will fail again, and then be the guard's fault
    return structs.replace(request, foreseen=foreseen), keys


def foreseen(request: Request, guard: Guard) -> object:
    named = (request.foreseen or {}).get((guard.kind, guard.name), ())
    if isinstance(named, Fault):
        raise named
    return named
