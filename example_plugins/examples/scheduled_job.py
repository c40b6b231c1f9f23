"""Count the tool calls that fail, and tell one session about them each morning."""

from datetime import datetime

from msgspec import Struct

from plugward.sdk import (
    AfterVerdict,
    Outcome,
    PluginApi,
    PolicyContext,
    ToolCall,
    Transaction,
    plugin,
)


class Settings(Struct):
    session: str = "ops"
    every: str = "0 9 * * * UTC"


@plugin("scheduled-job", settings=Settings, version="0.1.0")
def register(api: PluginApi[Settings]) -> None:
    failures = api.keyed_state("failures", int)

    @api.after_tool_call("count")
    async def count(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
        if outcome.status != "error":
            return None
        return failures.at(call.tool).becomes((await ctx.fetch(failures, call.tool) or 0) + 1)

    # Each tick runs on one worker, however many there are. If it raises, it is tried again.
    @api.job("digest", every=api.settings.every)
    async def digest(tick: datetime) -> None:
        if not (counts := [pair async for pair in failures.items()]):
            return
        text = "Failed calls: " + ", ".join(f"{tool} ({n})" for tool, n in counts)
        # A job runs at least once. The key keeps a second run from queueing the text again.
        await api.inject(api.settings.session, text, idempotency_key=tick.isoformat())
        for tool, told in counts:
            await forget(tool, told)

    async def forget(tool: str, told: int) -> None:
        async def work(tx: Transaction) -> None:  # more may have failed meanwhile
            left = (await tx.get(failures, tool) or 0) - told
            await (tx.set(failures, tool, left) if left > 0 else tx.unset(failures, tool))

        await api.transaction(work)
