"""Plugward as a contestant: public API and default settings."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio.lowlevel

from benchmarks.speed.measure import SESSIONS, bump, for_each, new_state
from plugward.host import Host, PluginConfig
from plugward.sdk import (
    Allow,
    Deny,
    PluginApi,
    PolicyContext,
    SessionExtension,
    ToolCall,
    Verdict,
    plugin,
)

PARAMS = {"amount": 3, "currency": "EUR", "recipient": "acct_1029", "memo": "March invoice"}
_PLENTY = 10**12


@plugin("bench")
def bench(api: PluginApi[None]) -> None:
    state = api.session_extension("state", dict[str, Any], description="473 bytes")
    used = api.session_extension("used", int, description="A count", default=0)
    api.expose(state)

    @api.trusted_tool_policy("read", description="Reads the state", tools="read")
    def read(call: ToolCall, ctx: PolicyContext) -> Verdict:
        return Deny("closed") if (ctx.get(state) or {})["state"] != "waiting" else None

    @api.trusted_tool_policy("seed", description="Writes the state", tools="seed")
    def seed(call: ToolCall, ctx: PolicyContext) -> Verdict:
        return Allow(state.becomes(new_state()))

    @api.trusted_tool_policy("await", description="Awaits, then charges", tools="pay_async")
    async def charge(call: ToolCall, ctx: PolicyContext) -> Verdict:
        count = ctx.get(used)
        await anyio.lowlevel.checkpoint()
        return Allow(used.becomes(count + 1)) if count < _PLENTY else Deny("spent")


@plugin("crowd")
def crowd(api: PluginApi[None]) -> None:
    for n in range(200):
        register = api.trusted_tool_policy(f"p{n}", description="Idle", tools=f"other_{n}_*")
        register(lambda call, ctx: Deny("no"))


@dataclass
class Ours:
    host: Host
    state: SessionExtension[Any]

    async def update(self, key: str) -> None:
        await self.state.update(key, bump)

    async def check(self, tool: str, key: str) -> None:
        decision = await self.host.check(key, tool, PARAMS)
        if not decision.allowed:
            raise RuntimeError(decision)


@asynccontextmanager
async def ours(store: Path | str, sessions: int = SESSIONS, *extra: object) -> AsyncIterator[Ours]:
    budget = PluginConfig("budget", settings={"limits": [{"tools": "pay", "calls": _PLENTY}]})
    plugins = [budget, *(PluginConfig(each, trusted=True) for each in (bench, *extra))]
    async with Host(store, plugins=plugins) as host:
        contestant = Ours(host, host.facade("bench"))
        await for_each(lambda key: contestant.check("seed", key), range(sessions))
        yield contestant
