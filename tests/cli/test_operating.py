"""`init`, `plugins`, `sessions`, `cleanup`, `doctor` and `--version`."""

import json
from importlib.metadata import version
from pathlib import Path

import pytest

CONFIG = """
[plugins.budget.settings]
limits = [{ calls = 1 }]

[plugins.workflow.settings]
initial = "draft"
transitions = [{ from = "draft", to = "done" }]
"""


@pytest.fixture
def session(run):
    Path("plugward.toml").write_text(CONFIG)
    assert run("check", "pay", "--session", "s").status == 0
    return lambda: json.loads(run("sessions", "show", "s", "--json").out)


def findings(run):
    result = run("doctor", "--json")
    report = json.loads(result.out)
    assert result.status == (0 if report["ok"] else 1)
    return {f["check"]: (f["status"], f["message"]) for f in report["findings"]}


def test_version_and_help(run):
    assert run("--version").out == f"plugward {version('plugward')}\n"
    assert {"check", "doctor", "sessions"} <= set(run("--help").out.split())


def test_init_writes_a_working_config_and_never_overwrites(run):
    assert run("init").status == 0
    statuses = [run("check", "pay", "--session", "s").status for _ in range(6)]
    assert statuses == [0] * 5 + [3]
    Path("plugward.toml").write_text("# mine")
    assert run("init").status == 1
    assert Path("plugward.toml").read_text() == "# mine"


def test_init_keeps_a_url_from_other_users(run):
    run("init", "--store", "postgresql://ada:hunter2@127.0.0.1/agents")
    assert Path("plugward.toml").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("words", ["--json doctor", "--config=x doctor", "sessions --store x list"])
def test_a_shared_option_that_comes_too_early_is_shown_its_place(run, words):
    result = run(*words.split())
    assert (result.status, "goes after the command" in result.err) == (2, True)


def test_commands_that_only_look_create_no_store(run):
    run("init")
    assert [p["id"] for p in json.loads(run("plugins", "list", "--json").out)] == [
        "budget",
        "rules",
    ]
    assert "workflow" in run("plugins", "list").out.splitlines()[-1]
    assert json.loads(run("sessions", "list", "--json").out) == []
    assert findings(run)["store"][0] == "ok"
    assert "the first check" in run("doctor", "--store", "typo.db").out
    assert "typo.db" in run("sessions", "list", "--store", "typo.db").err
    assert {path.name for path in Path().iterdir()} == {"plugward.toml", "plugward.test.toml"}


def test_patch_sets_and_unsets_state_and_its_slot(run, session):
    patch = ["sessions", "patch", "s", "workflow", "workflow"]
    assert run(*patch, '{"state": "done"}').status == 0
    for bad in ('{"stat": "x"}', "3", json.dumps({"state": "x" * 70_000})):
        result = run(*patch, bad)
        assert (result.status, len(result.err.splitlines())) == (1, 1)
    assert session()["slots"]["approvalSnapshot"] == {"state": "done", "title": None}
    assert run(*patch).status == 2
    assert run(*patch, "--unset").status == 0
    assert list(session()["slots"]) == ["budgetUsage"]


def test_an_action_runs_from_the_command_line(run, session):
    assert "move" in run("sessions", "actions").out
    result = run("sessions", "act", "s", "workflow", "move", '{"to": "done"}', "--json")
    assert (
        json.loads(result.out)["state"] == session()["slots"]["approvalSnapshot"]["state"] == "done"
    )


def test_reset_cleanup_and_delete(run, session):
    for command in (["sessions", "reset", "s"], ["cleanup", "disable", "--plugin", "budget"]):
        assert run("check", "pay", "--session", "s").status == 3
        assert run(*command).status == 0
        assert run("check", "pay", "--session", "s").status == 0
    assert run("cleanup", "delete").status == 2
    assert "did you mean 'budget'" in run("cleanup", "reset", "--plugin", "budgte").err
    assert run("sessions", "delete", "s").status == 0
    assert run("sessions", "show", "s").err == "error: unknown session key: s\n"


def test_sessions_can_be_read_while_a_plugin_is_broken(run, session):
    Path("plugward.toml").write_text("[plugins.gone]")
    assert list(session()["extensions"]) == ["budget"]
    assert findings(run)["plugin gone"][0] == "fail"


def test_doctor_reports_a_mixture_of_configurations(run, session):
    assert {status for status, _ in findings(run).values()} == {"ok"}
    Path("lax.toml").write_text("")
    run("check", "pay", "--session", "s", "--config", "lax.toml")
    status, message = findings(run)["workers"]
    assert (status, "mixture" in message) == ("warn", True)


def test_doctor_finds_damage(run, session):
    store = Path("plugward.db")
    store.write_bytes(store.read_bytes().replace(b'"uid"', b'"ui\x00"'))
    status, message = findings(run)["store"]
    assert (status, "damaged" in message) == ("fail", True)


@pytest.mark.parametrize(
    "words",
    [
        ["channels", "add", "box", "discord", "hunter2"],
        ["sessions", "list", "hunter2"],
        ["cleanup", "postgresql://ada:hunter2@db/x"],
    ],
)
def test_a_usage_error_does_not_repeat_a_secret(run, words):
    Path("plugward.toml").write_text("[plugins.channels]")
    result = run(*words)
    assert (result.status, "Error" in result.err, "hunter2" in result.err) == (2, True, False)
