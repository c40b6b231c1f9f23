"""A plugin that uses each part of the SDK that can cross a process."""

from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import anyio
from msgspec import Struct

from plugward.sdk import Allow, Ask, Deny, Replace, Rewrite, UsageError, events, plugin


class Settings(Struct):
    version: int = 1
    limit: float = 0
    folder: Path | None = None


class Tally(Struct):
    calls: int = 0
    spent: Decimal = Decimal(0)


class Transfer(Struct):
    to: str
    amount: int = 7


class BrokeError(Exception):
    pass


@plugin("whole", settings=Settings, version="1")
def whole(api):
    version = api.settings.version
    tally = api.session_extension(
        "tally",
        Tally,
        description="So far",
        default=Tally(),
        slot_key=f"tally{version}",
        project=lambda tally: {"calls": tally.calls, "by": version},
        inherit=True,
        version=version,
        migrate=lambda old, _: Tally(old["calls"] * 100),
        cleanup=lambda why: note(f"cleanup {why.reason}"),
    )
    balances = api.keyed_state("balances", int, keyed_by="principal")
    marks = api.keyed_state("marks", bool, scope="session")
    leases = api.keyed_state("leases", datetime, lapsed=lambda until, now: until < now)
    diary = api.keyed_state("diary", list[str])

    async def note(line):
        await diary.update("lines", lambda lines: [*(lines or []), line])

    def account(call):
        return [balances.at(call.principal or "nobody")]

    @api.job("receipt")
    async def receipt(transfer: Transfer, job):
        await note(f"receipt {transfer!r}, attempt {job.attempt}, at {api.now():%H:%M}")

    @api.before_tool_call("lower", tools="pay")
    def lower(call, ctx):
        return Rewrite({**call.params, "to": call.params["to"].lower()})

    @api.trusted_tool_policy("count", description="Counts", tools=["pay", "transfer"])
    def count(call, ctx):
        was = ctx.get(tally)
        return Allow(tally.becomes(Tally(was.calls + 1, was.spent + Decimal("0.10"))))

    @api.trusted_tool_policy("charge", description="Charges", tools="pay", reads=account)
    def charge(call, ctx):
        [key], amount = account(call), call.params["amount"]
        if amount > (left := ctx.get(key) or 0):
            return Deny(f"{left} left at call {ctx.get('tally').calls}, of {api.settings.limit}")
        effects = key.becomes(left - amount), receipt.later(Transfer(call.params["to"], amount))
        if amount > 5:
            return Ask("Much?", *effects, approvers=["ada"], memo={"amount": amount})
        return Allow(*effects, memo={"amount": amount})

    @api.trusted_tool_policy("once", description="Once for each thing said", tools="delete")
    async def once(call, ctx):
        name = call.params["name"]
        if name not in await ctx.owner_said() or await ctx.fetch(marks, name):
            return Deny("not asked for")
        return Allow(marks.at(name).becomes(True), leases.at(name).becomes(ctx.now + timedelta(1)))

    @api.trusted_tool_policy("tokens", description="Models", models="*", blocking=True)
    def tokens(call, ctx):
        return Deny(f"{call.kind} {call.attrs}")

    @api.after_tool_call("settle", tools="pay", reads=account)
    def settle(call, outcome, ctx):
        [key] = account(call)
        if outcome.ok:
            outcome.result.pop("pin")
            return None
        return [key.becomes(ctx.get(key) + outcome.memo["amount"]), Replace(outcome.error.upper())]

    @api.tool_filter("hide")
    def hide(call, ctx):
        return call.tool != "pay" or call.principal is not None

    @api.tool("transfer", description="Moves credit")
    async def transfer(params: Transfer, ctx):
        async def work(tx):
            await tx.set(
                balances, params.to, (await tx.get(balances, params.to) or 0) + params.amount
            )
            if (left := await tx.get(balances, ctx.call.principal) - params.amount) < 0:
                raise BrokeError
            await tx.set(balances, ctx.call.principal, left)
            return await tx.scan(balances)

        try:
            return dict(await api.transaction(work))
        except BrokeError:
            return "too little"

    @api.session_action("look", description="Shows and does much")
    async def look(params, ctx):
        if params.get("refuse"):
            raise UsageError("not so", code="invalid_input")
        for number in range(120):
            await marks.of(ctx.session_key).set(f"n{number:03}", True)
        await receipt.enqueue(Transfer("never"), key="k")
        await api.inject(ctx.session_key, f"{ctx.by} looked", placement="append")
        return {
            "tally": [ctx.get(tally), await tally.get(ctx.session_key)],
            "marks": len(await marks.of(ctx.session_key).scan("n", limit=110)),
            "all": len([key async for key, _ in marks.of(ctx.session_key).items()]),
            "cancelled": await receipt.cancel("k"),
            "said": [message.text for message in await api.transcripts.messages(ctx.session_key)],
            "sessions": [session.key for session in await api.transcripts.sessions()],
            "kind": (await api.transcripts.session(ctx.session_key)).kind,
            "folder": api.settings.folder.name,
        }

    @api.on(events.ApprovalRequested)
    async def asked(event):
        await note(f"asked {(await api.approval(event.approval_id)).asks[0].title}")

    @api.on(events.SessionReset, durable=True)
    async def reset(event):
        await note(f"{type(event).__name__} {event.session_key}")

    @api.on_erase
    async def erase(subject):
        await note(f"erase {subject.principal}")
        return 3

    @api.service("wait")
    async def wait():
        try:
            await diary.set("service", [f"started {version}"])
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await diary.set("stopped", [f"stopped {version}"])
