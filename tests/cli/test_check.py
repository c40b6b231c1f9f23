"""`plugward check`, and what it says about bad configs, stores and call files."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import cli

CONFIG = """\
# Café budget
store = "state.db"

[plugins.budget.settings]
limits = [{ tools = ["pay*"], calls = 2 }]

[plugins.rules.settings]
rules = [{ tools = ["deploy"], action = "ask", reason = "Déployer?" }]
"""
CALLS = "".join(
    json.dumps({"session": "sé", "tool": tool, "params": {"to": "Zoë\u2028😀"}}, ensure_ascii=False)
    + "\n"
    for tool in ("pay", "pay", "pay", "deploy")
)
OUTCOMES = ["allow", "allow", "deny", "pending"]


@pytest.fixture(autouse=True)
def config(run):
    Path("plugward.toml").write_text(CONFIG, encoding="utf-8")


def decisions(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_the_exit_status_tells_the_outcome(run):
    results = [run("check", tool, "--session", "s") for tool in ("pay", "pay", "pay", "deploy")]
    assert [result.status for result in results] == [0, 0, 3, 4]
    assert "budget spent" in results[2].out
    blank = run("check", "pay", '{"a": 1}', "--session", " ")
    assert (blank.status, "params" in blank.out) == (3, False)


def test_json_is_the_decision(run):
    result = run("check", "pay", '{"a": 1}', "--session", "s", "--call-id", "c", "--json")
    decision = json.loads(result.out)
    assert (decision["outcome"], decision["params"], decision["call_id"]) == (
        "allow",
        {"a": 1},
        "c",
    )


@pytest.mark.parametrize(
    "words",
    [
        ["check"],
        ["check", "pay"],
        ["check", "pay", "{oops", "--session", "s"],
        ["check", "pay", "[]", "--session", "s"],
        ["check", "pay", "--file", "calls.jsonl"],
        ["check", "--sesion", "s"],
        ["chek"],
    ],
)
def test_wrong_usage_exits_with_2_and_touches_nothing(run, words):
    result = run(*words)
    assert (result.status, result.out) == (2, "")
    assert not Path("state.db").exists()


def test_a_file_gives_a_table(run):
    Path("calls.jsonl").write_text(CALLS, encoding="utf-8")
    result = run("check", "--file", "calls.jsonl")
    header, *rows, _, summary = result.out.splitlines()
    assert (result.status, header.split()[:3]) == (0, ["LINE", "SESSION", "TOOL"])
    assert all(outcome in row for outcome, row in zip(OUTCOMES, rows, strict=True))
    assert summary == "2 allowed, 1 denied, 1 pending"


def test_calls_can_come_from_standard_input(tmp_path):
    result = cli("check", "--file", "-", "--json", cwd=tmp_path, input=CALLS)
    assert [json.loads(line)["outcome"] for line in result.stdout.splitlines()] == OUTCOMES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n\n"])
def test_files_as_people_save_them_give_the_same_result(run, encoding, end):
    Path("plugward.toml").write_bytes(CONFIG.replace("\n", end).encode(encoding))
    Path("calls.jsonl").write_bytes(CALLS.strip().replace("\n", end).encode(encoding))
    result = run("check", "--file", "calls.jsonl", "--json")
    assert (result.status, result.err) == (0, "")
    assert [(d["outcome"], d["session_key"], d["params"]) for d in decisions(result)] == [
        (outcome, "sé", {"to": "Zoë\u2028😀"}) for outcome in OUTCOMES
    ]
    assert "Déployer?" in decisions(result)[-1]["reason"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{oops", "malformed"),
        (b"[]", "Expected `object`"),
        (b'{"tool": "pay"}', "`session`"),
        (b'{"session": "s", "tool": "pay", "parms": {}}', "did you mean 'params'"),
        (b'{"session": "s", "tool": "pay", "params": 3}', "$.params"),
        (b'{"session": "caf\xe9", "tool": "pay"}', "save the file as UTF-8"),
        (
            b'{"session": "s", "tool": "pay", "params": {"a": %s}}' % (b"[" * 70 + b"]" * 70),
            "64 levels",
        ),
        (b"[" * 100_000, "nested too deeply"),
        ('{"session": "é", "tool": "pay", "params": {"a": NaN}}'.encode(), "no NaN"),
        (b'{"session": "s", "tool": "pay", "params": {"a": True}}', "true, false and null"),
        (b"# a remark", "no comments"),
    ],
    ids=range(11),
)
def test_a_bad_line_is_named_and_the_others_are_judged(run, line, cause):
    good = b'{"session": "s", "tool": "pay"}\n'
    Path("calls.jsonl").write_bytes(good + b"\n" + line + b"\n" + good)
    result = run("check", "--file", "calls.jsonl", "--json")
    assert result.status == 1
    assert [(d["line"], d["outcome"]) for d in decisions(result)] == [(1, "allow"), (4, "allow")]
    [message] = result.err.splitlines()
    assert message.startswith("error: calls.jsonl, line 3: ")
    assert cause in message


def assert_one_message(result, *parts):
    assert (result.status, result.out) == (1, "")
    [message] = result.err.splitlines()
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        (
            "calls =",
            "cals =",
            ["plugward.toml", "'budget'", "limits[0].cals", "did you mean 'calls'"],
        ),
        ("calls = 2", 'calls = "2"', ["plugward.toml", "limits[0].calls"]),
        ("plugins.budget", "plugins.budgte", ["plugward.toml", "did you mean 'budget'"]),
        ("budget.settings", "budget.setings", ["[plugins.budget]", "did you mean 'settings'"]),
        ("store =", "stor =", ["plugward.toml", "did you mean 'store'"]),
        ('"state.db"', "state.db", ["plugward.toml", "line 2", 'needs "quotes"']),
        ('"state.db"', "“state.db”", ["line 2", "left double quotation mark"]),
        ("store = ", "store =\u00a0", ["line 2", "no-break space"]),
        ("# Café", "```toml\n#", ["line 1", "Markdown fence"]),
        ("state.db", r"C:\Users\state.db", ["line 2", "'single quotes'"]),
        ("state.db", r"C:\temp\new.db", ["plugward.toml: store", "'single quotes'"]),
        ("state.db", "${DATABASE_URL}", ["plugward.toml: store", "environment variable"]),
        ("state.db", "$HOME/state.db", ["plugward.toml: store", "environment variable"]),
        ('"ask"', '"Ask"', ["rules[0].action", "the choices are: allow, ask, deny"]),
        ("calls = 2", 'calls = 2, window = "1h"', ["limits[0].window", "(seconds)"]),
        ("budget.settings", "budget", ["'limits'", "go in [plugins.budget.settings]"]),
        ("limits =", 'mode = "shadow"\nlimits =', ["`mode` goes beside `settings`"]),
        ("limits =", "check_timeout = 3\nlimits =", ["`check_timeout` goes at the top"]),
        ("limits = [", 'limits = [{ tools = "Pay*", calls = 9 }, ', ["two limits", "`name`"]),
        (CONFIG, 'plugins = ["budget"]', ["plugward.toml", "[plugins.ID]"]),
        ('"state.db"', '"mysql://ada:hunter2@db/x"', ["no store for mysql://"]),
        (
            '"state.db"',
            '"state.db"\nrecords.redact_patterns = ["("]',
            ["plugward.toml", "redact_patterns"],
        ),
    ],
)
def test_a_bad_config_gets_one_message_and_changes_nothing(run, old, new, parts):
    Path("plugward.toml").write_text(CONFIG.replace(old, new), encoding="utf-8")
    result = run("check", "pay", "--session", "s")
    assert_one_message(result, *parts)
    assert "hunter2" not in result.err
    assert [path.name for path in Path().iterdir()] == ["plugward.toml"]


@pytest.mark.parametrize("text", ["[%s]", "[\n%s\n]", '{\n"calls": [\n%s\n]}'])
def test_a_json_document_is_refused_whole(run, text):
    Path("calls.json").write_text(text % '{"session": "s", "tool": "pay"}')
    assert_one_message(run("check", "--file", "calls.json"), "calls.json", "one object a line")
    assert run("decisions", "list").out == "No decisions.\n"


def test_an_empty_call_file_gets_a_warning(run):
    Path("calls.jsonl").write_text("\n")
    assert run("check", "--file", "calls.jsonl", "--json") == (
        0,
        "",
        "warning: calls.jsonl holds no calls\n",
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_progress_counts_the_bytes_that_were_read(run, monkeypatch, encoding):
    monkeypatch.setattr("plugward.cli._output._QUIET_SECONDS", 0)
    Path("calls.jsonl").write_text(CALLS, encoding=encoding)
    result = run("check", "--file", "calls.jsonl", "--json")
    assert (len(decisions(result)), result.err) == (4, "checking: 100%\n")


def test_a_store_and_a_config_in_each_others_place_are_named(run):
    run("check", "pay", "--session", "s")
    assert_one_message(run("sessions", "list", "--config", "state.db"), "is a store")
    assert_one_message(run("sessions", "list", "--store", "plugward.toml"), "is a config file")


def test_missing_and_misencoded_files_are_named(run):
    assert_one_message(run("check", "--file", "nope.jsonl"), "nope.jsonl", "No such file")
    assert_one_message(run("check", "t", "--session", "s", "--config", "x.toml"), "x.toml")
    Path("plugward.toml").write_text(CONFIG, encoding="latin-1")
    assert_one_message(run("check", "t", "--session", "s"), "plugward.toml, line 1", "UTF-8")
    Path("plugward.toml").unlink()
    assert_one_message(run("check", "t", "--session", "s"), "plugward init")
    assert list(Path().iterdir()) == []


def test_a_damaged_or_newer_store_is_named(run):
    run("check", "pay", "--session", "s")
    with closing(sqlite3.connect("state.db")) as connection:
        connection.execute("PRAGMA user_version = 3")
    assert_one_message(run("check", "pay", "--session", "s"), "state.db", "newer Plugward")
    Path("state.db").write_text("my notes")
    assert_one_message(run("check", "pay", "--session", "s"), "state.db", "damaged")
    assert Path("state.db").read_text() == "my notes"


def test_params_over_a_limit_are_an_error(run):
    deep = '{"a": %s}' % ("[" * 70 + "]" * 70)
    assert_one_message(run("check", "pay", deep, "--session", "s"), "64 levels", "$.a[0]")


def test_text_from_a_call_cannot_act_on_the_terminal(run):
    nasty = "\x1b[2J\u202e[bold]\x9b"
    call = {"session": nasty, "tool": f"t{nasty}", "params": {nasty: nasty}}
    Path("calls.jsonl").write_text(json.dumps(call))
    for words in (
        ["check", "--file", "calls.jsonl"],
        ["sessions", "list"],
        ["sessions", "show", nasty],
    ):
        for flags in ([], ["--json"]):
            out = run(*words, *flags).out
            assert "\\u202e[bold]" in out
            assert not set(out) & set("\x1b\u202e\x9b")
