import pytest

from plugward.host import Host, LoadError, PluginConfig
from tests.support import KEY, Clock, budget

pytestmark = pytest.mark.anyio


async def pay(host, *amounts, key=KEY, **options):
    return [bool(await host.check(key, "pay", {"amount": a}, **options)) for a in amounts]


async def test_calls_are_capped_for_each_session_and_only_for_the_listed_tools():
    async with Host(":memory:", plugins=[budget(2, tools=["pay*"])]) as host:
        assert await pay(host, 1, 1, 1) == [True, True, False]
        assert await pay(host, 1, key="another") == [True]
        assert await host.check(KEY, "read", {})


async def test_a_sum_is_exact_and_a_denied_amount_is_not_counted():
    async with Host(":memory:", plugins=[budget(param="amount", total=0.3)]) as host:
        assert await pay(host, 0.1, 0.25, 0.2, 0, 1e-300) == [True, False, True, True, False]


@pytest.mark.parametrize("params", [{}, *({"amount": a} for a in (-1, "3", None, True, [1]))])
async def test_an_amount_that_is_negative_missing_or_no_number_is_denied(params):
    async with Host(":memory:", plugins=[budget(param="amount", total=10)]) as host:
        decision = await host.check(KEY, "pay", params)
        assert (decision.code, "'amount'" in decision.reason) == ("denied", True)


async def test_a_window_slides():
    clock = Clock()
    async with Host(":memory:", plugins=[budget(2, window=100)], clock=clock) as host:
        outcomes = []
        for wait in (0, 90, 9, 2, 0, 90):
            clock.advance(wait)
            outcomes += await pay(host, 1)
        assert outcomes == [True, True, False, True, False, True]


async def test_a_busy_window_keeps_small_state_and_never_overspends():
    clock, allowed = Clock(), []
    async with Host(":memory:", plugins=[budget(200, window=250)], clock=clock) as host:
        for second in range(700):
            allowed += [second] * (await pay(host, 1))[0]
            clock.advance(1)
        [charges] = (await host.sessions.get(KEY)).extensions["budget"]["spent"].values()
    assert len(charges) <= 51
    assert (
        min(later - earlier for earlier, later in zip(allowed, allowed[200:], strict=False)) >= 250
    )


async def test_limits_keep_their_counts_when_they_are_reordered_or_raised():
    first, second = {"tools": "pay", "calls": 1}, {"tools": "*", "calls": 9}
    async with Host(
        ":memory:", plugins=["budget"], settings={"budget": {"limits": [first, second]}}
    ) as host:
        assert await pay(host, 1, 1) == [True, False]
        await host.reload(settings={"budget": {"limits": [second, first | {"calls": 2}]}})
        assert await pay(host, 1, 1) == [True, False]


async def test_a_principals_limit_outlives_sessions_and_needs_a_principal():
    async with Host(":memory:", plugins=[budget(1, per="principal")]) as host:
        assert await pay(host, 1) == [False]
        assert await pay(host, 1, principal="ada") == [True]
        await host.sessions.reset(KEY)
        assert await pay(host, 1, principal="ada") == [False]
        assert await pay(host, 1, principal="bob") == [True]


@pytest.mark.parametrize(
    "limit",
    [
        {},
        {"calls": -1},
        {"param": "x"},
        {"total": 1},
        {"calls": 1, "param": "x", "total": 1},
        {"param": "x", "total": float("nan")},
        {"calls": 1, "window": 0},
        {"calls": 1, "tools": []},
    ],
)
async def test_a_limit_that_makes_no_sense_stops_the_host(limit):
    with pytest.raises(LoadError, match="budget"):
        await Host(
            ":memory:", plugins=[PluginConfig("budget", settings={"limits": [limit]})]
        ).__aenter__()


async def test_a_denial_spells_out_a_long_window():
    async with Host(":memory:", plugins=[budget(1, window=30 * 86_400)]) as host:
        await host.check(KEY, "pay", {})
        denied = await host.check(KEY, "pay", {})
    assert denied.policy_id.startswith("calls/2592000s of ")
    assert "at most 1 call in 2592000 s" in denied.reason
