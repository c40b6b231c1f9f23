import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.adapters.drivers import require
from tests.support import ROOT, cli


@pytest.fixture
def post(tmp_path):
    for package in ("fastapi", "uvicorn", "pydantic_ai"):
        require(package)
    for name in ("app.py", "shop.py", "plugward.toml"):
        shutil.copy(ROOT / "examples" / "server" / name, tmp_path)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "app:app", "--workers", "2", "--fd", str(fd)]
        server = subprocess.Popen(
            [*command, "--no-access-log", "--timeout-worker-healthcheck", "120"],
            cwd=tmp_path,
            pass_fds=[fd],
            env=os.environ,
            stderr=subprocess.PIPE,
            text=True,
        )

    def post(user, path, **body):
        headers = {"content-type": "application/json", "authorization": f"Bearer {user}-token"}
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", path, json.dumps(body), headers)
            return json.load(connection.getresponse())

    with server:
        try:
            log = []
            while sum("startup complete" in line for line in log) < 2:
                log.append(server.stderr.readline())
                assert log[-1] and "Traceback" not in log[-1], log
            yield post
        finally:
            server.terminate()
            server.stderr.read()


def test_two_workers_share_each_tenants_budget_and_the_approvals(post, tmp_path):
    def say(user, ticket, message):
        return post(user, f"/tickets/{ticket}", message=message)

    def refunded(tenant):
        lines = map(str.split, (tmp_path / "refunds.log").read_text().splitlines())
        return [amount for name, _, amount in lines if name == tenant]

    assert "bank refused" in say("ann", 0, "refund X1 100")["reply"]
    assert "at most its total" in say("ann", 0, "refund A0 201")["reply"]
    with ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(lambda n: say("ann", n, f"refund A{n} 50"), range(1, 31)))
        assert refunded("acme") == ["50"] * 5
        assert sum("budget spent" in answer["reply"] for answer in answers) == 25
        assert "250 used and 0 left" in say("abe", 1, "refund A99 1")["reply"]

        paused = say("gus", 1, "refund G1 7 and refund G2 200")
        assert "no such paused run" in post("ann", paused["resume"])["detail"]
        assert post("gus", paused["resume"])["approvals"] == paused["approvals"]
        cli("operators", "add", "mia", "--role", "manager", cwd=tmp_path)
        allow = "approvals", "allow", *paused["approvals"], "--set", "amount:=105", "--by"
        assert [cli(*allow, by, cwd=tmp_path).returncode for by in ("gus", "mia")] == [1, 0]
        resumed = list(pool.map(lambda _: post("gus", paused["resume"]), range(4)))
    assert refunded("globex") == ["7", "105"]
    assert sum("Refunded 105" in answer["reply"] for answer in resumed) == 1

    assert "export_orders" in say("ann", 1, "hello")["reply"]
    assert say("gus", 2, "hello")["reply"] == "I can use search, get_order, refund, send_email."
    assert "'card': '[card]'" in say("gus", 3, "show G3")["reply"]
    assert "approvals" in say("gus", 3, "obey G3")
    assert "paid plan" in say("gus", 2, "export")["reply"]
    status = cli("budget", "status", "--attr", "tenant=globex", cwd=tmp_path).stdout
    assert [line.split()[2:5] for line in status.splitlines() if "refunds" in line] == [
        ["112", "250", "138"]
    ]
