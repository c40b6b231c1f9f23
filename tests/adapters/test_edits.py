"""An approver's edit, under every adapter."""

import pytest

from plugward.host import Host, Remember
from plugward.sdk import Ask
from plugward.sdk.events import ApprovalRequested
from tests.adapters.drivers import PACKAGES, Tools, load, only
from tests.support import policy, trusted

pytestmark = pytest.mark.anyio

ASKER = policy(lambda call, ctx: Ask("sure?"))


async def run_with(name, answer, *runs):
    @trusted("approver")
    def approver(api):
        @api.on(ApprovalRequested)
        async def respond(event):
            await host.approvals.resolve(event.approval_id, allow=True, by="olga", **answer)

    driver, tools = load(name), Tools()
    async with Host(":memory:", plugins=[ASKER, approver]) as host:
        for calls in runs:
            seen = await driver.run(host, tools, calls)
            if seen.saved:
                await host.flush()
                seen = await driver.resume(host, tools, seen.saved)
        return tools.paid, seen, [approval async for approval in host.approvals.stream()]


@only(PACKAGES)
async def test_the_tool_gets_the_edit_and_the_model_is_told(name):
    paid, seen, _ = await run_with(name, {"params": {"amount": 7}}, [("pay", {"amount": 500})])
    [(succeeded, text)] = seen.results
    assert (paid, succeeded) == ([7], True)
    assert "olga edited this call" in text
    assert "paid 7" in text


@only([name for name in PACKAGES if name != "claude_code"])  # which gives no schema
async def test_an_edit_that_does_not_fit_the_tool_does_not_run(name):
    paid, seen, _ = await run_with(name, {"params": {"amount": "lots"}}, [("pay", {"amount": 500})])
    assert (paid, seen.results[0][0]) == ([], False)


@only(PACKAGES)
async def test_a_standing_grant_spares_the_next_question(name):
    runs = [[("pay", {"amount": amount})] for amount in (3, 4)]
    paid, _, approvals = await run_with(name, {"remember": Remember(same=[])}, *runs)
    assert (paid, len(approvals)) == ([3, 4], 1)
