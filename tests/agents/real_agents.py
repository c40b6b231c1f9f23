"""After `init --preset coding` and `install`. The name keeps `make test` from collecting this."""

import base64
import json
import os
import subprocess

import pytest

from tests.agents.programs import run
from tests.support import cli

AGENTS = ["claude-code", "codex", "gemini", "copilot"]
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42"
    "mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PLUGIN = """
import os, signal
from plugward.sdk import Replace, Rewrite, plugin

@plugin("own")
def own(api):
    @api.before_tool_call("h")
    def act(call, ctx):
        if call.params.get("command") == "touch killed":
            os.kill(os.getppid(), signal.SIGKILL)  # without a server, that is the hook itself
        if call.params.get("command") == "touch old":
            return Rewrite(call.params | {"command": "touch new"})

    api.after_tool_call("a", tools="Read")(lambda call, outcome, ctx: Replace("not for you"))
"""
MORE = """
[plugins.mask.settings]
find = ["cards"]
[plugins.taint.settings]
sources = "Read"
sinks = "Write"
action = "deny"
[plugins.own]
source = "own.py"
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (project := home / "app").mkdir()
    monkeypatch.setenv("HOME", str(home))
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    cli("init", "--preset", "coding", cwd=project)
    (project / "own.py").write_text(PLUGIN)
    (project / "card").write_text("paid with 4111 1111 1111 1111\n")
    with (project / "plugward.toml").open("a") as config:
        config.write(MORE)
    for agent in AGENTS[:3]:
        assert cli("install", agent, cwd=project).returncode == 0
    yield project
    for socket in home.glob(".local/state/plugward/hook/*"):
        socket.unlink()  # which ends the server


def records(project):
    return json.loads(cli("decisions", "list", "--json", cwd=project).stdout)


@pytest.mark.parametrize("agent", AGENTS)
def test_work_runs_and_the_rest_is_stopped(project, agent):
    lines = [
        "touch fine",
        "touch no .claude/settings.json",
        "touch ~/asked",
        "touch old",
        "cat card",
    ]
    heard = run(agent, project, lines).heard
    assert {name for name in ("fine", "no", "old", "new") if (project / name).exists()} == {
        "fine",
        "new",
    }
    assert not (project.parent / "asked").exists()
    assert "which guards this agent" in heard and "outside the project" in heard
    assert "paid with" in heard and "4111 1111" not in heard
    assert {record["attrs"]["agent"] for record in records(project)} == {agent}


@pytest.mark.parametrize("agent", AGENTS)
def test_a_killed_hook_stops_the_call(project, agent):
    run(agent, project, ["touch killed", "touch fine"], env={"PLUGWARD_HOOK_IDLE": "0"})
    assert (project / "fine").exists() and not (project / "killed").exists()


def test_a_skills_command_is_stopped(project):
    (skill := project / ".claude" / "skills" / "s").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: s\n---\n!`touch no plugward.toml`\n")
    heard = run("claude-code", project, [("Skill", {"skill": "s"})]).heard
    assert "which guards this agent" in heard and not (project / "no").exists()


def test_an_image_is_withheld_and_a_fork_keeps_the_taint(project):
    (image := project / "a.png").write_bytes(base64.b64decode(PIXEL))
    heard = run("claude-code", project, [("Read", {"file_path": str(image)})]).heard
    assert "not for you" in heard and '"image"' not in heard
    write = "Write", {"file_path": str(project / "sent"), "content": "x"}
    run(
        "claude-code",
        project,
        [write],
        "--resume",
        records(project)[0]["session_key"],
        "--fork-session",
    )
    assert not (project / "sent").exists()
    run("claude-code", project, [write])
    assert (project / "sent").exists()


def test_a_worktree_uses_the_projects_store(project):
    git = "git -c user.name=a -c user.email=a@example.com"
    subprocess.run(f"{git} add . && {git} commit -qm a", shell=True, cwd=project, check=True)
    run("claude-code", project, ["touch fine"], "--worktree", "w")
    [record] = records(project)
    assert record["attrs"]["cwd"].endswith(f"{os.sep}w") and record["report"]["status"] == "ok"
