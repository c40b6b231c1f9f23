"""The `mask` plugin."""

import copy
import json
from dataclasses import dataclass

import pytest

from plugward.host import Host, PluginConfig, Withheld
from tests.plugins.test_provenance import use
from tests.support import KEY, after

pytestmark = pytest.mark.anyio

CARD, IBAN, KEY_LIKE = "4242424242424242", "DE89370400440532013000", "sk-" + "a1B2" * 6


async def masked(result, *others, **settings):
    async with Host(":memory:", plugins=[PluginConfig("mask", settings=settings), *others]) as host:
        return await use(host, "read", result=result)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"paid by {CARD}.", "paid by [card]."),
        ("4242 4242 4242 4242 123", "[card] 123"),
        ("3782-822463-10005", "[card]"),
        ("5555\u00a05555\u00a05555\u00a04444", "[card]"),
        (f"to {IBAN}, soon", "to [iban], soon"),
        ("BE68 5390 0754 7034 was paid", "[iban] was paid"),
        ("gb82 west 1234 5698 7654 32", "[iban]"),
        ("<o'neil+x@mail.example.org>", "<[email]>"),
        (f"use {KEY_LIKE} now", "use [secret] now"),
        ("my API key is 9f8e7d6c5b4a.", "my API key is [secret]."),
        ("db://ada:hunter22@localhost/x", "db://ada:[secret]@localhost/x"),
    ],
)
async def test_what_is_covered(text, expected):
    assert await masked(text) == expected


@pytest.mark.parametrize(
    "value",
    [
        "order 4242424242424241",
        "DE89370400440532013001",
        "at 1735689600000 and 1735689600000006, or 20250101120005",
        "0.4242424242424242",
        "icon@2x.png and pkg@1.2.3",
        "the token is expired, and the password is required",
        {"max_tokens": 5, "next_page_token": "CAUQAA", "password": None, "n": 1735689600000},
    ],
)
async def test_what_survives_is_handed_on_as_it_is(value):
    assert await masked(value) is value


async def test_a_result_keeps_its_shape_and_is_not_changed_in_place():
    @dataclass
    class Row:
        mail: str
        age: int

    result = {
        "rows": [
            {"card": int(CARD), "n": 3, "ok": True},
            [[[IBAN, None]]],
            Row("a@example.com", 4),
        ],
        "a@example.com": 1,
        "b@example.com": 2,
        "api_key": "plain",
        "env": [{"name": "DB_PASSWORD", "value": "plain"}],
        "body": json.dumps({"card": int(CARD), "to": "x\nb@example.com"}),
    }
    before = copy.deepcopy(result)
    assert await masked(result) == {
        "rows": [
            {"card": "[card]", "n": 3, "ok": True},
            [[["[iban]", None]]],
            {"mail": "[email]", "age": 4},
        ],
        "[email]": 1,
        "[email] 3": 2,
        "api_key": "[secret]",
        "env": [{"name": "DB_PASSWORD", "value": "[secret]"}],
        "body": json.dumps({"card": "[card]", "to": "x\n[email]"}),
    }
    assert result == before


async def test_any_depth():
    result = CARD
    for _ in range(5000):
        result = [result]
    result = await masked(result)
    for _ in range(5000):
        [result] = result
    assert result == "[card]"


async def test_only_the_chosen_kinds_are_covered_and_other_hooks_see_the_real_values():
    seen = []
    hook = after(lambda call, outcome, ctx: seen.append(outcome.result))
    text = f"a@example.com {CARD}"
    assert await masked(text, hook, find=["cards"]) == "a@example.com [card]"
    assert seen == [text]


async def test_a_result_over_the_limit_is_withheld():
    assert isinstance(await masked("x" * (2**24 + 1)), Withheld)


async def test_the_record_hides_a_spoken_secret_too():
    async with Host(":memory:") as host:
        decision = await host.check(KEY, "note", {"text": "my API key is 9f8e7d6c5b4a"})
        assert (await host.decisions.get(decision.id)).params == {
            "text": "my API key is [redacted]"
        }
