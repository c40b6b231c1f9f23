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
    for name in ("app.py", "large_payments.py", "plugward.toml"):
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

    def post(path, **body):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", path, json.dumps(body), {"content-type": "application/json"})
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


def test_two_workers_share_the_budget_and_the_approvals(post, tmp_path):
    def paid():
        return (tmp_path / "payments.log").read_text().split()

    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda _: post("/chat/ann", message="pay 3"), range(20)))
        assert paid() == ["3"] * 5
        assert sum("budget spent" in answer["reply"] for answer in answers) == 15

        paused = post("/chat/bob", message="pay 7 and 500")
        assert post(paused["resume"])["approvals"] == paused["approvals"]
        assert cli("approvals", "allow", *paused["approvals"], cwd=tmp_path).returncode == 0
        replies = [answer["reply"] for answer in pool.map(post, [paused["resume"]] * 4)]
    assert paid()[5:] == ["7", "500"]
    assert sum("Paid 500." in reply for reply in replies) == 1
