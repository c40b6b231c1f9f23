"""The `mask` plugin."""

import copy
import json
from collections import namedtuple
from dataclasses import dataclass

import pytest

from plugward.host import Host, PluginConfig, Withheld
from tests.plugins.test_provenance import use
from tests.support import KEY, after

pytestmark = pytest.mark.anyio

CARD, IBAN, KEY_LIKE = "4242424242424242", "DE89370400440532013000", "sk-" + "a1B2" * 6
PICTURE = b"\x89PNG\0\0 drawn by a@example.com"
IN_BASE64 = f"{'A' * 1000}/{IBAN}/AAAA"  # as happens by chance in a large image


@dataclass
class Media:
    data: bytes | str
    media_type: str = "image/png"


@dataclass
class Reply:
    parts: list[Media]


class Order:
    def __str__(self):
        return "an order"

    def __repr__(self):
        return f"Order({CARD})"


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
        *(
            (repr(f"a\n{value}"), repr(f"a\n[{kind}]"))
            for value, kind in [(CARD, "card"), (IBAN, "iban"), (KEY_LIKE, "secret")]
        ),
        ("a@example.com--or b@example.xn--p1ai_", "[email]--or [email]_"),
        ("Cookie: theme=dark; sid=9f8e7d\nHost: x", "Cookie: [secret]\nHost: x"),
        ("Authorization: ApiKey 9f8e7d6c5b4a", "Authorization: [secret] [secret]"),
        ("<db:Password>two words</db:Password>", "<db:Password>[secret]</db:Password>"),
        (f"?page_token={KEY_LIKE}", "?page_token=[secret]"),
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
        "https://example.com/?page_token=CAUQAA, or {'next_token': 'CAUQAA'}",
        "<p>send <token> as a header</p>",
        ["Reset your password", "Welcome"],
        pytest.param([10**5000], id="huge"),
        pytest.param({"type": "image", "data": IN_BASE64}, id="block"),
        pytest.param({"mimeType": "image/png", "blob": IN_BASE64}, id="blob"),
        pytest.param({"url": f"data:image/png;base64,{IN_BASE64}"}, id="url"),
        [PICTURE, Media(PICTURE), Media(PICTURE, "application/pdf")],
        Reply([Media(IN_BASE64)]),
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


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ([["Authorization", "plain"]], [["Authorization", "[secret]"]]),
        (["run", "--token", "plain", "-v"], ["run", "--token", "[secret]", "-v"]),
        (namedtuple("Row", "id password age")(1, "plain", 4), [1, "[secret]", 4]),
        ({b"password": b"plain"}, {b"password": "[secret]"}),
        ({int(CARD): 1, 7: 2}, {"[card]": 1, 7: 2}),
        (f'{{"a": "{CARD}", "a": "x"}}', '{"a": ["[card]", "x"]}'),
        ({"type": "image", "data": [CARD]}, {"type": "image", "data": ["[card]"]}),
        ({"type": "audio", "data": f"by {CARD}"}, {"type": "audio", "data": "by [card]"}),
        (b"caf\xe9 a@example.com", b"caf\xe9 [email]"),
        ([Order()], ["an order"]),
        (
            {"a@example.com": 1, "[email] 3": 2, "b@example.com": 3},
            {"[email]": 1, "[email] 3": 2, "[email] 3 3": 3},
        ),
        (
            [{"id": "A1"}, {"lines": ["-----BEGIN PRIVATE KEY-----", "MIIE"]}, {"id": KEY_LIKE}],
            [{"id": "A1"}, {"lines": ["[secret]", "[secret]"]}, {"id": "[secret]"}],
        ),
    ],
)
async def test_odd_shapes(result, expected):
    assert await masked(result) == expected


async def test_a_pattern_is_tried_on_each_text_alone():
    result = {"a": "ACME-123", "b": "pin 1", "c": "no ACME-123"}
    shown = await masked(result, secret_patterns=[r"^ACME-\d+$", "pin[^;]*"])
    assert shown == {"a": "[secret]", "b": "[secret]", "c": "no ACME-123"}


async def test_more_secrets_that_are_not_looked_for_are_reported():
    plugin = PluginConfig("mask", settings={"find": ["cards"], "secret_keys": ["pin"]})
    async with Host(":memory:", plugins=[plugin]) as host:
        assert [d.code for d in host.diagnostics] == ["plugin_warning"]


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


async def test_an_error_beside_a_clean_result_is_not_recorded_unmasked():
    async with Host(":memory:", plugins=["mask"]) as host:
        assert await use(host, "pay", result="Declined", error=f"{CARD} has lapsed") == "Declined"
        [record] = await host.decisions.list()
        assert record.report.error == "Declined"
