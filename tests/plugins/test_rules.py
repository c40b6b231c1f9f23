"""The `rules` plugin."""

import sys

import pytest

from plugward.host import Host, LoadError, PluginConfig
from tests.support import KEY, Clock, budget

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the plugin is synchronous, and keeps no state


def rules(*entries, **settings):
    return PluginConfig("rules", settings={"rules": list(entries), **settings})


async def judge(plugin, tool, params=None, **options):
    async with Host(":memory:", plugins=[plugin], clock=Clock()) as host:
        decision = await host.check(KEY, tool, params or {}, **options)
        return await host.decisions.get(decision.id)


async def load_error(plugin):
    with pytest.raises(LoadError) as caught:
        await judge(plugin, "any")
    return str(caught.value)


LADDER = rules(
    {"name": "small", "tools": "pay*", "when": "params.amount <= 10", "action": "allow"},
    {"tools": "pay*", "when": "params.amount > 1000", "action": "deny", "reason": "too much"},
    {"tools": ["pay*", "refund"], "action": "ask", "reason": "Money moves"},
    {"tools": "read_*", "action": "allow"},
    default="deny",
)


@pytest.mark.parametrize(
    ("tool", "amount", "outcome", "rule", "reason"),
    [
        ("pay", 10, "allow", None, None),
        ("PAY_out", 10.5, "pending", "rule 3", "waiting for approval: Money moves"),
        ("pay", 1001, "deny", "rule 2", "too much"),
        ("refund", 1, "pending", "rule 3", "waiting for approval: Money moves"),
        ("read_file", 1, "allow", None, None),
        ("exec", 1, "deny", "default", "no rule allows this call"),
    ],
)
async def test_the_first_rule_that_matches_decides(tool, amount, outcome, rule, reason):
    record = await judge(LADDER, tool, {"amount": amount})
    assert (record.outcome, record.policy_id, record.reason) == (outcome, rule, reason)
    assert sum(step.verdict != "none" for step in record.steps) == 1


@pytest.mark.parametrize(("default", "outcome"), [("allow", "allow"), ("ask", "pending")])
async def test_the_default_takes_what_no_rule_does(default, outcome):
    plugin = rules({"tools": "exec", "action": "deny"}, default=default)
    assert (await judge(plugin, "read")).outcome == outcome
    assert (await judge(plugin, "exec")).reason == "exec is denied by rule 1"


async def test_an_allow_does_not_overrule_another_plugin():
    async with Host(":memory:", plugins=[rules({"action": "allow"}), budget(0)]) as host:
        assert (await host.check(KEY, "pay", {})).plugin_id == "budget"


async def test_a_question_shows_its_condition_and_expires_when_the_rule_says():
    plugin = rules({"action": "ask", "when": "size(params) == 0", "expires_in": 60})
    async with Host(":memory:", plugins=[plugin]) as host:
        await host.check(KEY, "pay", {})
        [approval] = await host.approvals.pending()
    assert (approval.expires_at - approval.requested_at).total_seconds() == 60
    assert approval.asks[0].description == "size(params) == 0"


@pytest.mark.parametrize(
    "when",
    [
        "tool == 'pay'",
        f"session_key == '{KEY}' && principal == 'ada' && call_id == null",
        "now == timestamp('2030-01-01T00:00:00Z')",
        "params.to.exists(x, x.mail.lowerAscii().endsWith('@example.com'))",
        "params.?missing.orValue(0) == 0 && !has(params.missing)",
        "params.note.matches('^é.$')",
        "params.urgent",
    ],
)
async def test_a_condition_sees_the_whole_call(when):
    params = {"to": [{"mail": "A@EXAMPLE.com"}], "note": "é😀", "urgent": True}
    for text, code in [(when, "denied"), (f"!({when})", None)]:
        record = await judge(
            rules({"when": text, "action": "deny"}), "Pay", params, principal="ada"
        )
        assert record.code == code


@pytest.mark.parametrize("action", ["allow", "deny", "ask"])
@pytest.mark.parametrize(
    ("when", "params", "cause"),
    [
        ("params.amount > 100", {}, "Key not found"),
        ("params.amount > 100", {"amount": "5000"}, "No matching overloads"),
        ("params.amount > 100", {"amount": 10**30}, "out of range"),
        ("params.force", {"force": "true"}, "it gave string"),
        ("params.account + 0 in [1, 2]", {"account": "1"}, "No matching overloads"),
        ("params.amount", {"amount": 1}, "it gave int"),
        ("params.items.all(x, x > 0)", {"items": [1] * 20_000}, "budget exceeded"),
        ("params.line.contains('rm')", {"line": "ls\0; rm"}, "NUL"),
        ("'safe' in params.flags[0]", {"flags": [{"safe\0not": 1}]}, "NUL"),
    ],
)
async def test_a_condition_that_fails_denies_as_a_fault(action, when, params, cause):
    record = await judge(rules({"name": "odd", "when": when, "action": action}), "pay", params)
    assert (record.outcome, record.code, record.policy_id) == ("deny", "rule_error", "odd")
    assert record.fault
    assert cause in record.steps[0].traceback


@pytest.mark.parametrize("when", ["params.x == true", "params.x in [1, 2]", "!(params.x != 1)"])
async def test_equality_with_another_type_is_false_and_no_fault(when):
    record = await judge(rules({"when": when, "action": "deny"}), "pay", {"x": "1"})
    assert record.outcome == "allow"


async def test_a_rule_that_is_never_reached_cannot_fail():
    plugin = rules(
        {"when": "!has(params.amount)", "action": "allow"},
        {"when": "params.amount > 100", "action": "deny"},
    )
    assert (await judge(plugin, "pay")).outcome == "allow"


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"when": "params.amount >"}, "the `when` of rule 2 does not compile: 1:16"),
        ({"name": "big", "when": "parms.x"}, "the `when` of big does not compile: 1:6: undeclared"),
        ({"when": ""}, "the `when` of rule 2 does not compile"),
        ({"when": "size(params)"}, "the `when` of rule 2 gives int"),
        ({"tools": []}, "rules[1].tools"),
        ({"tools": " "}, "rule 2: a tool pattern is blank"),
        ({"action": "block"}, "rules[1].action"),
        ({"tool": "x"}, "did you mean 'tools'"),
        ({"name": "first"}, "'first' is already registered"),
        ({"tools": ["rm", "READ_secret*"]}, "rule 2 can never apply to 'read_secret*'"),
    ],
)
async def test_a_bad_rule_stops_the_load_and_is_named(rule, message):
    first = {"name": "first", "tools": "read_*", "action": "allow"}
    assert message in await load_error(rules(first, {"action": "deny", **rule}))


async def test_an_allow_below_a_broader_denial_is_refused_too():
    plugin = rules({"action": "deny"}, {"tools": "read", "action": "allow"})
    assert "rule 2 can never apply to 'read'" in await load_error(plugin)


@pytest.mark.parametrize(("first", "second"), [("a?", "a*"), ("a*", "*"), ("*]", "[ab]")])
async def test_a_rule_that_is_only_partly_covered_loads(first, second):
    plugin = rules({"tools": first, "action": "allow"}, {"tools": second, "action": "deny"})
    assert (await judge(plugin, "b" if first == "a*" else "a")).policy_id == "rule 2"


async def test_only_a_condition_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    assert (await judge(rules({"action": "deny"}), "pay")).code == "denied"
    message = await load_error(rules({"when": "true", "action": "deny"}))
    assert "pip install 'plugward[rules]'" in message
