"""What is used and what is left, for a session's slot, the embedder and the command line."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Struct

from plugward.plugins.budget._accounts import Accounts, is_the_familys
from plugward.plugins.budget._charges import Spent
from plugward.plugins.budget._limits import Settings, plain
from plugward.plugins.budget._meter import Meter
from plugward.sdk import CommandContext, KeyedValue, PluginApi, ToolCall, UsageError

MAX_LISTED = 1000


class Usage(Struct, frozen=True, kw_only=True):
    """One limit, for one session, principal or other holder."""

    name: str
    holder: str
    used: int | float
    limit: int | float
    left: int | float
    more_at: datetime | None
    """When the first charge stops counting, if it ever does."""


class Budgets:
    """`host.facade("budget", Budgets)`. Limits on repeats are left out."""

    def __init__(
        self, meters: Sequence[Meter], accounts: Accounts, now: Callable[[], datetime]
    ) -> None:
        self._meters = [meter for meter in meters if not meter.limit.repeats]
        self._accounts, self._now = accounts, now

    async def status(
        self,
        session_key: str | None = None,
        *,
        principal: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> list[Usage]:
        """Each limit whose holder these name, whether or not it has counted anything."""
        call = ToolCall("", dict(params or {}), "", principal=principal, attrs=dict(attrs or {}))
        found = []
        for meter in self._meters:
            account = None
            with suppress(UsageError):
                account = self._accounts.of(meter.limit, call)
            if isinstance(account, KeyedValue):
                spent = await account.handle.get(account.key) or {}
                found.append(self._usage(meter, account.key, spent))
            elif account and session_key is not None:
                found.append(self._usage(meter, session_key, await account.get(session_key)))
        return found

    async def shared(self) -> AsyncGenerator[Usage, None]:
        """Every count that is not a session's own."""
        for state in (self._accounts.shared, self._accounts.principals):
            async for holder, spent in state.items():
                for meter in (meter for meter in self._meters if meter.limit.id in spent):
                    yield self._usage(meter, holder, spent)

    def _usage(self, meter: Meter, holder: str, spent: Spent) -> Usage:
        now = self._now()
        more_at, numbers = meter.more_at(spent, now), _numbers(meter, spent, now)
        return Usage(name=meter.limit.id, holder=holder, more_at=more_at, **numbers)


def slot(meters: Sequence[Meter], spent: Spent, now: datetime) -> dict[str, dict[str, int | float]]:
    return {m.limit.id: _numbers(m, spent, now) for m in meters if is_the_familys(m.limit)}


def add_command(api: PluginApi[Settings], budgets: Budgets) -> None:
    @api.command("status", description="Show what each limit has used, and what is left")
    async def status(
        ctx: CommandContext,
        *,
        session: Annotated[str | None, "This session's limits."] = None,
        principal: Annotated[str | None, "This principal's limits."] = None,
        attr: Annotated[list[str] | None, "The limits for an attribute, as K=V."] = None,
        param: Annotated[list[str] | None, "The limits for a param's value, as K=V."] = None,
    ) -> list[Usage]:
        if session or principal or attr or param:
            attrs, params = _pairs(attr, "--attr"), _pairs(param, "--param")
            found = await budgets.status(session, principal=principal, attrs=attrs, params=params)
            if not found:
                raise UsageError("no limit is counted for that; see each limit's `per`")
        else:
            found = await _first_shared(ctx, budgets)
            if any(map(is_the_familys, api.settings.limits)):
                ctx.warn("For a session's own limits, give --session KEY.")
        if found:
            ctx.table(["name", "for", "used", "limit", "left", "more at"], map(_row, found))
        else:
            ctx.print("No shared limit has counted anything.")
        return found


async def _first_shared(ctx: CommandContext, budgets: Budgets) -> list[Usage]:
    found: list[Usage] = []
    async with aclosing(budgets.shared()) as usages:
        async for usage in usages:
            if len(found) == MAX_LISTED:
                ctx.warn(f"Only the first {MAX_LISTED:,} are shown; give --principal or --attr.")
                break
            found.append(usage)
    return found


def _pairs(words: list[str] | None, option: str) -> dict[str, str]:
    pairs = [word.partition("=") for word in words or ()]
    if not all(name and equals for name, equals, _ in pairs):
        raise UsageError(f"write {option} as K=V, such as tenant=acme")
    return {name.removesuffix(":"): value for name, _, value in pairs}


def _row(usage: Usage) -> list[object]:
    numbers = (plain(Decimal(str(number))) for number in (usage.used, usage.limit, usage.left))
    more_at = f"{usage.more_at:%Y-%m-%d %H:%M:%SZ}" if usage.more_at else ""
    return [usage.name, usage.holder, *numbers, more_at]


def _numbers(meter: Meter, spent: Spent, now: datetime) -> dict[str, int | float]:
    used = meter.used(spent, now)
    cap, left = meter.limit.cap, meter.left(used)
    return {"used": _number(used), "limit": _number(cap), "left": _number(left)}


def _number(exact: Decimal) -> int | float:
    return whole if (whole := int(exact)) == exact else float(exact)
