"""`plugward erase`, `store tidy`, and finding sessions and decisions."""

import json
from pathlib import Path

import anyio

from plugward.host import Host

CONFIG = """
[sessions]
idle_days = 30

[plugins.budget.settings]
limits = [{ calls = 9, per = "principal", window = 60 }]
"""


def call(run, session, principal, *words):
    assert run("check", "pay", "--session", session, "--principal", principal, *words).status == 0


def test_a_dry_run_shows_what_the_erasure_then_removes(run):
    Path("plugward.toml").write_text(CONFIG)
    for session, principal in [("ours\x1b[2J", "zelda"), ("ours\x1b[2J", "bob"), ("his", "bob")]:
        call(run, session, principal)
    planned = run("erase", "--principal", "zelda", "--dry-run")
    assert (planned.status, "WOULD GO" in planned.out, "ours\\x1b[2J" in planned.out) == (
        0,
        True,
        True,
    )
    done = json.loads(run("erase", "--principal", "zelda", "--json").out)
    assert (done["sessions"], done["decisions"], done["plugins"]) == (1, 2, {"budget": 1})
    assert b"zelda" not in Path("plugward.db").read_bytes()
    assert run("erase", "--session", "his").status == 0
    assert json.loads(run("sessions", "list", "--json").out) == []
    assert run("erase").status == run("erase", "--session", "a", "--principal", "b").status == 2


def test_state_that_was_not_looked_into_is_a_failure(run):
    Path("plugward.toml").write_text(CONFIG)
    call(run, "s", "zelda")
    Path("plugward.toml").write_text('store = "plugward.db"')
    result = run("erase", "--principal", "zelda")
    assert (result.status, "budget (erase): it has state but is not loaded" in result.err) == (
        1,
        True,
    )


def test_tidy_removes_what_has_expired(run):
    async def long_ago():
        async with Host.from_config("plugward.toml", clock=lambda: 1e9) as host:
            await host.check("old", "pay", {}, principal="ada")

    Path("plugward.toml").write_text(CONFIG)
    anyio.run(long_ago)
    call(run, "new", "bob")
    assert json.loads(run("store", "tidy", "--json").out) == {
        "decisions": 0,
        "sessions": 1,
        "keys": 1,
    }


def test_children_last_activity_and_call_ids(run):
    Path("plugward.toml").write_text(CONFIG)
    call(run, "root", "ada")
    call(run, "child", "ada", "--parent", "root", "--call-id", "c1")
    call(run, "root", "ada")
    [child] = json.loads(run("sessions", "list", "--parent", "root", "--json").out)
    [record] = json.loads(run("decisions", "list", "--call-id", "c1", "--json").out)
    assert child["key"] == record["session_key"] == "child"
    shown = json.loads(run("sessions", "show", "root", "--json").out)
    assert shown["last_active"] > record["at"] > shown["updated_at"]
