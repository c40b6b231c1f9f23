"""Reserve a payment's amount from its caller's limit, and give it back if the payment fails."""

from msgspec import Struct

from plugward.sdk import (
    AfterVerdict,
    Allow,
    Deny,
    KeyedValue,
    Outcome,
    PluginApi,
    PolicyContext,
    ToolCall,
    Verdict,
    plugin,
)


class Settings(Struct):
    cents: int = 10_000


@plugin("reservation", settings=Settings, version="0.1.0")
def register(api: PluginApi[Settings]) -> None:
    spent = api.keyed_state("spent", int, keyed_by="principal")

    def account(call: ToolCall) -> list[KeyedValue[int]]:
        return [spent.at(call.principal)] if call.principal else []

    @api.trusted_tool_policy("reserve", description="Cap payments", tools="pay", reads=account)
    def reserve(call: ToolCall, ctx: PolicyContext) -> Verdict:
        cents = call.params.get("cents")
        if not call.principal or type(cents) is not int or cents < 1:
            return Deny("a payment needs a caller, and `cents` as a whole number from 1")
        [key] = account(call)
        if (total := (ctx.get(key) or 0) + cents) > api.settings.cents:
            return Deny("that is over the limit")
        # The charge and the memo commit with the decision, so racing calls cannot overspend.
        return Allow(key.becomes(total), memo=cents)

    @api.after_tool_call("release", tools="pay", reads=account, replayable=True)
    def release(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
        # A payment that was cancelled may have gone through, so it stays charged.
        if outcome.memo is None or outcome.status not in ("error", "not_run"):
            return None
        return [key.becomes(max((ctx.get(key) or 0) - outcome.memo, 0)) for key in account(call)]
