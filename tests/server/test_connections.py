"""Clients that stall, or come in crowds."""

import json
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack

import anyio
import httpx
import pytest

from plugward.host import Host
from plugward.sdk import Ask
from plugward.server import _connections, serve
from tests.server.support import TOKENS
from tests.support import policy

HALF_A_HEAD = b"POST /v1/check HTTP/1.1\r\nHost: x\r\n"


def head(length):
    lines = f"Authorization: Bearer {TOKENS.agent}", "Content-Type: application/json"
    return HALF_A_HEAD + "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_client_that_stalls_is_dropped_and_one_that_waits_for_us_is_not(monkeypatch):
    monkeypatch.setattr(_connections, "PATIENCE", dict.fromkeys(_connections.PATIENCE, 1))
    host = Host(":memory:", plugins=[policy(lambda call, ctx: Ask("sure?"))])
    ready, urls = anyio.create_memory_object_stream(1)

    async def client(port, data):
        stream = await anyio.connect_tcp("127.0.0.1", port)
        await stream.send(data) if data else None
        return stream

    async with ready, urls, anyio.create_task_group() as group:
        group.start_soon(
            lambda: serve(host, port=0, authenticate=TOKENS, on_ready=ready.send_nowait)
        )
        port = int((await urls.receive()).rpartition(":")[2])
        body = json.dumps({"session_key": "s", "tool": "t", "params": {}, "wait": 300}).encode()
        async with await client(port, head(len(body)) + body) as waiting:
            for stream in [await client(port, d) for d in (b"", HALF_A_HEAD, head(9) + b"{")]:
                async with stream:
                    with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
                        await stream.receive()
            [approval] = await host.approvals.pending()
            await host.approvals.resolve(approval.id, allow=True, by="ada")
            assert (await waiting.receive()).startswith(b"HTTP/1.1 200")
        group.cancel_scope.cancel()


def test_more_stalled_clients_than_it_may_open_files_shut_nobody_out(tmp_path):
    (tmp_path / "plugward.toml").write_text("plugins.budget.settings.limits = [{ calls = 1 }]")
    with (
        subprocess.Popen(
            [sys.executable, "-m", "plugward.cli", "serve", "--port", "0", "--json"],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300)),
        ) as server,
        ExitStack() as stack,
    ):
        stack.callback(server.kill)
        url = httpx.URL(json.loads(server.stdout.readline())["url"])
        for _ in range(400):
            stack.enter_context(socket.create_connection((url.host, url.port))).send(HALF_A_HEAD)
        assert httpx.get(url.join("/health"), timeout=60).status_code == 200
        server.kill()
        assert server.stderr.read() == b""
