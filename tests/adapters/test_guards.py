"""`mask`, `provenance` and what `rules` remembers, under every adapter."""

import pytest

from plugward.host import Host, PluginConfig
from tests.adapters.drivers import PACKAGES, load, only, tools_of

pytestmark = pytest.mark.anyio

CARD = "4242 4242 4242 4242"


async def lookup() -> dict:
    return {"id": "A1", "total": 20, "customer": {"email": "kim@example.com", "card": CARD}}


async def crash() -> str:
    raise RuntimeError(f"the bank refused {CARD}")


async def send(to: str) -> str:
    return "sent"


async def refund(amount: int) -> str:
    return "refunded"


TOOLS = tools_of(lookup, crash, send, refund)


@only(PACKAGES)
async def test_the_model_sees_no_card_and_the_other_guards_read_the_real_result(name):
    provenance = {
        "sources": "lookup",
        "vouch": [{"tools": "lookup", "field": "customer.email", "kind": "email"}],
        "sinks": [{"tools": "send", "params": {"to": "email"}}],
        "action": "deny",
    }
    rules = {
        "remember": [{"name": "total", "tools": "lookup", "value": "result.total"}],
        "rules": [{"tools": "refund", "when": "params.amount > facts.total", "action": "deny"}],
    }
    plugins = [
        "mask",
        PluginConfig("provenance", settings=provenance),
        PluginConfig("rules", settings=rules),
    ]
    driver = load(name)
    async with Host(":memory:", plugins=plugins) as host:

        async def call(tool, **params):
            [result] = (await driver.run(host, TOOLS, [(tool, params)])).results
            return result[0], str(result[1])

        succeeded, text = await call("lookup")
        assert (succeeded, "4242" in text, "kim@" in text) == (True, False, False)
        assert all(part in text for part in ("[card]", "[email]", "A1", "20"))
        assert (await call("send", to="kim@example.com"))[0]
        assert "untrusted text" in (await call("send", to="eve@evil.example"))[1]
        assert [(await call("refund", amount=amount))[0] for amount in (20, 21)] == [True, False]


@only([name for name in PACKAGES if name != "claude_code"])  # whose hooks cannot change an error
async def test_the_model_sees_no_card_in_an_error(name):
    async with Host(":memory:", plugins=["mask"]) as host:
        [(_, text)] = (await load(name).run(host, TOOLS, [("crash", {})])).results
    assert "4242" not in text
    assert ("[card]" in text) == (name not in ("mcp_proxy", "openai_agents"))  # which show no cause
