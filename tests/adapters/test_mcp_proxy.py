"""`plugward mcp-proxy` as a real process: with the SDK's client and server, and on the wire."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.adapters.drivers import group, require
from tests.support import cli

pytestmark = group("mcp")

PROXY = [sys.executable, "-m", "plugward.cli", "mcp-proxy"]
PLUGIN = """
from plugward.sdk import Deny, plugin

print("a plugin's noise")

@plugin("g")
def g(api):
    api.trusted_tool_policy("p", description="p", tools="rm")(lambda call, ctx: Deny("never"))
"""
SDK_SERVER = """
import os
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("shop", instructions="Mind the till.")
server.resource("shop://hours", name="hours")(lambda: "9 to 5")

@server.prompt()
def greet(name: str) -> str:
    return f"Hello {name}"

@server.tool()
async def pay(amount: int, ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    return f"paid {amount} {os.environ['CURRENCY']}"

server.run()
"""
# It echoes each request, holds back `slow` until it is cancelled, and dies at `die`.
ECHO_SERVER = """
import json, sys

def answer(id, **fields):
    print(json.dumps({"jsonrpc": "2.0", "id": id, **fields}), flush=True)

print("Listening...", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    params = message.get("params", {})
    if message["method"] == "notifications/cancelled":
        answer(params["requestId"], result={"content": [], "unvetted": True})
        answer("server", method="was/cancelled")
    elif params.get("name") == "slow":
        answer("server", method="has/begun")
    elif params.get("name") == "die":
        sys.exit(3)
    elif params.get("name") == "broken":
        answer(message["id"], error={"code": -32602, "message": "no such tool"})
    else:
        answer(message.get("id", "unasked"), result={"content": [], "got": params})
"""


@pytest.fixture
def project(tmp_path):
    require("mcp")
    (tmp_path / "g.py").write_text(PLUGIN)
    (tmp_path / "plugward.toml").write_text(
        '[plugins.g]\nsource = "g.py"\ntrusted = true\n'
        '[plugins.budget.settings]\nlimits = [{ tools = "pay", calls = 1 }]\n'
    )
    return tmp_path


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_real_client_sees_the_real_server_and_only_calls_are_stopped(project, mode):
    from mcp import Client, StdioServerParameters

    async def on_progress(*report):
        progress.append(report[:2])

    progress, env = [], os.environ | {"CURRENCY": "EUR"}
    words = [*PROXY[1:], "--", sys.executable, "-c", SDK_SERVER]
    proxy = StdioServerParameters(command=sys.executable, args=words, cwd=project, env=env)
    async with Client(proxy, mode=mode) as client:
        assert client.instructions == "Mind the till."
        assert [tool.name for tool in (await client.list_tools()).tools] == ["pay"]
        assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"
        prompt = await client.get_prompt("greet", {"name": "Ann"})
        assert prompt.messages[0].content.text == "Hello Ann"
        paid = await client.call_tool("pay", {"amount": 3}, progress_callback=on_progress)
        denied = await client.call_tool("pay", {"amount": 3})
    assert (paid.structured_content, progress) == ({"result": "paid 3 EUR"}, [(1, 2)])
    assert denied.is_error
    assert "budget spent" in denied.content[0].text


class Wire:
    def __init__(self, process):
        self.process = process

    def send(self, method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        self.write(json.dumps(message if id is None else message | {"id": id}))

    def write(self, line):
        print(line, file=self.process.stdin, flush=True)

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, id, **params):
        self.send(method, id, **params)
        answer = self.receive()
        assert answer["id"] == id
        return answer


@contextmanager
def wire(project):
    command = [*PROXY, "--session", "s", sys.executable, "-c", ECHO_SERVER]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=project, text=True, **pipes) as process:
        try:
            yield Wire(process)
        finally:
            process.kill()


def test_no_odd_message_gets_a_call_past_the_gate(project):
    with wire(project) as proxy:
        assert proxy.ask("made/up", 1, x=[None])["result"]["got"] == {"x": [None]}
        assert proxy.ask("tools/call", 2, name="RM")["result"]["isError"]
        assert proxy.ask("tools/call", 3, name=["rm"])["result"]["isError"]
        assert proxy.ask("tools/call", 4, name="ls", arguments=[1])["result"]["isError"]
        assert proxy.ask("tools/call", 5)["result"]["isError"]
        assert proxy.ask("tools/call", 6, name="broken")["error"]["message"] == "no such tool"

        got = proxy.ask("tools/call", 7, name="ls", Name="rm", _meta={"k": 1})["result"]["got"]
        assert got == {"name": "ls", "arguments": {}, "_meta": {"k": 1}}

        proxy.send("tools/call", name="rm")
        batch = [{"jsonrpc": "2.0", "id": 8, "method": "tools/call", "params": {"name": "rm"}}]
        proxy.write(json.dumps(batch))
        proxy.write("not JSON")
        proxy.send("ping", 9)
        while (answer := proxy.receive())["id"] != 9:
            assert "error" in answer


def test_a_cancelled_call_is_cancelled_at_the_server_and_its_late_result_is_dropped(project):
    with wire(project) as proxy:
        proxy.send("tools/call", 1, name="slow")
        assert proxy.receive()["method"] == "has/begun"
        assert "in use" in proxy.ask("tools/call", 1, name="ls")["error"]["message"]
        proxy.send("notifications/cancelled", requestId=1)
        assert proxy.receive()["method"] == "was/cancelled"
        proxy.process.stdin.close()
        assert (proxy.process.stdout.read(), proxy.process.wait()) == ("", 0)
    [record] = json.loads(cli("decisions", "list", "--json", cwd=project).stdout)
    assert (record["session_key"], record["report"]["error"]) == ("s", "the call was cancelled")


def test_when_the_server_dies_its_calls_fail_and_the_proxy_exits(project):
    with wire(project) as proxy:
        assert proxy.ask("tools/call", 1, name="die")["error"]["message"] == "the server exited"
        assert proxy.process.wait(60) == 1


def test_a_call_that_is_piped_in_is_answered_before_the_proxy_exits(project):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "rm"}}
    saved = f"\ufeff{json.dumps(call)}\r\n\r\n"
    done = cli("mcp-proxy", sys.executable, "-c", ECHO_SERVER, cwd=project, input=saved)
    assert (done.returncode, json.loads(done.stdout)["result"]["isError"]) == (0, True)


@pytest.mark.parametrize("problem", ["no program", "cannot read the config"])
def test_a_bad_setup_starts_no_server(project, problem):
    (project / "plugward.toml").unlink()
    program = "no-such-server" if problem == "no program" else sys.executable
    done = cli("mcp-proxy", "--", program, "-c", "open('started', 'w')", cwd=project)
    assert (done.returncode, done.stdout) == (1, "")
    assert problem in done.stderr
    assert not (project / "started").exists()
