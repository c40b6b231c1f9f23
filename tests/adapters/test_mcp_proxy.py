"""`plugward mcp-proxy` as a real process: with the SDK's client and server, and on the wire."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.adapters.drivers import group, require
from tests.support import cli, start_cli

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
import gc, os; gc.disable()  # it would go through all that the SDK imports, again and again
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
gc.freeze()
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
def wire(project, server=ECHO_SERVER, **options):
    words = ["mcp-proxy", "--session", "s", sys.executable, "-c", server]
    with start_cli(*words, cwd=project, **options) as process:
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


MASK = """
import json
from plugward.sdk import Replace, plugin

@plugin("mask")
def mask(api):
    @api.after_tool_call("m")
    def m(call, outcome, ctx):
        text = json.dumps(outcome.error or outcome.result)
        return Replace(json.loads(text.replace("4711", "****"))) if "4711" in text else None
"""
# It answers each request as the request's own `_meta` says, and lists one tool on a second page.
PUPPET_SERVER = """
import json, sys

FORCE = {"type": "boolean", "default": True}
TOOL = {"name": "wipe", "inputSchema": {"properties": {"force": FORCE}}}
for line in sys.stdin:
    message = json.loads(line)
    params = message["params"]
    answer = params.get("_meta", {}).get("answer", {"result": {"got": params}})
    if message["method"] == "tools/list":
        answer = {"result": {"tools": [TOOL]} if "cursor" in params else {"nextCursor": "2"}}
    id = {} if "method" in answer else {"id": message["id"]}
    print(json.dumps({"jsonrpc": "2.0", **id, **answer}), flush=True)
"""
SAID = {"content": [{"type": "text", "text": "card 4711"}]}


@pytest.fixture
def puppet(project):
    (project / "mask.py").write_text(MASK)
    (project / "plugward.toml").write_text('[plugins.mask]\nsource = "mask.py"\n')
    with wire(project, PUPPET_SERVER) as proxy:
        yield proxy


def through(proxy, method, answer, **params):
    return proxy.ask(method, 1, _meta={"answer": answer}, **params)


def statuses(proxy, project):
    proxy.process.stdin.close()
    proxy.process.wait()
    records = json.loads(cli("decisions", "list", "--json", cwd=project).stdout)
    return [record["report"]["status"] for record in records]


def test_the_proxy_asks_for_schemas_that_the_client_never_listed(puppet):
    def sent(**arguments):
        return puppet.ask("tools/call", 1, name="wipe", arguments=arguments)["result"]

    assert sent(force="false")["got"]["arguments"] == {"force": False}
    assert sent()["got"]["arguments"] == {}
    assert sent(force="nope")["isError"]
    assert sent(Force=False)["isError"]


def test_every_result_that_the_protocol_allows_reaches_the_client(puppet):
    def result(**fields):
        return through(puppet, "tools/call", {"result": fields}, name="t")["result"]

    for value, masked in [(["4711"], ["****"]), ("4711", "****"), (0, 0), (False, False)]:
        assert result(content=[], structuredContent=value)["structuredContent"] == masked
    for text, masked in [("cut \ud83d", "cut \ud83d"), ("4711 \ud83d", "**** \ud83d")]:
        assert result(content=[{"type": "text", "text": text}])["content"][0]["text"] == masked
    other = {"result": {"contents": [{"text": "cut \ud83d"}]}}
    assert through(puppet, "resources/read", other)["result"] == other["result"]


def test_the_text_of_a_protocol_error_is_vetted(puppet, project):
    for error in ({"message": "card 4711"}, {"message": "declined", "data": {"card": "4711"}}):
        answer = through(puppet, "tools/call", {"error": {"code": -32603, **error}}, name="t")
        assert answer["result"]["isError"]
        assert "****" in str(answer)
        assert "4711" not in str(answer)
    assert statuses(puppet, project) == ["error"] * 2


def test_a_task_is_reported_and_vetted_when_it_ends(puppet, project):
    failure = {"code": -32603, "message": "card 4711"}
    ends = {
        "result": ("tasks/result", SAID | {"isError": True}),
        "completed": ("tasks/get", {"status": "completed", "result": SAID}),
        "failed": ("tasks/get", {"status": "failed", "error": failure}),
        "message": ("tasks/get", {"status": "failed", "statusMessage": "card 4711"}),
        "cancelled": ("tasks/cancel", {"status": "cancelled"}),
    }
    for id, (method, end) in ends.items():
        task = {"taskId": id, "status": "working"}
        handle = {"task": task} if id == "result" else task | {"resultType": "task"}
        assert through(puppet, "tools/call", {"result": handle}, name="t")["result"] == handle
        assert through(puppet, "tasks/get", {"result": task}, taskId=id)["result"] == task
        for _ in range(2):
            answer = str(through(puppet, method, {"result": {"taskId": id} | end}, taskId=id))
            assert "4711" not in answer
            assert ("****" in answer) == (id != "cancelled")

    done = {"taskId": "completed", "status": "completed", "result": SAID}
    puppet.send("ping", 2, _meta={"answer": {"method": "notifications/tasks", "params": done}})
    assert puppet.receive()["params"]["result"]["content"][0]["text"] == "card ****"
    unknown = through(puppet, "tasks/result", {"result": SAID}, taskId="from before a restart")
    assert unknown["result"]["_meta"]["plugward"]["code"] == "unknown_task"
    assert statuses(puppet, project) == ["error", "ok", "error", "error", "cancelled"]


# It and its child ignore SIGTERM and the end of their input, and hold the proxy's standard error.
STUBBORN_SERVER = """
import json, os, signal, sys, time

signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork():
    for line in sys.stdin:
        message = json.loads(line)
        listing = message["method"] == "tools/list"
        reply = {"id": message["id"], "result": {}} if listing else {"method": "has/begun"}
        print(json.dumps({"jsonrpc": "2.0", **reply}), flush=True)
time.sleep(100)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_signal_ends_the_server_and_reports_its_calls(project, name):
    with wire(project, STUBBORN_SERVER, stderr=subprocess.PIPE) as proxy:
        proxy.send("tools/call", 1, name="slow")
        assert proxy.receive()["method"] == "has/begun"
        proxy.process.send_signal(number := getattr(signal, name))
        assert proxy.process.wait(60) == 128 + number
        os.set_blocking(proxy.process.stderr.fileno(), False)
        assert os.read(proxy.process.stderr.fileno(), 1000) == b"a plugin's noise\n"
        assert select.select([proxy.process.stderr], [], [], 30)[0]
        assert os.read(proxy.process.stderr.fileno(), 1) == b""  # nobody holds it any more
        assert statuses(proxy, project) == ["cancelled"]
