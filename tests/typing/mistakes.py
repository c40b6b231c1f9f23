"""Each ignored line must be a type error: under `--strict`, an unused `ignore` is one itself."""

from msgspec import Struct

from plugward.sdk import (
    Allow,
    Ask,
    Deny,
    Outcome,
    PluginApi,
    PolicyContext,
    Rewrite,
    ToolCall,
    Transaction,
    Verdict,
    plugin,
)
from plugward.sdk.events import SessionCreated, SessionReset
from plugward.testing import PluginHost


class Settings(Struct):
    limit: int = 5


@plugin("a", settings=Settings)  # type: ignore[arg-type]
def other_settings(api: PluginApi[int]) -> None: ...


@plugin("b")  # type: ignore[arg-type]
def undeclared_settings(api: PluginApi[Settings]) -> None: ...


@plugin("c")  # type: ignore[arg-type]
async def async_register(api: PluginApi[None]) -> None: ...


async def wrong_state(api: PluginApi[Settings], ctx: PolicyContext, tx: Transaction) -> None:
    used = api.session_extension("used", int, description="Calls", default=0)
    unset = api.session_extension("unset", int, description="No default")
    counts = api.keyed_state("counts", int)

    print(api.settings.limt)  # type: ignore[attr-defined]
    used.becomes("1")  # type: ignore[arg-type]
    used.becomes(None)  # type: ignore[arg-type]
    counts.at("a").becomes("1")  # type: ignore[arg-type]
    ctx.get(used).upper()  # type: ignore[attr-defined]
    print(ctx.get(unset) + 1)  # type: ignore[operator]
    ctx.get(counts)  # type: ignore[call-overload]
    await ctx.fetch(used, "a")  # type: ignore[arg-type]
    await used.set("a", "1")  # type: ignore[arg-type]
    await used.update("a", str)  # type: ignore[arg-type]
    await counts.set("a", "1")  # type: ignore[arg-type]
    await counts.update("a", lambda old: old + 1)  # type: ignore[operator]
    await tx.set(counts, "a", "1")  # type: ignore[misc]
    await tx.set(used, "a", "1")  # type: ignore[misc]
    await tx.scan(used)  # type: ignore[arg-type]
    await api.inject("a", "text", placement="middle")  # type: ignore[arg-type]

    # A default of another type widens the handle, so the mistake shows where the value is used.
    widened = api.session_extension("widened", int, description="Calls", default="0")
    print(ctx.get(widened) + 1)  # type: ignore[operator]


def wrong_verdicts(api: PluginApi[None]) -> None:
    policy = api.trusted_tool_policy("policy", description="A policy")

    @policy  # type: ignore[type-var]
    def a_bool(call: ToolCall, ctx: PolicyContext) -> bool:
        return False

    @policy  # type: ignore[type-var]
    async def a_rewrite(call: ToolCall, ctx: PolicyContext) -> Rewrite:
        return Rewrite({})

    @policy  # type: ignore[type-var]
    def no_context(call: ToolCall) -> Verdict:
        return None

    @policy
    def the_class(call: ToolCall, ctx: PolicyContext) -> Verdict:
        return Deny  # type: ignore[return-value]

    @api.before_tool_call("hook")  # type: ignore[type-var]
    def a_hook_that_asks(call: ToolCall, ctx: PolicyContext) -> Ask:
        return Ask("Sure?")

    @api.after_tool_call("after")  # type: ignore[type-var]
    def too_late_to_deny(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> Deny:
        return Deny("no")

    @api.on(SessionCreated)  # type: ignore[arg-type]
    def another_event(event: SessionReset) -> None: ...

    @api.service("service")  # type: ignore[type-var]
    def a_sync_service() -> None: ...

    Allow(1)  # type: ignore[arg-type]
    Deny()  # type: ignore[call-arg]
    PluginHost("budget", setings={})  # type: ignore[call-arg]
