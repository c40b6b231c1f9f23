import json
from pathlib import Path

import pytest

CONFIG = """
[[plugins.rules.settings.rules]]
when = "attrs.tenant == '007' && attrs.level > 3"
action = "ask"
"""


@pytest.fixture(autouse=True)
def config(run):
    Path("plugward.toml").write_text(CONFIG)


def test_attrs_go_from_a_check_to_its_approval_its_record_and_its_erasure(run):
    words = "--session", "s", "--attr", "tenant=007", "--attr", "level:=4", "--json"
    held = json.loads(run("check", "pay", *words).out)
    assert (held["outcome"], held["attrs"]) == ("pending", {"tenant": "007", "level": 4})
    line = {"session": "t", "tool": "gpt-5", "kind": "model", "attrs": {"tenant": "a=b"}}
    Path("calls.jsonl").write_text(json.dumps(line))
    assert run("check", "--file", "calls.jsonl").status == 0

    def listed(*filters):
        return [r["tool"] for r in json.loads(run("decisions", "list", *filters, "--json").out)]

    assert (listed("--attr", "level=4"), listed("--attr", "tenant=a=b")) == (["pay"], ["gpt-5"])
    assert listed("--kind", "model") == ["gpt-5"]
    assert '"tenant": "007"' in run("explain", held["id"]).out
    assert '"tenant": "007"' in run("approvals", "show", held["approval_id"]).out
    assert json.loads(run("erase", "--attr", "tenant=007", "--json").out)["approvals"] == 1
    assert listed() == ["gpt-5"]


@pytest.mark.parametrize("words", [["tenant"], ["=acme"], ["a:=nope"], ["a=1", "a=2"]])
def test_a_malformed_attr_is_a_usage_error(run, words):
    result = run("check", "pay", "--session", "s", *(f"--attr={word}" for word in words))
    assert (result.status, "--attr" in result.err) == (2, True)
