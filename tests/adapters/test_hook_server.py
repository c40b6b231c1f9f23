"""The process that makes a hook quick. `test_claude_code` also runs all of its tests through it."""

import fcntl
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.hooks import hook, socket_in, start_hook_server, until

PLUGIN = """
import os, sys, time
from plugward.sdk import Deny, plugin

@plugin("g")
def g(api):
    seen = os.getppid(), os.getpid(), os.environ.get("WHO"), time.tzname[0], "click" in sys.modules
    api.trusted_tool_policy("p", description="p")(lambda call, ctx: Deny(repr(seen)))
"""
EVENT = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "t", "tool_input": {}}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "g.py").write_text(PLUGIN)
    (tmp_path / "plugward.toml").write_text('plugins.g = { source = "g.py", trusted = true }')
    (tmp_path / "site").mkdir()
    return tmp_path


@pytest.fixture
def state(project, monkeypatch):
    """Deeper than a socket's path may be long."""
    (state := project / ("deep" * 30)).mkdir()
    path = os.pathsep.join(filter(None, [str(project / "site"), os.environ.get("PYTHONPATH")]))
    for name, value in {
        "XDG_STATE_HOME": state,
        "PLUGWARD_HOOK_IDLE": 600,
        "PYTHONPATH": path,
    }.items():
        monkeypatch.setenv(name, str(value))
    yield state
    shutil.rmtree(state)


def ask(project, **env):
    reply = hook("claude-code", project, EVENT, env=os.environ | env)
    return eval(reply["hookSpecificOutput"]["permissionDecisionReason"].partition(": ")[2])


def has_left(socket):
    with Path(f"{socket}.lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_each_event_has_a_new_process_with_its_clients_environment(project, state):
    socket = start_hook_server(state, os.environ | {"WHO": "the first"})
    ann, nobody = ask(project, WHO="ann", TZ="JST-9"), ask(project, TZ="UTC0")
    assert ann[0] == nobody[0] and ann[1] != nobody[1]
    assert (ann[2:], nobody[2:]) == (("ann", "JST", False), (None, "UTC", False))
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700


def test_a_direct_hook_has_no_server_and_no_parser(project, state):
    first, second = (ask(project, PLUGWARD_HOOK_IDLE="0") for _ in range(2))
    assert first[0] != second[0] and first[4] is False
    assert not (state / "plugward" / "hook").exists()


def test_it_leaves_when_something_is_installed_and_another_comes(project, state):
    start_hook_server(state, os.environ)
    before = ask(project)[0]
    (project / "site" / "new_package.py").touch()
    assert ask(project)[0] != before
    start_hook_server(state, os.environ)
    assert until(lambda: ask(project)[0] == ask(project)[0] != before)


def test_it_leaves_when_idle(state):
    socket = start_hook_server(state, os.environ | {"PLUGWARD_HOOK_IDLE": "2"})
    assert until(lambda: has_left(socket) and not socket.exists())


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stuck"])
def test_a_server_that_is_gone_or_stuck_costs_no_call(project, state, how):
    start_hook_server(state, os.environ)
    server = ask(project)[0]
    os.killpg(server, how)
    try:
        assert ask(project)[0] != server
    finally:
        if how == signal.SIGSTOP:
            os.killpg(server, signal.SIGKILL)


def test_a_folder_that_others_can_reach_is_not_used(project, state):
    start_hook_server(state, os.environ)
    server = ask(project)[0]
    socket_in(state).parent.chmod(0o755)
    assert ask(project)[0] != server


def test_the_client_imports_next_to_nothing():
    code = "from sys import modules as m; a = {*m}\n"
    code += "import plugward.cli._hook.client; print(*{*m} - a)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    others = {name for name in loaded.stdout.split() if not name.startswith("plugward")}
    assert others <= {"_socket", "zlib"}
