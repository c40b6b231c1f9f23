"""Votes, edits, standing grants and operators from the command line."""

import json
from functools import partial

import pytest

from tests.support import cli

CONFIG = """
[plugins.rules.settings]
rules = [
  { tools = "pay", action = "ask", approvers = ["role:manager"], quorum = 2 },
  { tools = "send", action = "ask" },
  { tools = "refund", action = "ask", approvers = ["role:manager"], not_requester = true },
]
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "plugward.toml").write_text(CONFIG)
    return partial(cli, cwd=tmp_path)


def check(run, tool, **params):
    return json.loads(run("check", tool, json.dumps(params), "--session", "s", "--json").stdout)


def test_two_managers_and_an_edit(run):
    assert run("operators", "add", "ada", "--role", "manager").stdout.startswith("pwo_")
    assert "already an operator" in run("operators", "add", "Ada").stderr
    assert run("operators", "list").stdout.splitlines()[1].split()[:3] == [
        "ada",
        "manager",
        "answer",
    ]
    id = check(run, "pay", amount=500)["approval_id"]
    allow = partial(run, "approvals", "allow", id)
    assert "needs 2 different people, each role:manager" in allow("--by", "eve").stderr
    assert "write amount:=JSON" in allow("--by", "ada", "--set", "amount=50").stderr
    assert "still waits" in allow("--by", "ada", "--set", "amount:=50").stdout
    assert "add --revision" in allow("--by", "bo", "--role", "manager").stderr
    shown = run("approvals", "show", id).stdout
    assert ("ORIGINAL PARAMS" in shown, "ada (manager) edited and agreed" in shown) == (True, True)
    assert "as edited" in allow("--by", "bo", "--role", "manager", "--revision", "1").stdout
    ran = check(run, "pay", amount=500)
    assert ran["params"] == {"amount": 50}
    assert "edited by: ada" in run("explain", ran["id"]).stdout
    assert [run("operators", "remove", "ada").returncode for _ in range(2)] == [0, 1]


def test_a_standing_grant_is_shown_before_it_is_given(run):
    id = check(run, "send", to="bob", body="hi")["approval_id"]
    assert "with exactly the same params" in run("approvals", "show", id).stdout
    words = "approvals", "allow", id, "--calls", "4", "--for", "2h", "--same", "to"
    unconfirmed = run(*words)
    assert (unconfirmed.returncode, "the same to, and any body" in unconfirmed.stderr) == (1, True)
    assert run(*words, "--yes").returncode == 0
    assert check(run, "send", to="bob", body="again")["grant_id"] == id
    assert run("approvals", "grants").stdout.splitlines()[1].split()[2] == "3"
    assert run("approvals", "revoke", id).returncode == 0
    again = check(run, "send", to="bob", body="and again")
    run("approvals", "deny", again["approval_id"], "--by", "ada")
    _, spent, waited, refusal = run("decisions", "list").stdout.splitlines()[1:]
    assert "refused by ada" in refusal
    assert ("now refused" in waited, "under a standing grant" in spent) == (True, True)


def test_a_refused_vote_says_how_to_meet_the_terms(run):
    allow = partial(run, "approvals", "allow", check(run, "refund")["approval_id"], "--by", "mia")
    refused = allow().stderr
    assert "it needs role:manager, other than the requester; say who answers with --by" in refused
    assert "--role or `plugward operators add`" in refused
    assert "operators add" not in allow("--role", "clerk").stderr
    assert allow("--role", "manager").returncode == 0
