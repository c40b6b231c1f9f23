"""Every bundled guard reads `tools` in the same way."""

import pytest

from plugward.host import Host, LoadError, PluginConfig
from tests.support import KEY

pytestmark = pytest.mark.anyio

DENYING = {
    "budget": lambda tools: {"limits": [{"tools": tools, "calls": 0}]},
    "rules": lambda tools: {"rules": [{"tools": tools, "action": "deny"}]},
    "taint": lambda tools: {"sources": "first", "sinks": tools, "action": "deny"},
    "workflow": lambda tools: {"initial": "a", "gates": [{"tools": tools, "states": []}]},
}


@pytest.fixture(params=DENYING)
def denying(request):
    id = request.param
    return lambda tools: Host(":memory:", plugins=[PluginConfig(id, settings=DENYING[id](tools))])


@pytest.mark.parametrize(
    ("tools", "tool"),
    [
        ("pay*", "PAYMENT"),
        (["x", "pay "], "pay"),
        ("de\u0301ployer", "D\u00e9ployer"),
        ("a[,]b", "a,b"),
    ],
)
async def test_a_tool_matches_however_it_is_spelt(denying, tools, tool):
    async with denying(tools) as host:
        assert await host.check(KEY, "first", {})
        assert (await host.check(KEY, tool, {})).code == "denied"
        assert await host.check(KEY, "other", {})


@pytest.mark.parametrize("tools", ["pay, refund", ["pay|refund"], "pay;refund", "^pay", "pay$"])
async def test_a_list_or_a_regular_expression_in_one_pattern_stops_the_host(denying, tools):
    with pytest.raises(LoadError, match="give a list of globs") as raised:
        await denying(tools).__aenter__()
    assert (raised.value.diagnostics[0].code, raised.value.fault) == ("invalid_pattern", "embedder")
