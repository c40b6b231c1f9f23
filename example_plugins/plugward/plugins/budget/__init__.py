"""Cap calls, or the sum of a numeric param, for each session or each principal.

[plugins.budget.settings]
limits = [
  { tools = ["pay*"], calls = 5 },
  { tools = ["pay*"], param = "amount", total = 100, window = 86400, per = "principal" },
]
"""

from decimal import Decimal
from functools import cached_property, partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from plugward.plugins.budget._charges import (
    Charge,
    Spent,
    Window,
    add,
    entries_of,
    is_over,
    total,
    with_entries,
    with_one_more,
)
from plugward.sdk import (
    Allow,
    Deny,
    KeyedState,
    PluginApi,
    PolicyContext,
    SessionExtension,
    ToolCall,
    ToolPatterns,
    Verdict,
    plugin,
)

__all__ = ["Charge", "Limit", "Settings", "Spent", "budget"]


class Limit(Struct, frozen=True, kw_only=True, dict=True):
    tools: str | Annotated[list[str], Meta(min_length=1)] = "*"
    calls: Annotated[int, Meta(ge=0)] | None = None
    param: str | None = None
    total: Decimal | None = None
    window: Annotated[float, Meta(gt=0, le=1e10, description="seconds")] | None = None
    """Only what was spent within the last `window` counts."""
    per: Literal["session", "principal"] = "session"
    name: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    """What the spending is kept under. Set it to keep the count when `tools` change."""

    def __post_init__(self) -> None:
        if (self.calls is None) == (self.total is None) or (self.total is None) != (not self.param):
            raise ValueError("a limit has either `calls`, or both `param` and `total`")
        if self.total is not None and not (self.total.is_finite() and self.total >= 0):
            raise ValueError("`total` must be a number, 0 or more")

    @cached_property
    def id(self) -> str:
        """Made of what the limit measures, so that moving or raising it keeps its count."""
        tools = ",".join(sorted(ToolPatterns(self.tools).patterns))
        window = f"/{self.window:.15g}s" if self.window else ""
        per = " per principal" if self.per == "principal" else ""
        measure = f"sum({self.param})" if self.param else "calls"
        return self.name or f"{measure}{window} of {tools}{per}"


class Settings(Struct):
    limits: list[Limit]

    def __post_init__(self) -> None:
        ids = [limit.id for limit in self.limits]
        if twice := next((id for id in ids if ids.count(id) > 1), None):
            raise ValueError(f"two limits count {twice!r}; remove one, or give each its own `name`")


@plugin("budget", settings=Settings, version="1")
def budget(api: PluginApi[Settings]) -> None:
    by_session = api.session_extension(
        "spent", Spent, description="What each limit has counted", default={}, inherit=True
    )
    windows = {limit.id: limit.window for limit in api.settings.limits if limit.window}
    by_principal = api.keyed_state(
        "principals", Spent, lapsed=partial(is_over, windows), keyed_by="principal"
    )
    for limit in api.settings.limits:
        _enforce(api, limit, by_session, by_principal)


def _enforce(
    api: PluginApi[Settings],
    limit: Limit,
    by_session: SessionExtension[Spent],
    by_principal: KeyedState[Spent],
) -> None:
    id = limit.id
    window = Window(limit.window, api.now().timestamp()) if limit.window else None

    def per_session(call: ToolCall, ctx: PolicyContext) -> Verdict:
        spent = _charge(limit, window, ctx.get(by_session), call, ctx.now.timestamp())
        return spent if isinstance(spent, Deny) else Allow(by_session.becomes(spent))

    async def per_principal(call: ToolCall, ctx: PolicyContext) -> Verdict:
        if call.principal is None:
            return Deny("this tool has a budget for each principal, and the call names none")
        before = await ctx.fetch(by_principal, call.principal) or {}
        spent = _charge(limit, window, before, call, ctx.now.timestamp())
        if isinstance(spent, Deny):
            return spent
        return Allow(by_principal.at(call.principal).becomes(spent))

    register = api.trusted_tool_policy(id, description=_describe(limit), tools=limit.tools)
    register(per_session if limit.per == "session" else per_principal)


def _charge(
    limit: Limit, window: Window | None, spent: Spent, call: ToolCall, now: float
) -> Spent | Deny:
    """What is spent with this call added, if it fits."""
    amount = 1 if limit.param is None else call.params.get(limit.param)
    if isinstance(amount, bool) or not isinstance(amount, int | float) or amount < 0:
        return Deny(f"the budget needs {limit.param!r} to be a number, 0 or more")
    cost = Decimal(str(amount))  # in floats, 0.1 + 0.2 would overspend 0.3
    charges = entries_of(spent, limit.id)
    used = total(window.counted(charges, now) if window else charges)
    if add(used, cost) > (limit.calls or limit.total or 0):
        return Deny(f"budget spent: {_describe(limit)}, with {used} used")
    charges = (window.with_one_more if window else with_one_more)(charges, cost, now)
    return with_entries(spent, limit.id, charges)


def _describe(limit: Limit) -> str:
    calls = "1 call" if limit.calls == 1 else f"{limit.calls} calls"
    cap = f"{limit.total} in {limit.param}" if limit.param else calls
    window = f" in {limit.window:.15g} s" if limit.window else ""
    return f"at most {cap}{window} for each {limit.per}"
