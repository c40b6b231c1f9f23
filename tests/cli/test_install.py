"""`plugward init --preset coding`, `install` and `uninstall`."""

import codecs
import json
import os
import subprocess

import pytest

from tests.support import cli
from tests.support.hooks import hook

FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
THEIRS = {"matcher": "Edit", "hooks": [{"type": "command", "command": "fmt ü"}]}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / ".git").mkdir()
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".gitignore").write_text("build")
    assert cli("init", "--preset", "coding", cwd=tmp_path).returncode == 0
    return tmp_path


def test_the_preset_passes_its_own_test_and_keeps_the_store_out_of_git(project):
    assert cli("test", cwd=project).returncode == 0
    assert (project / ".gitignore").read_text() == "build\nplugward.db*\n"


@pytest.mark.parametrize(
    ("agent", "name", "tool", "timeout", "switch"),
    [
        ("claude-code", "PreToolUse", "Bash", 60, "block"),
        ("codex", "PreToolUse", "Bash", 60, "block"),
        ("gemini", "BeforeTool", "run_shell_command", 60_000, None),
    ],
)
def test_the_installed_command_works_from_a_bare_shell(project, agent, name, tool, timeout, switch):
    def run(line, command):
        call = {"session_id": "s", "tool_name": tool, "tool_input": {"command": line}}
        return subprocess.run(
            ["/bin/sh", "-c", command],
            input=json.dumps(call | {"hook_event_name": name}),
            cwd=project,
            env=os.environ | {"PATH": "/nowhere"},
            capture_output=True,
            text=True,
        )

    assert cli("install", agent, cwd=project).returncode == 0
    [group] = json.loads((project / FILES[agent]).read_text())["hooks"][name]
    [entry] = group["hooks"]
    assert (entry["timeout"], entry.get("onFailure")) == (timeout, switch)
    assert run("ls", entry["command"]).stdout == "{}\n"
    assert '"deny"' in run("rm plugward.toml", entry["command"]).stdout
    silent = run("ls", "plugward() { return 137; }; " + entry["command"])
    assert silent.returncode == 2 and silent.stderr
    assert cli("uninstall", agent, cwd=project).returncode == 0
    assert not (project / FILES[agent]).exists()


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"model": "x", "hooks": {"PreToolUse": [THEIRS]}}, indent=4, ensure_ascii=False),
        '{\n  // mine, "hooks": {\n  "url": "http://a/*b*/", /* why */\n  "n": [1,],\n}\n',
        '{"model": "x"}',
        '{\r\n\t"model": "x"\r\n}\r\n',
    ],
    ids=["other hooks", "comments", "one line", "Windows"],
)
def test_the_users_own_settings_are_kept_as_they_were_written(project, text):
    (path := project / FILES["claude-code"]).write_bytes(text.encode())
    path.chmod(0o600)
    assert "+" in cli("install", "claude-code", "--dry-run", cwd=project).stdout
    assert path.read_bytes() == text.encode()
    cli("install", "claude-code", cwd=project)
    once = path.read_bytes()
    assert once.count(b"hook claude-code") == 4 and (b"fmt" in once) == ("fmt" in text)
    assert "needs no change" in cli("install", "claude-code", cwd=project).stdout
    assert path.read_bytes() == once
    cli("uninstall", "claude-code", cwd=project)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (text.encode(), 0o600)


def test_an_entry_written_by_hand_is_replaced_and_keeps_its_options(project):
    old = {"type": "command", "command": "plugward hook claude-code --deadline 100 || exit 2"}
    settings = {"hooks": {"PreToolUse": [{"hooks": [old, *THEIRS["hooks"]]}]}}
    path = project / FILES["claude-code"]
    path.write_bytes(codecs.BOM_UTF8 + json.dumps(settings).encode())
    cli("install", "claude-code", "--config", "plugward.toml", cwd=project)
    theirs, ours = (group["hooks"] for group in json.loads(path.read_text())["hooks"]["PreToolUse"])
    assert theirs == THEIRS["hooks"]
    assert (
        "hook claude-code --deadline 100 --config plugward.toml ||" in ours[0]["command"]
        and ours[0]["timeout"] == 110
    )


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{"model": ', "not valid JSON"),
        ("[]", "JSON object"),
        ('{"hooks": [1]}', "not an object"),
        ('{"hooks": {"PreToolUse": 1}}', "not a list"),
        ('{"hooks": { /* mine */ "Stop": []}}', "comments inside"),
        *(
            (json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"command": line}]}]}}), "your own")
            for line in ("plugward hook claude-code | tee log", "./a.sh; plugward hook claude-code")
        ),
    ],
)
def test_settings_that_cannot_be_merged_are_left_alone(project, text, why):
    (path := project / FILES["claude-code"]).write_text(text)
    done = cli("install", "claude-code", cwd=project)
    assert (done.returncode, path.read_text()) == (1, text)
    assert why in done.stderr


@pytest.mark.parametrize(("text", "why"), [(None, "--preset coding"), ("[plugins.codin]", "codin")])
def test_nothing_is_installed_that_would_block_every_call(project, text, why):
    config = project / "plugward.toml"
    config.unlink() if text is None else config.write_text(text)
    assert why in cli("install", "codex", cwd=project).stderr
    assert not (project / ".codex").exists()


@pytest.mark.parametrize(
    ("agent", "name", "settings"),
    [
        ("claude-code", ".claude/settings.local.json", {"disableAllHooks": True}),
        ("gemini", FILES["gemini"], {"hooksConfig": {"enabled": False, "notifications": True}}),
        ("gemini", FILES["gemini"], {"hooksConfig": {"disabled": ["plugward"]}}),
    ],
)
def test_a_setting_that_switches_the_hook_off_is_named(project, agent, name, settings):
    (project / name).parent.mkdir(exist_ok=True)
    (project / name).write_text(json.dumps(settings))
    assert f"{name} switches this hook off" in cli("install", agent, cwd=project).stderr


def test_a_config_in_the_home_folder_does_not_make_all_of_it_the_project(project):
    (app := project / "app").mkdir()
    call = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Bash"}
    env = os.environ | {"HOME": str(project)}
    for line, is_stopped in (("rm -r ~/Documents", True), ("rm -r build", False)):
        reply = hook("codex", app, call | {"tool_input": {"command": line}}, env=env)
        assert ("outside the project" in str(reply)) == is_stopped


@pytest.mark.parametrize("words", ["approvals list", "install codex"])
def test_a_command_in_a_subfolder_names_the_project_and_not_init(project, words):
    (below := project / "src" / "app").mkdir(parents=True)
    done = cli(*words.split(), cwd=below)
    assert (done.returncode, "init" in done.stderr.replace(str(project), "")) == (1, False)
    assert f"{project} has one; run this there" in done.stderr


def test_uninstalling_in_a_subfolder_says_where_the_hook_still_is(project):
    (below := project / "src").mkdir()
    (project / FILES["claude-code"]).write_text(json.dumps({"hooks": {"PreToolUse": [THEIRS]}}))
    assert cli("uninstall", "claude-code", cwd=below).stderr == ""
    cli("install", "claude-code", cwd=project)
    assert f"still installed in {project};" in cli("uninstall", "claude-code", cwd=below).stderr
    assert "hook claude-code" in (project / FILES["claude-code"]).read_text()
