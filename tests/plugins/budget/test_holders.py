"""Whose budget a call is charged to, and whether it is charged at all."""

from functools import partial

import pytest

from plugward.host import Host, LoadError
from tests.host.test_erasure import everything, mentions
from tests.plugins.budget.support import ACME, host_with, used
from tests.support import KEY, Clock, budget, gather

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("per", "first", "same", "other"),
    [
        (
            "attrs.tenant",
            {"attrs": ACME},
            {"attrs": ACME | {"x": 1}},
            {"attrs": {"tenant": "Acme"}},
        ),
        (
            "attrs.org.id",
            {"attrs": {"org": {"id": 7}}},
            {"attrs": {"org.id": "7"}},
            {"attrs": {"org": {"id": 8}}},
        ),
        (
            "params.to",
            {"params": {"to": "a@x.org"}},
            {"params": {"to": " A@X.org"}},
            {"params": {"to": "b@x.org"}},
        ),
        (
            "params.order.id",
            {"params": {"order": {"id": 7}}},
            {"params": {"order": {"id": 7.0}}},
            {"params": {"order": {"id": 0}}},
        ),
    ],
)
async def test_a_limit_is_shared_by_the_calls_with_one_value(per, first, same, other):
    async with host_with({"calls": 1, "per": per}) as host:
        calls = enumerate((first, same, other))
        decisions = [await host.check(f"s{n}", "pay", **{"params": {}} | call) for n, call in calls]
    assert list(map(bool, decisions)) == [True, False, True]


async def test_a_limit_for_all_is_everyones():
    async with host_with({"calls": 1, "per": "all"}) as host:
        assert await host.check("a", "pay", {}, principal="ada")
        assert "at most 1 call in all" in (await host.check("b", "pay", {})).reason


@pytest.mark.parametrize(
    ("tenant", "cause"),
    [
        (None, "names none"),
        (" ", "names none"),
        (["a"], "one text"),
        ("x" * 2000, "too long"),
        ("a\0", "NUL"),
    ],
)
async def test_a_call_without_its_key_is_denied_with_the_cause_and_charged_nothing(
    store, tenant, cause
):
    async with host_with({"calls": 9}, {"calls": 9, "per": "attrs.tenant"}, store=store) as host:
        denied = await host.check(
            KEY, "pay", {}, attrs={} if tenant is None else {"tenant": tenant}
        )
        assert (denied.code, "attrs.tenant" in denied.reason, cause in denied.reason) == (
            "denied",
            True,
            True,
        )
        assert await used(host) == [0]


async def test_a_condition_picks_the_limit_and_one_that_fails_denies_with_its_cause():
    limits = [
        {"calls": n, "when": f"attrs.plan == '{plan}'"} for plan, n in (("free", 1), ("pro", 2))
    ]
    async with host_with(*limits) as host:
        plans = ["free", "free", "pro", "pro", "pro", "staff"]
        allowed = [bool(await host.check(KEY, "pay", {}, attrs={"plan": plan})) for plan in plans]
        assert allowed == [True, False, True, True, False, True]
        assert 'not found in map : "plan"' in (await host.check("other", "pay", {})).reason
        assert await used(host, "other") == [0, 0]


@pytest.mark.parametrize(
    ("params", "charged"),
    [
        ({"order": {"total": 3}}, 3),
        ({"order.total": 4}, 4),
        ({"order.total": 0, "order": {"total": 9}}, None),
        ({"order.total": None, "order": {"total": 9}}, None),
        ({"order": [{"total": 3}]}, None),
    ],
)
async def test_a_param_can_be_a_dotted_path_but_not_two_things(params, charged):
    async with host_with({"param": "order.total", "total": 10}) as host:
        assert bool(await host.check(KEY, "pay", params)) == (charged is not None)
        assert await used(host) == [charged or 0]


async def test_shared_counts_lapse_and_are_erased_and_keep_no_params():
    clock = Clock()
    limits = [
        {"calls": 9, "per": per, "window": 60} for per in ("attrs.tenant", "params.to", "all")
    ]
    async with host_with(
        *limits, {"concurrent": 9, "lease": 60, "per": "all"}, clock=clock, background=False
    ) as host:
        await host.check(KEY, "pay", {"to": "zelda@x.org"}, attrs=ACME)
        erased = await host.erase(attrs=ACME)
        assert (erased.plugins, erased.unasked) == ({"budget": 1}, [])
        left = await everything(host)
        assert mentions(left, "acme") == mentions(left, "zelda") == []
        clock.advance(61)
        assert (await host.tidy()).keys == 2


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ({"calls": 1, "per": "tenant"}, "attrs.NAME"),
        ({"calls": 1, "per": "attrs."}, "attrs.NAME"),
        ({"calls": 1, "when": "plan == 'free'"}, "does not compile"),
        ({"calls": 1, "when": ""}, "does not compile"),
        ({"calls": 1, "concurrent": 1}, "either"),
        ({"calls": 1, "lease": 5}, "only for `concurrent`"),
        ({"calls": 1, "refund_on": ["ok"]}, "not_run"),
        ({"calls": 1, "tools": ""}, "blank"),
        ({"calls": 1, "models": ""}, "blank"),
        ({"concurrent": 1, "window": 5}, "no `window`"),
        ({"repeats": 0}, ">= 1"),
        ({"repeats": 3, "refund_on": ["error"]}, "nothing to refund"),
        ({"tokens": 5}, "models"),
        ({"usd": 5, "models": "*", "tools": "*"}, "no `tools`"),
        ({"usd": -1, "models": "*"}, "0 or more"),
    ],
)
async def test_a_limit_that_makes_no_sense_stops_the_host_and_says_why(limit, cause):
    with pytest.raises(LoadError, match=cause):
        await host_with(limit).__aenter__()


async def test_a_burst_on_one_principal_shares_its_commits(store):
    """Or each call would cost a trip to the store, and on a distant one many would time out."""
    async with Host(store, plugins=[budget(2000, per="principal")]) as host:
        calls = [
            partial(host.check, f"s{n % 100}", "pay", {}, principal="ada") for n in range(2000)
        ]
        assert all(await gather(*calls))
        assert host.statistics().commits < 100
        assert not await calls[0]()
