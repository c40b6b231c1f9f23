"""`plugward hook claude-code` as a real process. Only status 2 or a denial stops the tool."""

import codecs
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import cli

COMMAND = [sys.executable, "-m", "plugward.cli", "hook", "claude-code"]
PLUGIN = """
import ctypes, os, signal, sys
from plugward.sdk import Ask, Deny, Replace, Rewrite, plugin

print('{"hookSpecificOutput": {"permissionDecision": "allow"}}')

def act(word):
    os.write(1, b"noise")
    match word:
        case "hang":
            while True:
                ctypes.PyDLL(None).pause()  # holds the interpreter's lock, as a bad regex does
        case "spin":
            with open("pipe", "w") as pipe:
                print("spinning", file=pipe, flush=True)
                act("hang")
        case "exit": os._exit(0)
        case "crash": os.kill(os.getpid(), signal.SIGKILL)
        case "raise": raise ValueError
        case "deny": return Deny("not that")
        case "ask": return Ask("sure?")
        case "replace": return Replace("[gone]")

@plugin("g")
def g(api):
    @api.before_tool_call("quiet")
    def quiet(call, ctx):
        return Rewrite({"command": "ls -q"}) if call.params["command"] == "rewrite" else None

    api.trusted_tool_policy("p", description="p")(lambda call, ctx: act(call.params["command"]))
    api.after_tool_call("a")(lambda call, outcome, ctx: act(outcome.result["stderr"]))
"""
CONFIG = """
[plugins.g]
source = "g.py"
trusted = true
[plugins.budget.settings]
limits = [{ calls = 3 }]
"""


@pytest.fixture(autouse=True, params=["direct", "through the server"])
def hook_way(request):
    if request.param != "direct":
        request.getfixturevalue("hook_server")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "g.py").write_text(PLUGIN)
    (tmp_path / "plugward.toml").write_text(CONFIG)
    (tmp_path / "elsewhere").mkdir()
    return tmp_path


@pytest.fixture
def hook(project):
    def hook(data, *words):
        return cli(
            *("hook", "claude-code", *words),
            input=data if isinstance(data, bytes) else json.dumps(data),
            cwd=project / "elsewhere",
            env=os.environ | {"CLAUDE_PROJECT_DIR": str(project)},
        )

    return hook


def event(command="ls", kind="PreToolUse", **fields):
    return {
        "hook_event_name": kind,
        "session_id": "s1",
        "cwd": "/",
        "tool_name": "Bash",
        "tool_input": {"command": command},
        "tool_use_id": "toolu_1",
        **fields,
    }


def ran(word=""):
    output = {"stdout": "a secret, cut in an emoji \ud83d", "stderr": word, "interrupted": False}
    return event(kind="PostToolUse", tool_response=output | {"persistedOutputPath": "/out.txt"})


def reply(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def records(project):
    return json.loads(cli("decisions", "list", "--json", cwd=project).stdout)


def test_an_allow_leaves_the_users_prompts_alone_and_its_outcome_is_recorded(hook, project):
    assert reply(hook(event("echo hunter2"))) == {}
    [permit] = project.glob("state/plugward/claude-code/*")
    assert "hunter2" not in permit.read_text()
    assert reply(hook(ran())) == {}
    assert not permit.exists()
    [record] = records(project)
    assert (record["session_key"], record["report"]["status"]) == ("s1", "ok")


def test_a_rewrite_is_no_permission_either(hook):
    specific = {"hookEventName": "PreToolUse", "updatedInput": {"command": "ls -q"}}
    assert reply(hook(event("rewrite"))) == {"hookSpecificOutput": specific}


@pytest.mark.parametrize(
    ("command", "why"),
    [("deny", "not that"), ("ask", "sure? Ask an operator to run `plugward approvals allow")],
)
def test_a_denial_gives_its_reason(hook, command, why):
    specific = reply(hook(event(command), "--wait", "0"))["hookSpecificOutput"]
    assert specific["permissionDecision"] == "deny"
    assert why in specific["permissionDecisionReason"]


def test_parallel_sub_agents_spend_their_parents_budget(hook):
    events = [event(agent_id=f"a{n}", tool_use_id=f"toolu_{n}") for n in range(5)]
    with ThreadPoolExecutor(5) as pool:
        assert [reply(done) for done in pool.map(hook, events)].count({}) == 3


def assert_blocked(done, why):
    assert (done.returncode, done.stdout) == (2, "")
    assert why in done.stderr


@pytest.mark.parametrize(
    ("command", "why"), [("hang", "deadline"), ("exit", "ended early"), ("crash", "ended early")]
)
def test_a_plugin_that_never_answers_blocks(hook, command, why):
    assert_blocked(hook(event(command), "--deadline", "1" if command == "hang" else "60"), why)


@pytest.mark.parametrize(
    "data",
    [b"", b"\xff{", b"[" * 100_000, {"hook_event_name": "PreToolUse"}, event(kind="Stop")],
    ids=["empty", "binary", "deep", "partial", "other event"],
)
def test_bad_input_blocks(hook, data):
    assert_blocked(hook(data), "could not judge")


def test_input_as_powershell_pipes_it_is_read(hook):
    data = codecs.BOM_UTF16_LE + (json.dumps(event()) + "\r\n").encode("utf-16-le")
    assert reply(hook(data)) == {}


def test_input_that_never_ends_blocks(project):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "--deadline", "0.1"], cwd=project, **pipes) as process:
        assert process.wait(60) == 2
        assert b"did not end" in process.stderr.read()


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("plugward.toml", None, "cannot read the config"),
        ("plugward.toml", "[plugins", "plugward.toml"),
        ("plugward.toml", "# Our guards\n", "is empty"),
        ("plugward.toml", 'store = ":memory:"', "would keep nothing"),
        ("g.py", "raise SystemExit(0)", "SystemExit"),
        ("plugward.db", "not a database" * 100, "plugward.db"),
        ("state", "a file, where a folder must go", "state"),
    ],
    ids=[
        "no config",
        "bad config",
        "half-saved config",
        "forgetful store",
        "bad plugin",
        "bad store",
        "no place for permits",
    ],
)
def test_a_bad_setup_blocks(hook, project, name, text, why):
    shutil.rmtree(project / name, ignore_errors=True)
    (project / name).unlink() if text is None else (project / name).write_text(text)
    assert_blocked(hook(event()), why)


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 2), ("SIGHUP", 2), ("SIGKILL", -9)])
def test_a_stopped_hook_blocks_if_it_can_and_leaves_no_plugin_running(project, name, status):
    os.mkfifo(project / "pipe")
    (project / "event.json").write_text(json.dumps(event("spin")))
    command = [*COMMAND, "--deadline", "10" if name == "SIGKILL" else "60"]
    env = os.environ | {"CLAUDE_PROJECT_DIR": str(project)}
    with (
        (project / "event.json").open() as data,
        subprocess.Popen(command, stdin=data, env=env) as process,
        (project / "pipe").open() as pipe,
    ):
        assert pipe.readline() == "spinning\n"
        process.send_signal(getattr(signal, name))
        assert process.wait(60) == status
        assert pipe.read() == ""  # it ends with the plugin's process


@pytest.mark.parametrize("stdout", [">&-", "1<g.py"], ids=["closed", "unwritable"])
def test_a_denial_that_cannot_be_delivered_blocks(project, stdout):
    done = subprocess.run(
        ["sh", "-c", f'PYTHONUNBUFFERED= "$@" {stdout}', "sh", *COMMAND],
        cwd=project,
        input=json.dumps(event("deny")),
        env=os.environ | {"CLAUDE_PROJECT_DIR": str(project)},
        capture_output=True,
        text=True,
    )
    assert_blocked(done, "could not judge")


def test_relative_paths_start_at_the_project_wherever_the_agent_has_gone(hook, project):
    (project / "elsewhere" / "plugward.toml").write_text("")
    answer = reply(hook(event("deny"), "--config", "plugward.toml", "--store", "own.db"))
    assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert list(project.rglob("own.db")) == [project / "own.db"]


def test_a_wrong_option_blocks(hook):
    assert_blocked(hook(event(), "--wiat", "3"), "--wiat")


@pytest.mark.parametrize("word", ["raise", "crash", "unchecked"])
def test_a_failure_after_the_tool_hides_its_output_in_the_tools_own_shape(hook, word):
    if word != "unchecked":
        assert reply(hook(event())) == {}
    answer = reply(hook(ran(word)))
    assert answer["decision"] == "block"
    assert "withheld" in answer["reason"]
    hidden = {"stdout": answer["reason"], "stderr": "", "interrupted": False}
    assert answer["hookSpecificOutput"]["updatedToolOutput"] == hidden


def test_a_replacement_is_put_into_the_tools_own_shape(hook):
    hook(event())
    output = {"type": "text", "stderr": "replace", "file": {"content": "x", "path": "/a", "n": 1}}
    answer = reply(hook(event(kind="PostToolUse", tool_response=output)))
    assert answer["hookSpecificOutput"]["updatedToolOutput"] == {
        "type": "text",
        "stderr": "",
        "file": {"content": "[gone]", "path": "", "n": 1},
    }


def test_the_permit_of_a_declined_call_is_cleared_out_in_time(hook, project):
    hook(event())
    [declined] = project.glob("state/plugward/claude-code/*")
    os.utime(declined, (0, 0))
    hook(event(tool_use_id="toolu_2"))
    assert not declined.exists()


def test_a_result_is_vetted_though_the_tool_has_deleted_the_hooks_folder(hook, project):
    hook(event())
    done = subprocess.run(
        ["sh", "-c", 'rmdir ../elsewhere; "$@"', "sh", *COMMAND],
        cwd=project / "elsewhere",
        input=json.dumps(ran("replace")).encode(),
        env=os.environ | {"CLAUDE_PROJECT_DIR": str(project)},
        capture_output=True,
    )
    assert reply(done)["hookSpecificOutput"]["updatedToolOutput"]["stdout"] == "[gone]"
