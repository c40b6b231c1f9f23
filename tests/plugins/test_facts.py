"""What `rules` remembers, its helpers, and its warnings."""

import pytest

from plugward.host import Host
from tests.plugins.test_provenance import use
from tests.plugins.test_rules import judge, load_error, rules
from tests.support import KEY

pytestmark = pytest.mark.anyio

ORDERS = {"name": "totals", "tools": "get", "key": "result.id", "value": "result.total"}
WITHIN = "!(params.id in facts.totals) || params.amount > facts.totals[params.id]"
REFUNDS = {"tools": "refund", "when": WITHIN, "action": "deny"}


async def refunds(host, id, amount, key=KEY):
    decision = await host.check(key, "refund", {"id": id, "amount": amount})
    assert decision.code in (None, "denied")
    return decision.allowed


@pytest.mark.parametrize("id", ["A1", 7])
async def test_a_refund_needs_an_order_that_was_looked_up(store, id):
    order = {"id": id, "total": 20.5}
    async with Host(store, plugins=[rules(REFUNDS, remember=[ORDERS])]) as host:
        for failure in ({"error": "torn"}, {"cancelled": True}, {"ran": False}):
            await use(host, "get", result=order, **failure)
        assert not await refunds(host, id, 5)
        await use(host, "get", key="child", parent=KEY, result=order)
        assert [await refunds(host, id, amount) for amount in (20, 21)] == [True, False]
        assert not await refunds(host, id, 5, "stranger")
        await host.sessions.reset(KEY)
        assert not await refunds(host, id, 5)


async def test_a_result_that_does_not_fit_is_handed_on_and_outdates_the_fact():
    async with Host(":memory:", plugins=[rules(REFUNDS, remember=[ORDERS])]) as host:
        await use(host, "get", result={"id": "A1", "total": 20})
        for odd in ("not found", None, [], {"id": "A1", "total": "x" * 2000}):
            assert await use(host, "get", result=odd) == odd
        assert not await refunds(host, "A1", 5)


async def test_each_item_of_a_list_gives_a_fact_and_the_latest_are_kept():
    fact = ORDERS | {"each": "result", "key": "item.id", "value": "item.total"}
    async with Host(":memory:", plugins=[rules(REFUNDS, remember=[fact])]) as host:
        await use(host, "get", result=[{"id": n, "total": 9} for n in range(600)])
        assert [await refunds(host, n, 9) for n in (99, 100, 599)] == [False, True, True]


async def test_a_deploy_needs_tests_that_passed_since_the_last_edit():
    fact = {"name": "green", "tools": "test", "when": "result.failed == 0", "forget": "edit"}
    rule = {"tools": "deploy", "when": "!has(facts.green)", "action": "deny"}
    async with Host(":memory:", plugins=[rules(rule, remember=[fact])]) as host:
        seen = []
        for tool, failed in [("read", 0), ("test", 0), ("test", 2), ("test", 0), ("edit", 0)]:
            await use(host, tool, result={"failed": failed})
            seen.append((await host.check(KEY, "deploy", {})).code)
    assert seen == ["denied", None, "denied", None, "denied"]


async def test_a_fact_that_nothing_remembers_fails_the_load():
    error = await load_error(rules(REFUNDS, remember=[ORDERS | {"name": "total"}]))
    assert "facts.totals, which nothing remembers" in error


@pytest.mark.parametrize(
    ("value", "code"),
    [
        ("https://Example.com:8443/a?b=@c", None),
        ("example.com./path", None),
        ("https://example.com@evil.example/", "denied"),
        ("https://example.com.evil.example/", "denied"),
        ("https://evil.example\\@example.com/", "rule_error"),
        ("https://exam\nple.com/", "rule_error"),
        ("file:///etc/passwd", "rule_error"),
    ],
)
async def test_url_host(value, code):
    rule = {"when": "urlHost(params.url) != 'example.com'", "action": "deny"}
    assert (await judge(rules(rule), "fetch", {"url": value})).code == code


@pytest.mark.parametrize(
    ("value", "code"),
    [
        ("/srv/app", None),
        ("/srv//app/a/../b", None),
        ("/srv/app/../secrets", "denied"),
        ("/srv/apple", "denied"),
        ("~/app", "rule_error"),
        ("app/a", "rule_error"),
        ("/srv/app/..\\..\\etc", "rule_error"),
    ],
)
async def test_in_folder(value, code):
    rule = {"when": "!inFolder(params.path, '/srv/app')", "action": "deny"}
    assert (await judge(rules(rule), "read", {"path": value})).code == code


@pytest.mark.parametrize(
    ("when", "warns"),
    [
        ("tool == 'Bash'", True),
        ("'Bash' == tool", True),
        ("tool in ['bash', 'Exec']", True),
        ("tool.startsWith('Ba')", True),
        ("urlHost(params.url) == 'Example.com'", True),
        ("tool == 'read'", True),
        ("tool == 'bash' && params.tool == 'Hammer'", False),
        ("tool == 'Bash'.lowerAscii()", False),
    ],
)
async def test_a_rule_that_can_never_match_is_reported_at_load(when, warns):
    rule = {"tools": ["bash", "exec"], "when": when, "action": "deny"}
    async with Host(":memory:", plugins=[rules(rule)]) as host:
        assert [d.code for d in host.diagnostics] == ["plugin_warning"] * warns
