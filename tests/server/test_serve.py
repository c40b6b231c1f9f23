"""`plugward serve` as a process, and the app's lifespan."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio
import httpx
import pytest

from plugward.cli import main
from plugward.host import Host
from plugward.sdk import UsageError
from plugward.server import create_app
from tests.server.support import AGENT, OPERATOR, TOKENS
from tests.support import start_cli

CONFIG = """
[plugins.hold]
source = "hold.py"
trusted = true
"""
PLUGIN = """
from pathlib import Path

import anyio

from plugward.sdk import Ask, plugin
from plugward.sdk.events import HostStopping


@plugin("hold")
def hold(api):
    @api.trusted_tool_policy("ask", description="Ask", tools="pay")
    def ask(call, ctx):
        return Ask("A payment")

    @api.on(HostStopping)
    async def stopping(event):
        await anyio.sleep(0.01)
        Path("stopped").touch()
"""


@contextmanager
def serving(folder, *words, **variables):
    (folder / "plugward.toml").write_text(CONFIG)
    (folder / "hold.py").write_text(PLUGIN)
    options = {"cwd": folder, "env": os.environ | variables, "stderr": subprocess.PIPE}
    with start_cli("serve", "--port", "0", *words, **options) as process:
        try:
            yield process
        finally:
            process.kill()


async def recorded(store):
    async with Host(store) as host:
        return {record.id for record in await host.decisions.list(limit=1000)}


def test_without_tokens_it_makes_both_and_stays_on_loopback(tmp_path):
    with serving(tmp_path) as process:
        lines = [process.stdout.readline() for _ in range(6)]
        url, _, operator = lines[0].split()[1].partition("/#token=")
        agent = lines[4].strip().removeprefix("PLUGWARD_AGENT_TOKEN=")
        assert url.startswith("http://127.0.0.1:")
        with httpx.Client(base_url=url) as client:
            for token, status in [(operator, 200), (agent, 403)]:
                headers = {"Authorization": f"Bearer {token}"}
                assert client.get("/v1/approvals", headers=headers).status_code == status
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_sigterm_answers_a_waiting_check_and_drains_the_writer(tmp_path):
    variables = {"PLUGWARD_AGENT_TOKEN": TOKENS.agent, "PLUGWARD_OPERATOR_TOKEN": TOKENS.operator}
    with serving(tmp_path, "--json", **variables) as process, ThreadPoolExecutor(1) as pool:
        announced = process.stdout.readline()
        assert "token" not in announced
        with httpx.Client(base_url=json.loads(announced)["url"], timeout=60) as client:

            def check(tool, wait=0):
                call = {"session_key": "s", "tool": tool, "wait": wait}
                return client.post("/v1/check", json=call, headers=AGENT).json()

            waiting = pool.submit(check, "pay", wait=300)
            while not client.get("/v1/approvals", headers=OPERATOR).json()["items"]:
                time.sleep(0.01)
            ids = {check("look")["id"] for _ in range(20)}
            process.terminate()
            assert waiting.result()["outcome"] == "pending"
        assert (process.wait(), process.stderr.read()) == (0, "")
    assert (tmp_path / "stopped").exists()
    assert ids < anyio.run(recorded, tmp_path / "plugward.db")


def test_a_port_that_is_taken(tmp_path, capsys):
    store = tmp_path / "state.db"
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit) as exit:
        port = taken.getsockname()[1]
        main(["serve", "--port", str(port), "--store", str(store)])
    assert exit.value.code == 1 and not store.exists()
    assert f"cannot listen on 127.0.0.1, port {port}: Address already" in capsys.readouterr().err


def test_a_missing_extra_gives_the_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    monkeypatch.delitem(sys.modules, "plugward.server")
    monkeypatch.delattr("plugward.server")
    with pytest.raises(SystemExit):
        main(["serve", "--store", ":memory:"])
    command = shlex.split(capsys.readouterr().err.partition("install it with: ")[2])
    assert command == [sys.executable, "-m", "pip", "install", "plugward[server]"]


@pytest.mark.anyio
async def test_the_lifespan_stops_only_a_host_that_it_started():
    app = create_app(host := Host(":memory:"), authenticate=TOKENS)
    async with app.router.lifespan_context(app):
        assert await host.check("s", "look", {})
    with pytest.raises(UsageError):
        host.statistics()
    async with host:
        async with app.router.lifespan_context(app):
            pass
        assert await host.check("s", "look", {})
