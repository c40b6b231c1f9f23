"""Tokens and dollars: reserve the most, and settle to the real."""

import sys
from functools import partial

import pytest

from plugward.host import LoadError
from tests.plugins.budget.support import ACME, ask_model, host_with, used
from tests.support import KEY, gather

pytestmark = pytest.mark.anyio

TOKENS = {"models": "*", "tokens": 1000}
USD = {"models": "*", "usd": 5}


def usage(input_tokens, output_tokens, **more):
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, **more}


async def test_parallel_calls_reserve_their_most_and_settle_to_what_they_used(store):
    async with host_with(TOKENS | {"per": "attrs.tenant"}, store=store) as host:
        decisions = await gather(
            *(partial(ask_model, host, key=f"s{n}", attrs=ACME) for n in range(20))
        )
        allowed = [decision for decision in decisions if decision]
        assert len(allowed) == 5
        await gather(*(partial(host.report, d, result=usage(90, 10)) for d in allowed * 2))
        assert await used(host, attrs=ACME) == [500]
        assert await host.check(KEY, "gpt-4o", {})  # a tool of that name


@pytest.mark.parametrize(
    ("report", "refund_on", "counted"),
    [
        ({"result": usage(900, 300)}, [], 1200),
        ({"result": usage(10.0, 0)}, [], 10),
        ({"result": usage(-500, 10)}, [], 200),
        ({"result": usage(True, "10")}, [], 200),
        ({"result": {"output_tokens": 1}}, [], 200),
        ({"result": "some text"}, [], 200),
        ({"ran": False}, [], 0),
        ({"cancelled": True}, ["error"], 200),
        ({"error": "x"}, [], 200),
        ({"error": "x"}, ["error"], 0),
        ({"error": "x", "result": usage(100, 7)}, ["error"], 107),
    ],
)
async def test_only_a_usage_that_makes_sense_changes_the_reservation(report, refund_on, counted):
    async with host_with(TOKENS | {"refund_on": refund_on}) as host:
        await host.report(await ask_model(host), **report)
        assert await used(host) == [counted]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ({"input_tokens": -1}, "'input_tokens'"),
        ({"input_tokens": 0.5}, "'input_tokens'"),
        ({"most": None}, "'max_output_tokens'"),
        ({"model": "gpt-unheard-of"}, "no price for the model 'gpt-unheard-of'"),
        ({"model": "whisper-1"}, "no price for the model 'whisper-1'"),
    ],
)
async def test_a_call_that_cannot_be_priced_is_denied_and_charged_nothing(store, call, cause):
    async with host_with(TOKENS, USD, store=store) as host:
        denied = await ask_model(host, **call)
        assert (denied.code, cause in denied.reason) == ("denied", True)
        assert await used(host) == [0, 0]


@pytest.mark.parametrize("model", ["gpt-4o", "GPT-4o", "openai:gpt-4o", "litellm/gpt-4o"])
async def test_dollars_come_from_the_table(model):
    from genai_prices import Usage, calc_price

    real = usage(1000, 50, cache_read_tokens=800)
    async with host_with(USD) as host:
        decision = await ask_model(host, 2000, 4000, model)
        most = calc_price(Usage(**usage(2000, 4000)), "gpt-4o").total_price
        assert await used(host) == [float(most)]
        await host.report(decision, result=real)
        assert await used(host) == [float(calc_price(Usage(**real), "gpt-4o").total_price)]
        assert await ask_model(host, 0, 0, model)


PRICES = {
    "gpt-*": {"input": 1000, "output": 2000, "cache_read": 100},
    "local": {"input": 0, "output": 0},
}


async def test_the_operators_prices_win_and_need_no_extra(monkeypatch):
    async with host_with(USD, prices=PRICES) as host:
        await host.report(
            await ask_model(host),
            result=usage(100, 10, cache_read_tokens=50, cache_write_tokens=20),
        )
        assert await ask_model(host, model="local")
        assert await used(host) == [0.075]
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    async with host_with(USD, prices=PRICES) as host:
        assert await ask_model(host)
        assert "no price" in (await ask_model(host, model="claude-opus-4-1")).reason
    with pytest.raises(LoadError, match=r"plugward\[prices\]"):
        await host_with(USD).__aenter__()
