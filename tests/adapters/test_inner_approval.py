"""A tool that makes a call of its own through the host, and lets `ApprovalPending` out."""

from contextlib import suppress

import pytest

from plugward.host import Host
from plugward.sdk import Ask
from tests.adapters.drivers import load, only, tools_of
from tests.support import KEY, after, budget, policy

pytestmark = pytest.mark.anyio


@only(["pydantic_ai", "langchain", "adk"])
async def test_the_outer_call_pauses_and_is_charged_once(name):
    async def delegate() -> str:
        return await host.call_tool(KEY, "pay", {}, run=lambda params: "paid")

    async def run():
        options = {"pause": False} if name == "adk" else {}  # whose every run has new call ids
        return await load(name).run(host, tools_of(delegate), [("delegate", {})], **options)

    heard = []
    plugins = [
        policy(lambda call, ctx: Ask("a payment"), tools="pay"),
        budget(1, tools="delegate"),
        after(lambda call, outcome, ctx: heard.append((call.tool, outcome.status))),
    ]
    async with Host(":memory:", plugins=plugins) as host:
        with suppress(Exception):  # each framework has its own way with a tool's exception
            await run()
        assert heard == []

        [approval] = await host.approvals.pending()
        await host.approvals.resolve(approval.id, allow=True, by="ada")
        [(succeeded, text)] = (await run()).results
        assert (succeeded, "paid" in text) == (True, True)
        assert heard == [("pay", "ok"), ("delegate", "ok")]
