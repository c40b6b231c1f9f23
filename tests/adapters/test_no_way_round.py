"""However a framework runs a tool, the call passes the gate once, and so does its result."""

import ast
import importlib
from pathlib import Path

import pytest

from plugward.host import Host, PluginConfig
from plugward.sdk import Replace, UsageError
from tests.adapters.drivers import Tools, group, load
from tests.support import trusted

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore:The `plugins` argument is deprecated"),  # by AgentTool
]

# Read, not imported: the frameworks take seconds to import, and may be missing.
WAYS = [
    pytest.param((file.stem, way.name), marks=group(file.stem), id=f"{file.stem}-{way.name}")
    for file in sorted(Path(__file__).with_name("ways").glob("*.py"))
    for way in ast.parse(file.read_text()).body
    if isinstance(way, ast.AsyncFunctionDef) and not way.name.startswith("_")
]
DELEGATES = {"tools": "clerk", "action": "allow"}


@pytest.fixture(params=WAYS)
def way(request):
    framework, name = request.param
    load(framework)
    return getattr(importlib.import_module(f"tests.adapters.ways.{framework}"), name)


async def test_nothing_runs_under_deny_all(way):
    tools, rules = (
        Tools(),
        PluginConfig("rules", settings={"default": "deny", "rules": [DELEGATES]}),
    )
    async with Host(":memory:", plugins=[rules]) as host:
        await way(host, tools)
        outcomes = [r.outcome for r in await host.decisions.list() if r.tool != "clerk"]
    assert (tools.paid, outcomes) == ([], ["deny"])


async def test_it_is_checked_once_and_its_result_is_vetted(way):
    def mask(call, outcome, ctx):
        return Replace("[masked]") if outcome.data == "paid 3" else None

    tools, masking = Tools(), trusted("mask")(lambda api: api.after_tool_call("mask")(mask))
    async with Host(":memory:", plugins=[masking]) as host:
        given = str(await way(host, tools))
        statuses = [r.report.status for r in await host.decisions.list() if r.tool != "clerk"]
    assert (tools.paid, statuses) == ([3], ["ok"])
    assert "[masked]" in given
    assert "paid" not in given


@pytest.mark.parametrize(
    ("name", "private"),
    [
        pytest.param(name, private, marks=group(name))
        for name, private in [
            ("openai_agents", "agents.util._approvals.evaluate_function_tool_approval"),
            ("openai_agents", "agents.agent_tool_state.peek_agent_tool_run_result"),
            ("openai_agents", "agents.FunctionTool._mcp_server_ref"),
            ("openai_agents", "agents.sandbox.capabilities.tools.shell_tool._format_response"),
            ("langchain", "langgraph._internal._constants.CONFIG_KEY_CHECKPOINTER"),
            ("adk", "google.adk.tools.function_tool.FunctionTool._preprocess_args"),
            ("adk", "google.adk.workflow._errors.NodeInterruptedError"),
            ("adk", "google.adk.flows.llm_flows.tools._live_caller._pending_response"),
            ("fastmcp", "fastmcp.server.server._message_version"),
        ]
    ],
)
async def test_a_private_name_that_is_gone_is_an_error_at_set_up(name, private, monkeypatch):
    driver = load(name)
    monkeypatch.delattr(private)
    with pytest.raises(UsageError, match="cannot be guarded") as raised:
        await driver.run(Host(":memory:"), Tools(), [])
    assert raised.value.code == "unsupported_framework"
