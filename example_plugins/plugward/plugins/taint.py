"""Once a session has read something untrusted, guard the tools that could act on it.

[plugins.taint.settings]
sources = ["web_*", "read_email"]
sinks = ["send_*", "exec"]
action = "ask"
"""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from plugward.sdk import (
    ActionContext,
    Allow,
    Ask,
    Deny,
    PluginApi,
    PolicyContext,
    ToolCall,
    Transaction,
    UsageError,
    Verdict,
    plugin,
)

Patterns = str | Annotated[list[str], Meta(min_length=1)]


class Settings(Struct):
    sources: Patterns
    sinks: Patterns
    action: Literal["ask", "deny"] = "ask"
    expires_in: Annotated[float, Meta(gt=0, le=366 * 86_400, description="seconds")] = 900.0


class Source(Struct):
    """The call that tainted a session. Its params stay out, since a slot is not redacted."""

    tool: str
    session_key: str
    call_id: str | None
    at: datetime


class Clear(Struct):
    pass


class Cleared(Struct):
    cleared: Source | None


@plugin("taint", settings=Settings, version="1")
def taint(api: PluginApi[Settings]) -> None:
    settings = api.settings
    # Inherited, because a child and its parent pass text to each other.
    tainted_by = api.session_extension(
        "source",
        Source,
        description="The first untrusted call since the session was last cleared",
        slot_key="taint",
        inherit=True,
    )

    # Before `sources`, or a tool that is both would be stopped by its own taint.
    @api.trusted_tool_policy(
        "sinks", description="Guard these in a tainted session", tools=settings.sinks
    )
    def guard(call: ToolCall, ctx: PolicyContext) -> Verdict:
        if (source := ctx.get(tainted_by)) is None:
            return None
        problem = f"this session has read untrusted content from {source.tool}"
        if settings.action == "deny":
            return Deny(f"{problem}, so {call.tool} is blocked until an operator clears it")
        return Ask(problem, description=_describe(source), expires_in=settings.expires_in)

    @api.trusted_tool_policy(
        "sources", description="These taint the session", tools=settings.sources
    )
    def mark(call: ToolCall, ctx: PolicyContext) -> Verdict:
        if ctx.get(tainted_by) is not None:
            return None
        return Allow(tainted_by.becomes(Source(call.tool, call.session_key, call.call_id, ctx.now)))

    @api.session_action("clear", description="Trust the session and its whole family again")
    async def clear(params: Clear, ctx: ActionContext) -> Cleared:
        async def work(transaction: Transaction) -> Cleared:
            source = await transaction.get(tainted_by, ctx.session_key)
            if source not in (None, ctx.get(tainted_by)):
                raise UsageError("the session was tainted again just now", code="state_changed")
            if source is not None:
                await transaction.unset(tainted_by, ctx.session_key)
            return Cleared(source)

        return await api.transaction(work)


def _describe(source: Source) -> str:
    call = f" (call {source.call_id})" if source.call_id else ""
    return f"{source.session_key} ran {source.tool}{call} at {source.at:%Y-%m-%d %H:%M:%SZ}"
