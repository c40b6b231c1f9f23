import pytest

from plugward.host import Host, PluginConfig
from plugward.sdk import UsageError
from tests.support import KEY, trusted

pytestmark = pytest.mark.anyio

TOOLS = ["read", "Pay", "exec"]
FREE = "attrs.plan == 'free'"
LARGE = "params.amount > 100"


def rule(action, tools, when=None):
    return {"action": action, "tools": tools, "when": when}


@pytest.mark.parametrize(
    ("rules", "default", "hidden"),
    [
        ([rule("deny", "pay")], "allow", ["Pay"]),
        ([rule("deny", "pay", LARGE), rule("ask", "exec")], "allow", []),
        ([rule("allow", "read")], "deny", ["Pay", "exec"]),
        ([rule("ask", "pay", LARGE), rule("deny", "*")], "allow", ["read", "exec"]),
        ([rule("deny", "pay", LARGE), rule("allow", "pay")], "deny", ["read", "exec"]),
        ([rule("deny", "pay", FREE), rule("deny", "exec", "principal != 'ada'")], "allow", ["Pay"]),
        (
            [rule("allow", "pay", f"!({FREE})"), rule("allow", "read", FREE)],
            "deny",
            ["Pay", "exec"],
        ),
        (
            [rule("deny", "pay", "now.getFullYear() > 2000"), rule("deny", "exec", "attrs.x")],
            "allow",
            [],
        ),
    ],
)
async def test_rules_hide_what_no_call_of_this_caller_could_pass(rules, default, hidden):
    caller = {"principal": "ada", "attrs": {"plan": "free"}}
    config = PluginConfig("rules", settings={"rules": rules, "default": default})
    async with Host(":memory:", plugins=[config]) as host:
        assert await host.visible_tools(KEY, TOOLS, **caller) == [
            t for t in TOOLS if t not in hidden
        ]
        assert (await host.sessions.list(), await host.decisions.list()) == ([], [])
        for tool in hidden:
            for amount in (1, 1000):
                assert (await host.check(KEY, tool, {"amount": amount}, **caller)).code == "denied"


def filtering(fn, id="filter", **config):
    return trusted(id, **config)(lambda api: api.tool_filter("only")(fn))


async def test_a_filter_reads_its_state_and_denies_nothing():
    @trusted("modes")
    def modes(api):
        only = api.session_extension("only", str, description="The one tool")

        @api.tool_filter("only")
        async def keep(call, ctx):
            return ctx.get(only) in (None, call.tool)

    async with Host(":memory:", plugins=[modes]) as host:
        assert await host.visible_tools(KEY, iter(TOOLS)) == TOOLS
        await host.sessions.upsert(KEY)
        await host.sessions.patch_extension(KEY, "modes", "only", "read")
        assert await host.visible_tools(KEY, TOOLS) == ["read"]
        assert await host.check(KEY, "exec", {})


async def test_a_filter_that_fails_or_is_a_shadow_hides_nothing():
    plugins = [
        filtering(lambda call, ctx: 1 / 0, "raises"),
        filtering(lambda call, ctx: None, "forgets"),
        filtering(lambda call, ctx: False, "shadow", mode="shadow"),
        filtering(lambda call, ctx: call.tool != "exec"),
    ]
    async with Host(":memory:", plugins=plugins) as host:
        assert await host.visible_tools(KEY, TOOLS) == ["read", "Pay"]
        assert [fault.plugin_id for fault in host.diagnostics] == ["raises", "forgets"]


@pytest.mark.parametrize("names", ["read", [None], ["x"] * 10_001])
async def test_bad_names_are_refused(names):
    async with Host(":memory:") as host:
        with pytest.raises(UsageError):
            await host.visible_tools(KEY, names)
