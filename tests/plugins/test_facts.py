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
        ("file:x@example.com/../../etc/passwd", "rule_error"),
        ("https://stra\u00dfe.example/", "rule_error"),
        ("http://3221225985/", "rule_error"),
        ("http://192.0.2.0x1/", "rule_error"),
        ("http://192.0.2.1/", "denied"),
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


@pytest.mark.parametrize(
    ("order", "deploys"),
    [
        ("edit edit test test", True),
        ("test edit edit test", False),
        ("test edit test", False),
        ("edit test edit test", False),
        ("edit test test edit", False),
    ],
)
async def test_tests_that_ran_beside_an_edit_give_no_fact(order, deploys):
    """A tool's first mention is its start, and the second its end."""
    fact = {"name": "green", "tools": "test", "forget": "edit"}
    rule = {"tools": "deploy", "when": "!has(facts.green)", "action": "deny"}
    async with Host(":memory:", plugins=[rules(rule, remember=[fact])]) as host:
        running = {}
        await host.sessions.upsert(KEY)
        for tool in order.split():
            if tool in running:
                await host.report(running.pop(tool), result="done")
            else:
                running[tool] = await host.check(tool, tool, {}, parent=KEY)
        assert (await host.check(KEY, "deploy", {})).allowed == deploys
        async with host.decisions.replay([rules(rule | {"name": "x"}, remember=[fact])]) as results:
            assert not any([each.changed or each.unfaithful async for each in results])


async def test_a_tool_that_forgets_its_own_fact_ends_it_by_failing():
    fact = {"name": "green", "tools": "test", "forget": ["edit", "test"]}
    rule = {"tools": "deploy", "when": "!has(facts.green)", "action": "deny"}
    async with Host(":memory:", plugins=[rules(rule, remember=[fact])]) as host:
        for error in (None, None, "exit status 1", None):
            await use(host, "test", error=error)
            assert (await host.check(KEY, "deploy", {})).allowed == (error is None)


async def test_an_item_that_does_not_fit_costs_no_other_its_fact():
    fact = ORDERS | {"each": "result", "key": "item.id", "value": "item.total"}
    async with Host(":memory:", plugins=[rules(REFUNDS, remember=[fact])]) as host:
        await use(host, "get", result=[{"id": 3, "total": 9}])
        await use(host, "get", result=[{}, {"id": 1}, {"id": 2, "total": 9}, {"id": 3, "total": 0}])
        assert [await refunds(host, n, 9) for n in (1, 2, 3)] == [False, True, False]


async def test_a_value_that_is_left_optional_does_not_withhold_the_result():
    fact = ORDERS | {"value": "result.?total"}
    async with Host(":memory:", plugins=[rules(REFUNDS, remember=[fact])]) as host:
        assert await use(host, "get", result={"id": 1}) == {"id": 1}


@pytest.mark.parametrize(
    "when",
    [
        "params.path == 'facts.txt'",
        "params.facts.count > 1",
        "params['facts'].count > 1 // not facts.count",
        r"""params.a != 'it\'s' && params.b != r'\d facts.x' && has(params.path)""",
        """params.a != '''it's facts.x // ''' && has(params.path)""",
    ],
)
async def test_a_text_or_a_param_may_be_called_facts(when):
    params = {"path": "facts.txt", "facts": {"count": 2}, "a": "", "b": ""}
    assert (await judge(rules({"when": when, "action": "deny"}), "read", params)).code == "denied"


@pytest.mark.parametrize("host", ["192.0.2.1", "[::ffff:c000:201]", "[2001:DB8:0::01]"])
async def test_url_host_spells_an_address_in_one_way(host):
    rule = {"when": "urlHost(params.url) in ['192.0.2.1', '2001:db8::1']", "action": "deny"}
    assert (await judge(rules(rule), "fetch", {"url": f"http://{host}/"})).code == "denied"
