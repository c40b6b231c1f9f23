import subprocess
import sys

import pytest

from plugward.adapters._checker import Checker
from plugward.host import Host
from plugward.sdk import UsageError

FRAMEWORKS = [
    "pydantic_ai",
    "pydantic",
    "langchain",
    "langgraph",
    "agents",
    "google",
    "fastmcp",
    "mcp",
]
EXTRAS = {
    "pydantic_ai": "pydantic-ai",
    "langchain": "langchain",
    "openai_agents": "openai-agents",
    "adk": "adk",
    "mcp": "mcp",
    "_mcp_proxy": "mcp",
}


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_host_and_the_commands_import_no_framework():
    modules = "plugward.host, plugward.adapters._hooks, plugward.cli._commands.mcp_proxy"
    assert python(f"import sys, {modules}; print(*sys.modules.keys() & {FRAMEWORKS})") == [""]


def test_a_missing_framework_names_its_extra():
    lines = python(f"""
import importlib, sys
sys.modules.update(dict.fromkeys({FRAMEWORKS}))
for module in {list(EXTRAS)}:
    try:
        importlib.import_module("plugward.adapters." + module)
    except ImportError as error:
        print(error.code, str(error).split()[-1])
""")
    assert lines == [f"missing_extra 'plugward[{extra}]'" for extra in EXTRAS.values()]


@pytest.mark.parametrize(
    "wrong", [{"host": "state.db"}, {"resolver": 7}, {"wait": -1}, {"wait": float("nan")}]
)
def test_wrong_options_fail_at_once(wrong):
    with pytest.raises(UsageError):
        Checker(**{"host": Host(":memory:"), "resolver": "s", "hint": "", "wait": 1} | wrong)
