"""`expand_env`: `${NAME}` in the config."""

import os

import pytest

from tests.support import cli

RULES = """
[plugins.rules.settings]
rules = [
  { tools = "pay", when = "params.to == '${BOSS}'", action = "deny", reason = "Not to ${BOSS}" },
  { tools = "echo", when = "params.text == '$${BOSS}'", action = "deny" },
]
"""
ENV = os.environ | {"BOSS": "Ada@Example.com"}


def run(folder, config, *words, env=ENV):
    (folder / "plugward.toml").write_text(config)
    return cli(*words, cwd=folder, env=env)


def test_a_variable_is_expanded_and_its_value_stays_out_of_output(tmp_path):
    config = "expand_env = true\n" + RULES
    denied = run(tmp_path, config, "check", "pay", '{"to": "Ada@Example.com"}', "--session", "s")
    assert denied.returncode == 3 and "Not to ${BOSS}" in denied.stdout
    literal = run(tmp_path, config, "check", "echo", '{"text": "${BOSS}"}', "--session", "s")
    assert literal.returncode == 3
    for words in (["plugins", "list", "--json"], ["doctor"], ["decisions", "list"]):
        done = run(tmp_path, config, *words)
        assert done.returncode == 0 and "example.com" not in (done.stdout + done.stderr).lower()


@pytest.mark.parametrize(
    "rest",
    [
        'plugins.rules.mode = "${BOSS}"',
        'plugins.rules.settings.rules = [{ action = "deny", when = "${BOSS} ((" }]',
        'plugins.rules.settings.rules = [{ action = "deny", tools = "${BOSS}, b" }]',
    ],
)
def test_an_error_does_not_quote_a_value(tmp_path, rest):
    done = run(tmp_path, f"expand_env = true\n{rest}", "check", "pay", "--session", "s")
    assert done.returncode == 1 and "example.com" not in done.stderr.lower()


@pytest.mark.parametrize("value", [None, ""])
def test_a_missing_variable_is_an_error(tmp_path, value):
    env = os.environ if value is None else os.environ | {"BOSS": value}
    done = run(tmp_path, "expand_env = true\n" + RULES, "check", "pay", "--session", "s", env=env)
    assert done.returncode == 1 and "BOSS is not set" in done.stderr


def test_without_the_key_a_reference_gets_a_diagnostic(tmp_path):
    assert "${BOSS} is taken as it is written" in run(tmp_path, RULES, "doctor").stdout
