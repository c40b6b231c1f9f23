"""Closing the synchronous way through a `ToolNode` that was given only our async wrapper.

LangGraph would run its tools with no wrapper at all, and calls no code of ours on that way. So the
node's constructor adds a sync wrapper that refuses.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from langgraph.prebuilt import ToolNode


def refuse_sync_runs(middleware: type, refuse: Callable[..., Any]) -> None:
    construct = ToolNode.__init__

    @wraps(construct)
    def init(node: ToolNode, *args: Any, **named: Any) -> None:
        sync, other = named.get("wrap_tool_call"), named.get("awrap_tool_call")
        if _leads_to(middleware, other) and not _leads_to(middleware, sync):
            named["wrap_tool_call"] = refuse
        construct(node, *args, **named)

    ToolNode.__init__ = init  # type: ignore[method-assign,assignment]


def _leads_to(middleware: type, wrapper: object, depth: int = 4) -> bool:
    """Whether it is the middleware's method, or a function of the user's that refers to it."""
    if isinstance(wrapper, middleware):
        return True
    inside: list[object] = []
    if inspect.ismethod(wrapper):
        inside = [wrapper.__self__, *getattr(wrapper.__self__, "__dict__", {}).values()]
    elif isinstance(wrapper, partial):
        inside = [wrapper.func, *wrapper.args, *wrapper.keywords.values()]
    elif inspect.isfunction(wrapper):
        with suppress(ValueError):  # a variable that has no value yet
            names = inspect.getclosurevars(wrapper)
            inside = [*names.nonlocals.values(), *names.globals.values()]
    return depth > 0 and any(_leads_to(middleware, part, depth - 1) for part in inside)
