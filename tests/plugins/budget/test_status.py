"""What the model, the operator and a UI are told."""

import json

import pytest

from tests.plugins.budget.support import host_with
from tests.support import KEY, Clock, cli

SUM = {"param": "amount", "total": 100, "window": 3600}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("window", "amount", "end"),
    [
        (3600, 40, "needs 40; enough comes back in 2400 s, at 2030-01-01T01:00:00Z"),
        (3600, 80, "needs 80; enough comes back in 3000 s, at 2030-01-01T01:10:00Z"),
        (3600, 101, "needs 101; it can never fit"),
        (None, 40, "needs 40; no more comes by waiting"),
    ],
)
async def test_a_denial_says_what_is_left_and_when_enough_comes(window, amount, end):
    async with host_with(SUM | {"window": window}, clock=(clock := Clock())) as host:
        for spent in (32.5, 30.0):
            await host.check(KEY, "pay", {"amount": spent})
            clock.advance(600)
        denied = await host.check(KEY, "pay", {"amount": amount})
    assert denied.reason.endswith(f"with 62.5 used and 37.5 left; this call {end}")


@pytest.mark.anyio
async def test_a_sessions_slot_has_plain_numbers():
    limits = (
        SUM | {"name": "pay"},
        {"calls": 5, "tools": "x"},
        {"calls": 9, "per": "all"},
        {"repeats": 3},
    )
    async with host_with(*limits) as host:
        await host.check(KEY, "pay", {"amount": 62.5})
        assert (await host.sessions.get(KEY)).slots["budgetUsage"] == {
            "pay": {"used": 62.5, "limit": 100, "left": 37.5},
            "calls of x": {"used": 0, "limit": 5, "left": 5},
        }


CONFIG = """
[plugins.budget.settings]
limits = [
  { name = "own", calls = 5 },
  { name = "daily", param = "amount", total = 250, window = 86400, per = "attrs.tenant" },
  { name = "payee", calls = 2, per = "params.to" },
]
"""


def test_the_command_shows_used_limit_and_left(tmp_path):
    (tmp_path / "plugward.toml").write_text(CONFIG)
    call = json.dumps({"amount": 62.5, "to": "bob"})
    cli("check", "pay", call, "--session", "s", "--attr", "tenant=acme", cwd=tmp_path)

    def status(*words):
        rows = json.loads(cli("budget", "status", *words, "--json", cwd=tmp_path).stdout)
        return [[row[key] for key in ("name", "used", "limit", "left")] for row in rows]

    assert status() == [["payee", 1, 2, 1], ["daily", 62.5, 250, 187.5]]
    assert status("--session", "s", "--attr", "tenant=globex", "--param", "to=Bob") == [
        ["own", 1, 5, 4],
        ["daily", 0, 250, 250],
        ["payee", 1, 2, 1],
    ]
    table = cli("budget", "status", "--attr", "tenant=acme", cwd=tmp_path).stdout
    assert table.splitlines()[1].split()[:5] == ["daily", "tenant=acme", "62.5", "250", "187.5"]
    misspelt = cli("budget", "status", "--attr", "tenat=acme", cwd=tmp_path)
    assert (misspelt.returncode, "no limit" in misspelt.stderr) == (1, True)
