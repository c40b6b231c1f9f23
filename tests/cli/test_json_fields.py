"""The fields that scripts read from `--json`. A later release may add to them, and takes none away.

Those of the library's own types, such as an approval, are in `tests/compatibility/surface.txt`.
"""

import json
from pathlib import Path

import pytest

PROMISED = {
    "init --config other.toml": "config cases",
    "new mine": "folder id module files",
    "check --file calls.jsonl": "line id outcome",
    "plugins list": "id guards guards.kind diagnostics",
    "doctor": "ok findings findings.status findings.check findings.message",
    "decisions prune --before 1d": "pruned before",
    "store copy copy.db": "from to records log_entries verified",
    "store backup backup.db": "from to bytes verified",
    "cleanup restart": "sessions callbacks failures",
    "replay --against open.toml": "results results.record results.changed summary summary.replayed"
    " summary.changed summary.skipped summary.unfaithful_sessions summary.unfaithful_changes",
}


def paths(value, prefix=""):
    for item in value if isinstance(value, list) else ():
        yield from paths(item, prefix)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield prefix + key
        yield from paths(item, f"{prefix}{key}.")


@pytest.mark.parametrize("command", PROMISED)
def test_a_command_keeps_its_fields(run, command):
    Path("plugward.toml").write_text("plugins.budget.settings.limits = [{ calls = 0 }]")
    Path("open.toml").write_text("")
    Path("calls.jsonl").write_text('{"session": "s", "tool": "pay"}')
    run("check", "--file", "calls.jsonl")
    result = run(*command.split(), "--json")
    assert result.status == 0, result.err
    assert set(PROMISED[command].split()) <= set(paths(json.loads(result.out)))
