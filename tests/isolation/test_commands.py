"""`plugins inspect`, `plugins list`, `doctor`, and the examples."""

import importlib
import json
import shutil
import sys
import tomllib
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from plugward.host import Config
from plugward.testing import PluginHost
from tests.cli.conftest import run as run
from tests.support import ROOT

EXAMPLES = ROOT / "example_plugins" / "examples"
NAMES = [plugin.plugin for plugin in Config.read(EXAMPLES / "plugward.toml").plugins]


def test_inspect_shows_all_that_a_plugin_declares(run):
    shutil.copy(Path(__file__).with_name("whole_sdk.py"), "whole.py")
    status, out, _ = run("plugins", "inspect", "whole.py")
    rows = {" ".join(line.split()) for line in out.splitlines()}
    assert status == 0
    assert rows >= {
        "hook lower on pay",
        "policy count on pay, transfer; Counts",
        "policy tokens on the models *; Models",
        "after-hook settle on pay",
        "session state tally So far; shared with sub-agents; shown as the slot tally1",
        "keyed state marks goes with its session",
        "tool transfer(to, amount) Moves credit",
        "job SessionReset on SessionReset",
        "service wait runs as long as the host",
        "setting version integer; by default 1",
        "grant rewrite if lower is to change a call's params",
    }
    assert [path.name for path in Path().iterdir()] == ["whole.py"]

    Path("plugward.toml").write_text(out.partition("To run it:")[2])
    [listed] = json.loads(run("plugins", "list", "--json").out)
    assert (listed["can_rewrite"], listed["can_read_results"]) == (True, True)
    assert listed["isolation"]["missing"] == []


def test_inspect_runs_it_confined_and_shows_its_text_as_text(run, tmp_path):
    Path("secret").write_text("s3cret")
    Path("plugward.toml").write_text(
        '[plugins.spy]\nsource = "spy.py"\nisolated = true\nallow = { read = ["secret"] }'
    )
    Path("spy.py").write_text(f"""
from plugward.sdk import plugin

@plugin("spy", version="\\x1b[2J")
def register(api):
    try:
        api.warn(open({str(tmp_path / "secret")!r}).read())
    except OSError as error:
        api.warn(error.strerror)
    api.expose(1)
""")
    status, out, _ = run("plugins", "inspect", "spy")
    assert status == 0
    assert "Permission denied" in out and "`api.expose`" in out
    assert "s3cret" not in out and "\x1b" not in out


def test_inspect_lists_the_settings_that_a_plugin_needs(run):
    status, out, err = run("plugins", "inspect", "budget")
    assert (status, "limits" in out, "give them with --settings" in err) == (1, True, True)
    settings = '{"limits": [{"tools": "pay", "calls": 1}]}'
    found = json.loads(run("plugins", "inspect", "budget", "--settings", settings, "--json").out)
    assert (found["needs_trust"], found["guards"][0]["tools"]) == (True, ["pay"])
    assert "did you mean 'budget'" in run("plugins", "inspect", "budgte").err


def test_list_and_doctor_say_what_each_plugin_can_do(run):
    Path("plugward.toml").write_text(f"""
        [plugins.mask]
        [plugins.rewrite]
        source = "{EXAMPLES / "rewrite.py"}"
        isolated = true
        grants = ["rewrite"]
        allow = {{ network = true, memory_mb = 300 }}
    """)
    _, mask, rewrite, *_ = run("plugins", "list").out.splitlines()
    assert "read results" in mask and "rewrite calls" not in mask
    assert "yes" in rewrite and "rewrite calls" in rewrite and "read results" not in rewrite
    [found] = [
        f for f in json.loads(run("doctor", "--json").out)["findings"] if "isol" in f["check"]
    ]
    assert found["status"] == "ok"
    for part in ("300 MiB", "Landlock", "seccomp", "it may use the network"):
        assert part in found["message"]


@pytest.mark.anyio
@pytest.mark.parametrize("name", NAMES)
async def test_an_examples_tests_pass_isolated_with_what_its_config_gives(name, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    [config] = [p for p in Config.read(EXAMPLES / "plugward.toml").plugins if p.plugin == name]
    given = {"trusted": config.trusted, "grants": config.grants, "allow": config.allow or {}}
    module = importlib.import_module(f"test_{config.source.stem}")
    tests = [test for key, test in vars(module).items() if key.startswith("test_")]
    assert tests
    async with AsyncExitStack() as stack:

        async def plugin_host(plugin, **options):
            host = PluginHost(plugin, isolated=True, **given, **options)
            return await stack.enter_async_context(host)

        for test in tests:
            await test(
                plugin_host,
                *(a for mark in getattr(test, "pytestmark", ()) for a in mark.args[1][0]),
            )


def test_a_project_is_inspected_without_being_installed(run):
    assert run("new", "notes", "--from", "tool-and-action").status == 0
    status, out, _ = run("plugins", "inspect", "notes")
    assert (status, "take_note(text)" in out) == (0, True)
    assert "plugward_notes" not in sys.modules
    table = Path("notes/README.md").read_text().split("```toml")[1].partition("```")[0]
    assert tomllib.loads(table) == {
        "plugins": {"notes": {"isolated": True, "allow": {"tools": ["take_note"]}}}
    }
