"""What comes of changing a guard's arguments instead of returning a verdict."""

import pytest

from plugward.host import Host
from plugward.sdk import Deny, Rewrite, plugin
from plugward.testing import PluginHost
from tests.support import KEY, after, policy
from tests.support.probe import faults

pytestmark = pytest.mark.anyio


def editor(then=lambda call: None):
    @plugin("editor")
    def register(api):
        @api.before_tool_call("cap")
        def cap(call, ctx):
            call.params["order"]["amount"] = 1
            return then(call)

    return register


async def test_a_lost_edit_of_the_params_is_reported_once(caplog):
    async with Host(":memory:", plugins=[editor()]) as host:
        for _ in range(2):
            decision = await host.check(KEY, "pay", {"order": {"amount": 9}})
            assert decision.params == {"order": {"amount": 9}}
        assert faults(host) == [("editor", "params_edited")]
    assert caplog.text.count("its hook 'cap' changed `call.params` in place") == 1


async def test_a_policy_is_told_too():
    async with Host(":memory:", plugins=[policy(lambda call, ctx: call.params.clear())]) as host:
        assert (await host.check(KEY, "pay", {"amount": 9})).params == {"amount": 9}
        assert faults(host) == [("guard", "params_edited")]


@pytest.mark.parametrize("then", [lambda call: Rewrite(call.params), lambda call: Deny("no")])
async def test_an_edit_that_is_returned_or_moot_is_not_reported(then):
    async with Host(":memory:", plugins=[editor(then)]) as host:
        await host.check(KEY, "pay", {"order": {"amount": 9}})
        assert faults(host) == []


async def test_the_test_host_warns_and_does_not_fail():
    with pytest.warns(UserWarning, match="return `Rewrite"):
        async with PluginHost(editor()) as test:
            await test.assert_allowed("pay", {"order": {"amount": 9}})


async def test_an_edit_of_the_result_takes_effect():
    hook = after(lambda call, outcome, ctx: outcome.result.update(pin=None))
    async with Host(":memory:", plugins=[hook]) as host:
        assert await host.call_tool(KEY, "read", {}, run=lambda _: {"pin": 1234}) == {"pin": None}
