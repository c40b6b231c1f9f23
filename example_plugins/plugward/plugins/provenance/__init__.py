"""In a session that has read untrusted text, ask about the values that could have come from it.

[plugins.provenance.settings]
sources = ["read_*"]
vouch = [{ tools = ["search_contacts"], field = "email", kind = "email" }]
sinks = [{ tools = ["send_email"], params = { to = "email" }, text = ["body"] }]
"""

import hashlib
from datetime import datetime
from itertools import islice

import msgspec
from msgspec import Struct

from plugward.plugins.provenance._settings import Settings, Sink, Vouch
from plugward.plugins.provenance._values import (
    AllowList,
    Value,
    guarded_in,
    leaves_at,
    was_not_said,
)
from plugward.plugins.provenance._vouched import Vouched
from plugward.sdk import (
    ActionContext,
    AfterVerdict,
    Allow,
    Ask,
    Deny,
    Outcome,
    PluginApi,
    PolicyContext,
    ToolCall,
    Verdict,
    plugin,
)

__all__ = ["provenance"]

MAX_VALUES = 1000
"""In one call. One with more is asked about as a whole."""
MAX_VOUCHED = 100_000
"""From one result."""

_SHOWN = 10
_LONGEST_SHOWN = 120


class Mark(Struct):
    tool: str
    session_key: str
    call_id: str | None
    at: datetime


class Marks(Struct):
    """The first calls of their kinds. Their params stay out, since a slot is not redacted."""

    source: Mark | None = None
    private: Mark | None = None


class Clear(Struct):
    pass


@plugin("provenance", settings=Settings, version="1")
def provenance(api: PluginApi[Settings]) -> None:
    guard = _Guard(api)
    # The sinks come first, or a tool that is a source too would be stopped by its own mark.
    for number, sink in enumerate(api.settings.sinks, 1):
        guard.watch(f"sink {number}", sink)
    guard.mark("source", api.settings.sources)
    if api.settings.private:
        guard.mark("private", api.settings.private)
    for vouch in dict.fromkeys(api.settings.vouch):
        guard.learn(vouch)

    @api.session_action("clear", description="Trust the session and its whole family again")
    async def clear(params: Clear, ctx: ActionContext) -> None:
        """What was private stays so, since the model still knows it."""
        await guard.marks.update(ctx.session_key, lambda marks: Marks(None, marks.private))


class _Guard:
    def __init__(self, api: PluginApi[Settings]) -> None:
        self._api, self._settings = api, api.settings
        self._allowed, self._vouched = AllowList(api.settings.allow), Vouched(api)
        # Inherited, because a child and its parent pass text to each other.
        self.marks = api.session_extension(
            "marks",
            Marks,
            description="The first untrusted call, and the first private one",
            default=Marks(),
            slot_key="provenance",
            inherit=True,
        )
        for doubt in api.settings.doubts:
            api.warn(doubt)

    def mark(self, field: str, tools: str | tuple[str, ...]) -> None:
        @self._api.trusted_tool_policy(field, description=f"Note a {field} tool", tools=tools)
        def mark(call: ToolCall, ctx: PolicyContext) -> Verdict:
            if getattr(marks := ctx.get(self.marks), field) is not None:
                return None
            setattr(marks, field, Mark(call.tool, call.session_key, call.call_id, ctx.now))
            return Allow(self.marks.becomes(marks))

    def learn(self, vouch: Vouch) -> None:
        # The digest is in the id, so that a replay takes no value that was read in another way.
        digest = hashlib.sha256(msgspec.json.encode(vouch)).hexdigest()[:8]

        @self._api.after_tool_call(f"vouch {vouch.kind} {digest}", tools=vouch.tools)
        async def learn(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
            found = islice(leaves_at(outcome.data, vouch.field), MAX_VOUCHED) if outcome.ok else ()
            return await self._vouched.adding(ctx, (Value("", vouch.kind, text) for text in found))

    def watch(self, name: str, sink: Sink) -> None:
        @self._api.trusted_tool_policy(name, description="Guard it when tainted", tools=sink.tools)
        async def watch(call: ToolCall, ctx: PolicyContext) -> Verdict:
            if (source := (marks := ctx.get(self.marks)).source) is None:
                return None
            values = list(islice(guarded_in(call.params, sink), MAX_VALUES + 1))
            doubted = await self._doubted(values[:MAX_VALUES], ctx)
            if doubted:
                problem = f"{_named(doubted[0])} may come from untrusted text"
            elif len(values) > MAX_VALUES:
                problem = f"{call.tool} has too many values to trace"
            elif marks.private:
                problem = f"{call.tool} could pass on what {marks.private.tool} has read"
            elif not (sink.params or sink.text):
                problem = f"{call.tool} may have been asked for by untrusted text"
            else:
                return None
            title = f"{problem}: this session has read from {source.tool}"
            if self._settings.action == "deny":
                return Deny(title)
            effects = await self._vouched.adding(ctx, doubted[:_SHOWN])
            return Ask(
                title,
                *effects,
                description=_describe(doubted, source, marks.private),
                expires_in=self._settings.expires_in,
                # A standing grant would vouch, for good and for all tools, for what nobody saw.
                allow_remember=not doubted and len(values) <= MAX_VALUES,
            )

    async def _doubted(self, values: list[Value], ctx: PolicyContext) -> list[Value]:
        left = [value for value in dict.fromkeys(values) if not self._allowed.has(value)]
        left = await self._vouched.unknown(ctx, left)
        return left and was_not_said(left, await ctx.owner_said())


def _named(value: Value) -> str:
    shown = value.text[:_LONGEST_SHOWN] + "…" * (len(value.text) > _LONGEST_SHOWN)
    return f'the {value.kind} "{shown}" in `{value.param}`'


def _describe(doubted: list[Value], source: Mark, private: Mark | None) -> str:
    lines = [
        f"Neither the owner nor a trusted tool has given {_named(v)}." for v in doubted[:_SHOWN]
    ]
    if more := doubted[_SHOWN:]:
        lines.append(f"Nor {len(more):,} more.")
    if doubted:
        lines.append("If you approve, the session trusts those named here from now on.")
    if doubted and private:  # the title names only the value
        lines.append(f"The call could also pass on what {private.tool} has read.")
    call = f" (call {source.call_id})" if source.call_id else ""
    return "\n".join(
        [*lines, f"{source.session_key} ran {source.tool}{call} at {source.at:%Y-%m-%d %H:%M:%SZ}"]
    )
