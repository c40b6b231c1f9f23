"""A plugin that uses all of the SDK, as a user would. `mypy --strict` must accept it."""

from datetime import datetime
from typing import Annotated, Any, assert_type

from msgspec import Struct

from plugward.sdk import (
    UNSET,
    ActionContext,
    Allow,
    Ask,
    CleanupContext,
    CommandContext,
    Deny,
    Effect,
    KeyedState,
    Message,
    Outcome,
    Plugin,
    PluginApi,
    PolicyContext,
    Replace,
    Rewrite,
    SessionExtension,
    ToolCall,
    ToolContext,
    Transaction,
    Verdict,
    plugin,
)
from plugward.sdk.events import HostStarted, MessageAppended
from plugward.testing import Decision, StartHost


class Settings(Struct):
    limit: int = 5


class Wallet(Struct):
    cents: int = 0


def cents(purse: Wallet) -> object:
    return purse.cents or UNSET


async def forget(why: CleanupContext) -> None: ...


@plugin("wallet", settings=Settings, version="1", requires=["budget"])
def wallet(api: PluginApi[Settings]) -> None:
    assert_type(api.settings.limit, int)
    used = api.session_extension("used", int, description="Calls", default=0, cleanup=forget)
    tags = api.session_extension("tags", list[str], description="Tags", default=[])
    purse = api.session_extension(
        "purse",
        Wallet,
        description="Money",
        slot_key="cents",
        project=cents,
        version=2,
        migrate=lambda old, version: Wallet(old),
    )
    anything = api.session_extension("anything", description="Any JSON")
    banks = api.keyed_state("banks", Wallet)
    assert_type(used, SessionExtension[int])
    assert_type(tags, SessionExtension[list[str]])
    assert_type(purse, SessionExtension[Wallet | None])
    assert_type(anything, SessionExtension[Any])
    assert_type(banks, KeyedState[Wallet])

    @api.before_tool_call("round", tools=["pay*"], priority=1)
    def round_it(call: ToolCall, ctx: PolicyContext) -> Rewrite | None:
        return Rewrite({**call.params, "cents": 0})

    @api.trusted_tool_policy("cap", description="Cap calls", tools="pay")
    def cap(call: ToolCall, ctx: PolicyContext) -> Verdict:
        count = assert_type(ctx.get(used), int)
        return Deny("spent") if count else Allow(used.becomes(count + 1), tags.becomes(UNSET))

    @api.trusted_tool_policy("bank", description="Ask the bank")
    async def bank(call: ToolCall, ctx: PolicyContext) -> Ask | None:
        assert_type(await ctx.fetch(banks, "main"), Wallet | None)
        return Ask("Pay?", banks.at("main").becomes(Wallet()), expires_in=60)

    @api.after_tool_call("refund")
    def refund(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> list[Effect | Replace]:
        return [] if outcome.ok else [used.becomes(0), Replace("refunded")]

    @api.tool("balance", description="Show the balance")
    def balance(params: Wallet, ctx: ToolContext) -> int:
        return (ctx.get(purse) or params).cents

    @api.session_action("top-up", description="Add money")
    async def top_up(params: Wallet, ctx: ActionContext) -> int:
        return assert_type(await used.update(ctx.session_key, lambda old: old - 1), int)

    async def total(tx: Transaction) -> int:
        await tx.set(used, "main", assert_type(await tx.get(used, "main"), int))
        await tx.set(banks, "main", await tx.get(banks, "main") or Wallet())
        await tx.set(purse, "main", Wallet())
        await tx.unset(banks, "old")
        return sum(wallet.cents for _, wallet in await tx.scan(banks))

    @api.command("total", description="Add it all up")
    async def show(ctx: CommandContext, bank: Annotated[str, "Which"], *, all: bool = False) -> int:
        ctx.table(["bank", "cents"], [(key, w.cents) async for key, w in banks.items(bank)])
        return assert_type(await api.transaction(total), int)

    @api.on(MessageAppended)
    async def heard(event: MessageAppended) -> None:
        assert_type(await api.transcripts.messages(event.session_key), list[Message])
        await api.inject(event.session_key, event.message.text, placement="append")

    @api.on(HostStarted)
    def started(event: HostStarted) -> None:
        assert_type(api.now(), datetime)

    @api.service("sync")
    async def sync() -> None:
        await banks.update("main", lambda old: old or Wallet())


@plugin("plain")
def plain(api: PluginApi[None]) -> None: ...


assert_type(wallet, Plugin)


async def typed_test(plugin_host: StartHost) -> None:
    host = await plugin_host(wallet, settings=Settings(1), others=["budget"])
    assert_type(await host.assert_denied("pay", reason="spent", session="a"), Decision)
