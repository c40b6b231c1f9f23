"""One limit at work: its policy charges a call, and its after-hook settles the charge."""

import hashlib
import math
from datetime import UTC, datetime
from decimal import Decimal

import msgspec

from plugward.plugins.budget import _costs
from plugward.plugins.budget._accounts import Account, Accounts
from plugward.plugins.budget._charges import (
    ZERO,
    Entry,
    Forever,
    Spent,
    Window,
    add,
    adjusted,
    entries_of,
    subtract,
    total,
    with_entries,
)
from plugward.plugins.budget._limits import Limit, Settings, plain
from plugward.plugins.budget._prices import Prices
from plugward.sdk import (
    AfterVerdict,
    Allow,
    Condition,
    Deny,
    KeyedValue,
    Outcome,
    PluginApi,
    PluginError,
    PolicyContext,
    ToolCall,
    ToolPatterns,
    UsageError,
    Verdict,
)


class Meter:
    def __init__(self, limit: Limit, accounts: Accounts, prices: Prices, now: datetime) -> None:
        self.limit, self._accounts, self._prices = limit, accounts, prices
        self._period = Window(limit.counts_for, now.timestamp()) if limit.counts_for else Forever()
        self._when = (
            None if limit.when is None else Condition(limit.when, f"the limit {limit.id!r}")
        )
        self._names = {
            "tool": ToolPatterns(limit.tools or ()),
            "model": ToolPatterns(limit.models or ()),
        }

    def register(self, api: PluginApi[Settings]) -> None:
        limit, reads = self.limit, None if self.limit.per == "session" else self._reads
        tools, models = limit.tools, limit.models
        if limit.repeats:  # any other call ends the row
            tools, models = tools and "*", models and "*"
        api.trusted_tool_policy(
            limit.id, description=limit.description, tools=tools, models=models, reads=reads
        )(self._charge)
        if limit.settles:
            settles = api.after_tool_call(
                limit.id, tools=tools, models=models, reads=reads, replayable=True
            )
            settles(self._settle)

    def used(self, spent: Spent, now: datetime) -> Decimal:
        return total(self._period.counted(entries_of(spent, self.limit.id), now.timestamp()))

    def left(self, used: Decimal) -> Decimal:
        return max(subtract(self.limit.cap, used), ZERO)

    def more_at(self, spent: Spent, now: datetime) -> datetime | None:
        """When the first charge stops counting."""
        releases = self._period.releases(entries_of(spent, self.limit.id), now.timestamp())
        return _moment(releases[0][0]) if releases else None

    def _reads(self, call: ToolCall) -> list[KeyedValue[Spent]]:
        account = self._account_if_any(call)
        return [account] if isinstance(account, KeyedValue) else []

    def _charge(self, call: ToolCall, ctx: PolicyContext) -> Verdict:
        limit, moment = self.limit, ctx.now
        try:
            if not self._applies(call, moment):
                return self._end_the_row(call, ctx) if limit.repeats else None
            account = self._accounts.of(limit, call)
            cost = _costs.most(limit, call, self._prices, moment)
        except (UsageError, PluginError) as refusal:
            return Deny(str(refusal))
        spent, now = ctx.get(account) or {}, moment.timestamp()
        charges, mark = entries_of(spent, limit.id), ctx.decision_id if limit.settles else None
        if limit.repeats:
            mark = _digest(call)
            charges = [charge for charge in charges if charge.mark == mark]
        if add(used := total(self._period.counted(charges, now)), cost) > limit.cap:
            return Deny(self._reason(charges, used, cost, now))
        charges = self._period.with_one_more(charges, Entry(now, cost, mark))
        # The memo names the entry that this charge was merged into, and the call's share of it.
        memo = {limit.id: [charges[-1].mark, str(cost)]} if limit.settles else None
        return Allow(account.becomes(with_entries(spent, limit.id, charges)), memo=memo)

    def _settle(self, call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
        limit, account = self.limit, self._account_if_any(call)
        if account is None or limit.id not in (outcome.memo or {}):
            return None
        mark, charged = outcome.memo[limit.id]
        real = _costs.real(limit, call, outcome, self._prices, ctx.now)
        if real is None or not (change := subtract(real, Decimal(charged))):
            return None
        spent = ctx.get(account) or {}
        charges = entries_of(spent, limit.id)
        if change > 0:  # the estimate fell short, and the rest counts from now
            charges = self._period.with_one_more(charges, Entry(ctx.now.timestamp(), change))
        elif any(charge.mark == mark for charge in charges):
            charges = adjusted(charges, mark, change)
        else:  # it has left the window, or the count was cleared; what is there now is others'
            return None
        return account.becomes(with_entries(spent, limit.id, charges))

    def _applies(self, call: ToolCall, now: datetime) -> bool:
        if self.limit.repeats and not self._names[call.kind].matches(call.tool):
            return False
        return self._when is None or self._when.holds(call, now)

    def _end_the_row(self, call: ToolCall, ctx: PolicyContext) -> Verdict:
        account = self._account_if_any(call)
        if account is None or self.limit.id not in (spent := ctx.get(account) or {}):
            return None
        return Allow(account.becomes(with_entries(spent, self.limit.id, [])))

    def _account_if_any(self, call: ToolCall) -> "Account | None":
        try:
            return self._accounts.of(self.limit, call)
        except UsageError:
            return None

    def _reason(self, charges: list[Entry], used: Decimal, cost: Decimal, now: float) -> str:
        limit = self.limit
        reason = f"budget spent: {limit.description}, with {plain(used)} used"
        if limit.repeats:
            return f"{reason}; do something else, or change the params"
        reason += f" and {plain(self.left(used))} left"
        if limit.measure in ("total", "tokens", "usd"):
            reason += f"; this call needs {plain(cost)}"
        if cost > limit.cap:
            return f"{reason}; it can never fit"
        lacking = subtract(add(used, cost), limit.cap)
        for at, amount in self._period.releases(charges, now):
            if (lacking := subtract(lacking, amount)) <= 0:
                when = f"in {math.ceil(at - now)} s, at {_moment(at):%Y-%m-%dT%H:%M:%SZ}"
                sooner = "when a running call ends, or else " * (limit.measure == "concurrent")
                return f"{reason}; enough comes back {sooner}{when}"
        return f"{reason}; no more comes by waiting"


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(math.ceil(seconds), UTC)


def _digest(call: ToolCall) -> str:
    same = msgspec.json.encode([call.tool.casefold(), call.params], order="sorted")
    return hashlib.sha256(same).hexdigest()[:24]
