"""One driver for each adapter: the real framework, a scripted model, and the same three tools.

A driver has `PAUSES`, and `run(host, tools, calls, session=KEY, **options)`, in which the model
makes `calls` in one turn and then stops. One that pauses has `resume(host, tools, saved)`, which
gives the framework's own approval to all that it asks about.
"""

import importlib
import importlib.util
import os
from dataclasses import dataclass, field
from types import SimpleNamespace

import anyio
import pytest

from tests.support import trusted

OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_SHOW_SERVER_BANNER": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
}
PACKAGES = {
    "pydantic_ai": "pydantic_ai",
    "langchain": "langchain",
    "openai_agents": "agents",
    "adk": "google.adk",
    "fastmcp": "fastmcp",
    "mcp_proxy": "mcp",
    "claude_code": "plugward",
}
_IMPORTED_LATE = {
    "adk": [
        "google.adk.auth.auth_preprocessor",
        "google.adk.flows.llm_flows.auto_flow",
        "google.adk.models.google_llm",
        "google.adk.workflow._workflow",
    ],
    "fastmcp": ["fastmcp.server.context", "jsonschema"],
    "langchain": ["langchain_core.tracers.context"],
    "mcp_proxy": ["jsonschema"],
    "pydantic_ai": ["genai_prices.data"],
}
SECRET = "the code is 4711"


def require(package):
    try:
        found = importlib.util.find_spec(package)
    except ModuleNotFoundError:
        found = None
    if found is None:
        stop = pytest.fail if os.environ.get("PLUGWARD_REQUIRE_ALL") == "1" else pytest.skip
        stop(f"{package} is not installed")


def load(name):
    """Frameworks take seconds to import, so that waits until a test needs one."""
    require(PACKAGES[name])
    return importlib.import_module(f"{__name__}.{name}")


def group(name):
    """The frameworks have most of their imports in common, so one worker takes them all."""
    return pytest.mark.xdist_group(name if name == "claude_code" else "frameworks")


def imports_of(name):
    """What a process should have imported, for a run to import next to nothing."""
    return [f"{__name__}.{name}", *_IMPORTED_LATE.get(name, ())]


def only(names):
    return pytest.mark.parametrize(
        "name", [pytest.param(name, marks=group(name)) for name in names]
    )


@dataclass
class Run:
    results: list[tuple[bool, str]] = field(default_factory=list)
    """What the model was given for each call: whether it succeeded, and the text."""
    saved: str | None = None
    """If the run paused: all that another process needs to resume it."""
    offered: list[str] = field(default_factory=list)


class Reports:
    """A `plugin` that hears how each call ended, for a report that nobody awaits."""

    def __init__(self):
        self._statuses, self._heard = {}, anyio.Event()
        self.plugin = trusted("reports")(lambda api: api.after_tool_call("hear")(self._hear))

    def _hear(self, call, outcome, ctx):
        self._statuses[call.tool] = outcome.status
        self._heard.set()

    async def first(self, count):
        with anyio.fail_after(20):
            while len(self._statuses) < count:
                self._heard = anyio.Event()
                await self._heard.wait()
        return self._statuses


def tools_of(*functions):
    for function in functions:
        function.__doc__ = function.__doc__ or "A tool."
    return SimpleNamespace(functions=list(functions))


class Tools:
    def __init__(self):
        self.paid = []

    @property
    def functions(self):
        async def pay(amount: int) -> str:
            """Pay an amount."""
            self.paid.append(amount)
            return f"paid {amount}"

        async def read() -> str:
            """Read a secret."""
            return SECRET

        async def crash() -> str:
            """Fail."""
            raise RuntimeError(SECRET)

        return [pay, read, crash]
