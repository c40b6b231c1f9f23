"""`plugward test`."""

import json
from pathlib import Path

import pytest

from tests.support import ROOT

CONFIG = """
[plugins.mask]
[plugins.notify.settings]
apprise.chat = { url_env = "PLUGWARD_TEST_NOT_SET" }
[plugins.budget.settings]
limits = [{ tools = "pay", calls = 1, window = 3600, per = "attrs.tenant" }]
[[plugins.rules.settings.rules]]
name = "large"
tools = "refund"
when = "params.amount > 100"
action = "ask"
approvers = ["role:manager"]
[[plugins.rules.settings.rules]]
tools = "night"
when = "now.getHours() < 6 && principal == 'ann'"
action = "deny"
[[plugins.rules.settings.rules]]
name = "reading"
tools = "read"
action = "allow"
"""
LARGE = '{ tool = "refund", params = { amount = 500 }, expect = "%s" }'


@pytest.fixture
def case(run):
    def case(*steps, head="", words=()):
        Path("plugward.toml").write_text(CONFIG)
        text = f'[[case]]\nname = "one"\n{head}\ncalls = [{", ".join(steps)}]'
        Path("cases.toml").write_text(text)
        return run("test", "cases.toml", *words)

    return case


def test_what_init_writes_passes_and_fills_the_inbox(run):
    run("init")
    assert run("test").out.splitlines()[-1] == "1 passed, 0 failed."
    assert not Path("plugward.db").exists()
    run("check", "delete_file", "--session", "demo")
    assert "A deletion" in run("approvals", "list").out


def test_the_example_servers_cases_pass(run):
    result = run("test", "--config", ROOT / "examples" / "server" / "plugward.toml")
    assert (result.status, result.err) == (0, ""), result.out


def test_the_clock_moves_only_when_told_and_a_step_can_name_another_caller(case):
    result = case(
        '{ tool = "night", expect = "deny", by = "rules" }',
        '{ tool = "night", principal = "bob" }',
        '{ tool = "pay" }',
        '{ tool = "pay", after = "59m", session = "other", expect = "deny", reason = "in 60 s" }',
        '{ tool = "pay", attrs = { tenant = "globex" } }',
        '{ tool = "pay", after = "61s" }',
        head='attrs = { tenant = "acme" }\nprincipal = "ann"\nat = 2031-05-05T03:00:00Z',
    )
    assert result.status == 0, result


def test_a_case_can_begin_with_a_sub_agent_and_name_the_rule_that_allows(case):
    result = case('{ tool = "read", session = "child", parent = "test", by = "reading" }')
    assert result.status == 0, result


def test_answers_are_held_to_terms_and_can_edit_or_remember(case):
    result = case(
        LARGE % "ask",
        '{ answer = "allow", by = "ann", code = "not_entitled" }',
        '{ answer = "allow", by = "mia", roles = ["manager"], remember = { calls = 1 } }',
        *[LARGE % "allow"] * 2,
        LARGE % "pending",
        '{ answer = "deny", by = "mia", roles = ["manager"] }',
        LARGE % "deny",
    )
    assert result.status == 0, result


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([LARGE % "allow"], "policy rules/large: ask"),
        (['{ tool = "refund", expect = "deny" }'], "not by rule_error"),
        (['{ tool = "get", by = "reading" }'], "allowed by 'reading'"),
        (['{ tool = "pya", expect = "deny" }'], "but it was allowed"),
        (['{ tool = "get", result = "a@example.com", shown = "a@example.com" }'], 'not "[email]"'),
        (['{ tool = "get" }', '{ answer = "allow" }'], "nothing to answer"),
        ([LARGE % "ask", '{ answer = "allow" }'], "(not_entitled)"),
        ([LARGE % "ask", '{ answer = "allow", roles = ["manager"], code = "x" }'], "to be refused"),
    ],
)
def test_a_case_that_fails_says_where_and_why(case, steps, said):
    result = case(*steps)
    assert (result.status, said in result.out) == (1, True), result
    report = json.loads(case(*steps, words=["--json"]).out)
    [failure] = report["cases"]
    assert (report["passed"], report["failed"], failure["step"]) == (0, 1, len(steps))
    assert said in failure["explanation"]


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ('{ tool = "pay", expected = "deny" }', "expect"),
        ('{ tool = "pay", expect = "denied" }', "allow, ask, deny"),
        ('{ tool = "pay", after = "soon" }', "length of time"),
        ('{ tool = "pay", owner = "hello" }', "one of"),
        ('{ tool = "pay", expect = "deny", shown = 1 }', "only an allowed call"),
        ('{ owner = "hello" }', "makes no call"),
        pytest.param(", ".join(['{ tool = "a", after = "3650d" }'] * 900), "100 years", id="long"),
        ('"pay"', "must be a table"),
    ],
)
def test_a_mistake_in_a_file_is_named_and_nothing_runs(case, step, said):
    result = case(step)
    assert (result.status, result.out) == (1, "")
    assert said in result.err
    assert "cases.toml: case 1" in result.err


def test_a_file_without_cases_does_not_pass(run):
    run("init")
    Path("plugward.test.toml").write_text("")
    assert "no [[case]]" in run("test").err
