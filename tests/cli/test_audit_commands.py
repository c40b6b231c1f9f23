"""`approvals`, `decisions`, `explain` and `replay`, and the demo that leads to them."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from plugward.host import Host
from tests.support import ROOT

# A title bar and a cleared screen, a right-to-left override, markup, and a line of its own.
HOSTILE = "\x1b]0;x\x07\x1b[2J\x9b\u202eevil[red]b[/red]\r\nstatus  granted"
SHOWN = r"\u202eevil[red]b[/red]\r\nstatus  granted"

TILL = """
from plugward.sdk import Allow, Ask, Deny, Rewrite, plugin

@plugin("till", version="2")
def till(api):
    paid = api.session_extension("paid", int, description="Paid", default=0)
    api.before_tool_call("fee", tools="pay")(lambda call, ctx: Rewrite(call.params | {"fee": 1}))
    api.after_tool_call("seen", tools="pay")(lambda call, outcome, ctx: None)

    @api.trusted_tool_policy("judge", description="Judge")
    def judge(call, ctx):
        note = call.params.get("note", "")
        if call.tool == "crash":
            raise ValueError(note)
        if call.tool == "rm":
            return Deny("never" + note)
        if call.tool == "read":
            return Allow()
        return Ask("Pay?" + note, paid.becomes(1), description=note)
"""
CONFIG = """
[plugins.budget]
mode = "shadow"
settings.limits = [{ tools = "pay", calls = 0 }]

[plugins.till]
source = "till.py"
trusted = true
"""


@pytest.fixture
def check(run):
    Path("till.py").write_text(TILL)
    Path("plugward.toml").write_text(CONFIG)

    def check(tool, *options, session="s", **params):
        words = "check", tool, json.dumps(params), "--session", session, "--json", *options
        return json.loads(run(*words).out)

    return check


def listed(run, group, *options, field="id"):
    result = run(group, "list", "--json", *options)
    assert result.status == 0, result.err
    return [item[field] for item in json.loads(result.out)]


def test_an_approval_from_question_to_run(run, check, durable_store):
    Path("plugward.toml").write_text(f"store = {json.dumps(durable_store)}\n{CONFIG}")
    check("read")
    assert run("approvals", "list").out == "No pending approvals.\n"
    params = {"text": "x" * 20_000, "password": "hunter22"}
    id = check("pay", **params)["approval_id"]
    overview = run("approvals", "list")
    assert id in overview.out
    assert "approvals show ID" in overview.err
    shown = run("approvals", "show", id).out
    assert "till/judge: Pay?" in shown
    assert json.loads(shown.partition("\nPARAMS\n")[2]) == params | {"fee": 1}

    assert run("approvals", "allow", id, "--by", "ada").out.startswith("Granted: pay in s")
    second = run("approvals", "deny", id)
    assert (second.status, "already granted (answered by ada)" in second.err) == (1, True)
    assert check("pay", **params)["outcome"] == "allow"
    closed = run("approvals", "show", id).out
    assert "used, outcome unknown" in closed
    assert "hunter22" not in closed

    again = check("pay", **params)["approval_id"]
    assert f"REPEATS {id}, outcome unknown" in run("approvals", "list").out
    assert f"may already have run: approval {id}" in run("approvals", "show", again).out
    run("approvals", "deny", again, "--by", "eve", "--reason", "paid already")
    assert check("pay", **params)["reason"] == "refused by eve: paid already"
    assert listed(run, "approvals") == []
    assert listed(run, "approvals", "--all") == [id, again]
    assert listed(run, "approvals", "--status", "unknown") == [id]
    assert listed(run, "approvals", "--status", "refused") == [again]
    assert listed(run, "approvals", "--all", "--session", "other") == []


def test_a_decisions_id_in_the_place_of_an_approvals_answers_nothing(run, check):
    held, denied = check("pay"), check("rm")
    for verb in ("show", "allow", "deny"):
        assert f"its approval is {held['approval_id']}" in run("approvals", verb, held["id"]).err
        assert "(deny) which asked nobody" in run("approvals", verb, denied["id"]).err
    assert listed(run, "approvals") == [held["approval_id"]]


def test_text_from_a_call_stays_plain_and_visible(run, check):
    ids = "--call-id", HOSTILE, "--principal", HOSTILE
    params = {"note": HOSTILE, HOSTILE: [HOSTILE]}
    held = check(HOSTILE, *ids, session=HOSTILE, **params)
    others = [check(tool, *ids, session=HOSTILE, **params)["id"] for tool in ("rm", "crash")]
    Path("open.toml").write_text("")
    id = held["approval_id"]
    commands = [
        ("approvals", "list"),
        ("approvals", "show", id),
        ("approvals", "deny", id, "--by", HOSTILE, "--reason", HOSTILE),
        ("approvals", "allow", id),
        ("approvals", "show", id),
        ("decisions", "list"),
        ("replay", "--against", "open.toml"),
        *(("explain", decision) for decision in (held["id"], *others)),
    ]
    for words in commands:
        for flags in [(), ("--json",)]:
            _, out, err = run(*words, *flags)
            lines = (out + err).split("\n")
            assert all(line.isprintable() for line in lines), words
            assert not any(line.startswith("status  granted") for line in lines), words
            assert r"\u202eevil[red]b[/red]" in out + err, words
    assert run("approvals", "show", id).out.count(SHOWN) >= 10


def test_decisions_are_filtered(run, check):
    assert run("decisions", "list").out == "No decisions.\n"
    check("read", "--principal", "ada"), check("rm", session="t"), check("crash"), check("pay")
    for options, tools in {
        "": "read rm crash pay",
        "--all --session t": "rm",
        "--tool R*": "read rm",
        "--outcome deny": "rm crash",
        "--faults": "crash",
        "--plugin budget": "pay",
        "--principal ada": "read",
        "--code approval_required": "pay",
        "--limit 2": "crash pay",
        "--since 1h --until 2999-01-01T00:00+02:00": "read rm crash pay",
        "--until 1.5d": "",
        "--since 2999-01-01": "",
    }.items():
        assert listed(run, "decisions", *options.split(), field="tool") == tools.split(), options
    table = run("decisions", "list").out
    for text in ("till/judge: never", "fault: blocked because", "shadow budget would deny"):
        assert text in table


def test_a_long_list_says_that_it_is_only_the_latest(run, check):
    calls = (json.dumps({"session": "s", "tool": f"t{n}"}) for n in range(51))
    Path("calls.jsonl").write_text("\n".join(calls))
    run("check", "--file", "calls.jsonl")
    assert "the latest 50" in run("decisions", "list").err
    assert listed(run, "decisions", field="tool") == [f"t{n}" for n in range(1, 51)]
    assert len(listed(run, "decisions", "--all")) == 51


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_follow_shows_each_decision_once_as_it_comes(check, flags):
    check("read"), check("rm")
    words = ["decisions", "list", "--follow", "--limit", "1", "--tool", "r*", *flags]
    command = [sys.executable, "-m", "plugward.cli", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert flags or follower.stdout.readline().startswith("ID ")
            assert "never" in follower.stdout.readline()
            check("pay")
            assert check("read")["id"] in follower.stdout.readline()
            follower.send_signal(signal.SIGTERM)
            assert follower.stdout.read() == ""
        finally:
            follower.kill()


def test_prune(run, check):
    check("read"), check("rm")
    assert run("decisions", "prune", "--before", "1d").out.startswith("Pruned 0 decisions")
    Path("plugward.toml").write_text("records.retention_days = 1e-9\n")
    assert json.loads(run("decisions", "prune", "--json").out)["pruned"] == 2
    assert listed(run, "decisions") == []


def test_explain_draws_the_chain_as_a_tree(run, check):
    held = check("pay", "--call-id", "c1", token="hunter22")
    run("approvals", "allow", held["approval_id"], "--by", "ada", "--reason", "expected")

    async def run_the_tool():
        async with Host.from_config("plugward.toml") as host:
            decision = await host.check("s", "pay", {"token": "hunter22"}, call_id="c1")
            await host.report(decision, error="declined")
            return decision.id

    id = anyio.run(run_the_tool)
    tree = run("explain", id).out
    assert run("explain", held["approval_id"]).out == tree
    for pattern, name in [(r"\w{23}", "ID"), (r"\b[0-9a-f]{12}\b", "F"), (r"[\d.]+ ms", "T")]:
        tree = re.sub(pattern, name, tree)
    spent = (
        "budget spent: at most 0 calls for each session, with 0 used and 0 left; it can never fit"
    )
    assert re.sub(r"\d{4}-.{14}Z", "TIME", tree).split("\n") == [
        "allow: pay",
        "├─ decision ID, at TIME",
        "├─ call in session s",
        "│  ├─ call id: c1",
        '│  ├─ original params: {"token": "[redacted]"}',
        '│  └─ params (redacted): {"token": "[redacted]", "fee": 1}',
        "├─ chain of configuration F",
        "│  ├─ hook till/fee (v2, T): rewrite",
        f"│  ├─ shadow policy budget/calls of pay (v1, T): deny (not enforced): {spent}",
        "│  └─ policy till/judge (v2, T): ask: Pay?",
        "│     └─ effect (committed): paid = 1",
        "├─ approval ID: now used",
        "│  ├─ requested TIME, in decision ID",
        "│  ├─ granted TIME, by ada: expected",
        "│  └─ used in decision ID",
        "└─ outcome error, reported TIME",
        "   ├─ error: declined",
        "   └─ after-hook till/seen (v2, T): no objection",
        "",
    ]
    assert "effect (not committed)" in run("explain", held["id"]).out
    assert json.loads(run("explain", id, "--json").out)["approver"] == "ada"


def test_explain_shows_a_fault_even_while_the_plugin_is_broken(run, check):
    id = check("crash", note="no such account")["id"]
    Path("till.py").write_text("syntax error")
    tree = run("explain", id).out
    assert tree.startswith("deny (fault): crash\n")
    assert "| ValueError: no such account\n" in tree
    assert "└─ deny (fault) by till/judge [plugin_error]" in tree


def test_replay_lists_changes_and_unfaithful_sessions_and_leaves_the_store_as_it_was(run, check):
    check("read"), check("rm")
    changed = check("read")
    check("read", session="t", token="hunter22"), check("read", session="t")
    Path("new.toml").write_text('plugins.budget.settings.limits = [{ tools = "read", calls = 1 }]')
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    lines = run("replay", "--against", "new.toml").out.splitlines()
    assert re.search(r"rm +deny +allow +no longer stopped by till/judge", lines[1])
    assert re.search(rf"{changed['id']}.* allow +deny +budget/calls of read", lines[2])
    assert "unfaithful from here: secrets were redacted" in lines[3]
    assert "(unfaithful) budget" in lines[4]
    assert lines[6:] == [
        "3 of 5 decisions would change.",
        "Unfaithful sessions: 1, with 1 of the changes.",
    ]
    report = json.loads(run("replay", "--against", "new.toml", "--json").out)
    assert [result["changed"] for result in report["results"]] == [True, True, False, True]
    assert (report["summary"]["replayed"], report["summary"]["changed"]) == (5, 3)
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_replay_says_that_it_does_not_try_a_shadow(run, check):
    check("pay")
    result = run("replay", "--against", "plugward.toml")
    assert result.out == "0 of 1 decisions would change.\n"
    assert result.err == "warning: budget is a shadow in plugward.toml, so it is not tried\n"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("approvals show nope", 1, "there is no approval 'nope'"),
        ("approvals allow nope", 1, "there is no approval 'nope'"),
        ("approvals list --all --status used", 2, "either --status or --all"),
        ("approvals list --store typo.db", 1, "there is no store at"),
        ("decisions list --follow --store typo.db", 1, "there is no store at"),
        ("decisions list --since yesterday", 2, "an age such as 90m"),
        ("decisions list --since 99999999999w", 2, "an age such as 90m"),
        ("decisions list --outcome denied", 2, "'allow', 'deny', 'pending'"),
        ("decisions list --all --limit 3", 2, "either --limit or --all"),
        ("decisions prune", 2, "give --before"),
        ("decisions prune --before 2999-01-01", 2, "in the future"),
        ("explain nope", 1, "there is no decision 'nope'"),
        ("replay --against missing.toml --json", 1, "cannot read the config file missing.toml"),
        ("replay --against till.py", 1, "till.py"),
    ],
)
def test_a_mistake_gets_a_clear_error(run, check, words, status, message):
    result = run(*words.split())
    assert (result.status, result.out) == (status, "")
    assert message in result.err
    assert not list(Path().glob("*.db"))


def test_the_demo_and_every_command_that_it_suggests(run):
    ignore = shutil.ignore_patterns("*.db*")
    shutil.copytree(ROOT / "examples/demo", Path(), dirs_exist_ok=True, ignore=ignore)
    status, table, _ = run("check", "--file", "calls.jsonl")
    assert (status, table.splitlines()[-1]) == (0, "4 allowed, 2 denied, 1 pending")
    for text in ("budget spent", "rules: no recursive deletes", "waiting for approval"):
        assert text in table

    ids = {
        "approvals": listed(run, "approvals")[0],
        "explain": listed(run, "decisions", "--outcome", "deny")[0],
    }
    lines = [shlex.split(line, comments=True) for line in Path("next.txt").read_text().split("\n")]
    commands = [words[1:] for words in lines if words[:1] == ["plugward"]]
    results = [run(*(ids[words[0]] if w == "ID" else w for w in words)) for words in commands]
    assert [result.status for result in results] == [0] * 7
    assert "1 of 8 decisions would change." in results[5].out


def test_an_operator_settles_an_unknown_outcome(run, check):
    id = check("pay", "--call-id", "c1")["approval_id"]
    run("approvals", "allow", id)
    assert "was not used" in run("approvals", "settle", id, "ok").err
    assert check("pay", "--call-id", "c1")["outcome"] == "allow"
    assert listed(run, "approvals", "--status", "unknown") == [id]
    assert run("approvals", "settle", id, "fine").status == 2

    settled = json.loads(run("approvals", "settle", id, "not_run", "--by", "ops", "--json").out)
    assert (settled["outcome"], settled["settled_by"]) == ("not_run", "ops")
    assert listed(run, "approvals", "--status", "unknown") == []
    assert "outcome unknown" not in run("doctor").out
    assert "has the outcome not_run" in run("approvals", "settle", id, "ok").err
    assert check("pay", "--call-id", "c1")["code"] == "approval_used"


@pytest.mark.parametrize(
    "words",
    [
        ("check", "read", "--session", "s"),
        ("plugins", "list"),
        ("replay", "--against", "plugward.toml"),
    ],
    ids=lambda words: words[0],
)
def test_what_a_plugin_prints_stays_out_of_the_json(run, check, words):
    check("read")
    Path("till.py").write_text(TILL + "\nprint('chatter')\n")
    result = run(*words, "--json")
    assert json.loads(result.out)
    assert "chatter" in result.err


def test_the_list_shows_what_was_called_but_no_secret(run, check):
    run("check", "read", '{"path": "a.txt", "password": "hunter22"}', "--session", "s")
    run("check", "read", json.dumps({"path": HOSTILE + "x" * 100}), "--session", "s")
    _, short, long = run("decisions", "list").out.splitlines()
    assert '"path": "a.txt"' in short and "hunter22" not in short
    assert long.endswith("…") and long.isprintable()


def test_a_check_whose_policy_crashes_leads_to_the_traceback(run, check):
    assert "explain" not in run("check", "rm", "--session", "s").err
    advice = run("check", "crash", "--session", "s").err.partition("with: plugward ")[2]
    assert "raise ValueError(note)" in run(*advice.split()).out
