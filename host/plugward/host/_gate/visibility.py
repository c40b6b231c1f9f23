"""`host.visible_tools`: which tools are worth showing to a caller's model."""

from collections.abc import Iterable, Mapping
from typing import Any

import anyio.lowlevel

from plugward.host._base.callback import Callback, Fault
from plugward.host._base.values import check_name
from plugward.host._model.attrs import freeze_attrs
from plugward.host._registry import Generation
from plugward.host._state import sessions
from plugward.host._state.context import Context, Ids, PluginView
from plugward.host._state.family import Family
from plugward.host._state.handles import tracked
from plugward.host._state.keeper import Keeper
from plugward.sdk import ToolCall, UsageError

MAX_NAMES = 10_000

_STRETCH = 64  # names between two turns of the event loop


async def visible_tools(
    keeper: Keeper,
    generation: Generation,
    session_key: str,
    names: Iterable[str],
    principal: str | None,
    attrs: Mapping[str, Any] | None,
) -> list[str]:
    check_name(session_key, "the session key")
    principal = check_name(principal, "the principal") if principal else None
    frozen, visible = freeze_attrs(attrs), _checked(names)
    plugins = [p for p in generation.plugins.values() if p.filters and not p.shadow]
    if not plugins:
        return visible
    draft, now = keeper.engine.view(), keeper.clock.now()
    family = await Family.find(keeper, draft, session_key, {plugin.owner for plugin in plugins})
    family = family or Family(keeper, draft, session_key, sessions.new(keeper.clock, now))
    for plugin in plugins:
        context = Context(PluginView(plugin, family, now), Ids.of(family))
        for id, keeps in plugin.filters.items():
            calls = (
                ToolCall(n, {}, session_key, None, principal, (), frozen.copy()) for n in visible
            )
            try:
                visible = await _kept(keeps, calls, context, draft.deadline)
            except Fault as fault:  # it hides nothing then, and the gate still judges each call
                keeper.diagnostics.warn(plugin.id, f"its tool filter {id!r}", fault)
    return visible


async def _kept(
    keeps: Callback, calls: Iterable[ToolCall], context: Context, deadline: float
) -> list[str]:
    kept, token = [], tracked.set(True)
    try:
        for number, call in enumerate(calls, 1):
            if not isinstance(answer := await keeps.run(call, context, deadline=deadline), bool):
                raise Fault.bad_verdict(answer, "True or False")
            if answer:
                kept.append(call.tool)
            if number % _STRETCH == 0:
                await anyio.lowlevel.checkpoint()
    finally:
        tracked.reset(token)
    return kept


def _checked(names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise UsageError("names must be a list of tool names, not one string")
    if len(listed := list(names)) > MAX_NAMES:
        raise UsageError(f"names is over the limit of {MAX_NAMES:,} tools", code="over_limit")
    return [check_name(name, "a tool name", blank=True) for name in listed]
