"""`plugward mcp-proxy --url`, between the SDK's client and its HTTP server on loopback."""

import os
import socket
import subprocess
import sys

import pytest

from tests.adapters.drivers import group, require
from tests.support import cli

pytestmark = group("mcp")

SERVER = """
import gc, socket, sys; gc.disable()  # it would go through all the imports, again and again
from typing import Annotated
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import Field
from starlette.responses import Response

server = MCPServer("shop")
server.resource("shop://hours", name="hours")(lambda: "9 to 5")

Till = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Till"})]

@server.tool()
async def pay(till: Till, ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    return f"{till} took card 4111 1111 1111 1111"

inner = server.streamable_http_app()

async def app(scope, receive, send):
    if scope["type"] == "http" and (b"authorization", b"Bearer s3same") not in scope["headers"]:
        return await Response(status_code=401)(scope, receive, send)
    await inner(scope, receive, send)

listener = socket.socket(fileno=int(sys.argv[1]))
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
"""
CONFIG = """
plugins.budget.settings.limits = [{ tools = "pay", calls = 1 }]
plugins.mask.settings.find = ["cards"]
"""
HEADER = "--header", "Authorization: Bearer ${TOKEN}"
PING = '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n'


@pytest.fixture(scope="module")
def url():
    require("mcp")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SERVER, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            server.kill()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "plugward.toml").write_text(CONFIG)
    return tmp_path


def proxy(project, *words, token="s3same"):
    from mcp import StdioServerParameters

    words, env = ["-m", "plugward.cli", "mcp-proxy", *words], os.environ | {"TOKEN": token}
    return StdioServerParameters(command=sys.executable, args=words, cwd=project, env=env)


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_remote_server_is_guarded_under_both_protocols(url, project, mode):
    from mcp import Client

    async def on_progress(*report):
        progress.append(report[:2])

    progress = []
    async with Client(proxy(project, "--url", url, *HEADER), mode=mode) as client:
        assert (client.protocol_version < "2026") == (mode == "legacy")
        assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"
        paid = await client.call_tool("pay", {"till": "Süd"}, progress_callback=on_progress)
        denied = await client.call_tool("pay", {"till": "Süd"})
    assert paid.content[0].text.startswith("Süd took card")
    assert "4111 1111" not in paid.model_dump_json()
    assert progress == [(1, 2)]
    assert denied.is_error and "budget spent" in denied.content[0].text


@pytest.mark.anyio
async def test_a_wrong_token_is_named_and_not_shown(url, project, capfd):
    from mcp import Client, stdio_client

    wrong = stdio_client(proxy(project, "--url", url, *HEADER, token="hunter2"), errlog=sys.stderr)
    with pytest.raises(Exception, match=r"error response|unhandled errors"):
        async with Client(wrong):
            pass
    printed = capfd.readouterr().err
    assert "401; check --header" in printed and "hunter2" not in printed


def test_a_server_that_is_down_fails_the_request_and_not_the_proxy(project):
    require("mcp")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?key=hunter2"
        done = cli("mcp-proxy", "--url", down, cwd=project, input=PING)
    assert done.returncode == 0
    assert '"error"' in done.stdout and "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("words", "token", "why"),
    [
        ([], "t", "either a COMMAND"),
        (["--url", "http://localhost/", "--", "true"], "t", "either a COMMAND"),
        ([*HEADER, "true"], "t", "either a COMMAND"),
        (["--url", "localhost/mcp"], "t", "http://"),
        (["--url", "http://localhost/", *HEADER], "", "TOKEN is not set"),
        (["--url", "http://localhost/", *HEADER], "hunter2\nX-Admin: 1", "one line"),
        (["--url", "http://localhost/", "--header", "hunter2"], "t", "write it as"),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_sent(project, words, token, why):
    require("mcp")
    done = cli("mcp-proxy", *words, cwd=project, env=os.environ | {"TOKEN": token})
    assert done.returncode == 2
    assert why in done.stderr and "hunter2" not in done.stderr
