"""`plugward.sdk.text`."""

import pytest

from plugward.sdk.text import SECRET_NAMES, Secrets, decode, sniff_encoding, visible


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("plain Zoë 日本語 😀", "plain Zoë 日本語 😀"),
        ("a\x1b[0m\nb", "a\\x1b[0m\\nb"),
        ("evil\u202etxt.exe", "evil\\u202etxt.exe"),
        ("no\u00a0break\u200b\u3164", "no\\xa0break\\u200b\\u3164"),
        ("tag\U000e0041", "tag\\U000e0041"),
    ],
)
def test_hidden_characters_are_spelled_out(text, shown):
    assert visible(text) == shown


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("password=hunter2 and more", "password=[redacted] and more"),
        ("{'X-Api-Key': 'two words'}", "{'X-Api-Key': '[redacted]'}"),
        ("run --token abc123 now", "run --token [redacted] now"),
        ("postgresql://ada:p@ss@db/x", "postgresql://ada:[redacted]@db/x"),
        ("Authorization: Basic YWRhOng=", "Authorization: Basic [redacted]"),
        ("use sk-" + "a1" * 12 + ".", "use [redacted]."),
        ("/bot1234567:AA" + "x" * 33 + "/send", "/bot[redacted]/send"),
        ("max_tokens=100 in a task-oriented-architecture", None),
    ],
)
def test_secrets_are_masked_by_name_and_by_shape(text, masked):
    assert Secrets().mask(text) == (masked or text)
    assert Secrets().may_occur_in(text)


HEADINGS = [
    *("credentials: ", "secrets = ", "token: secret: ", "the token is x_", "--token "),
    *('secrets: "', "secrets: '", "secrets: [", "secrets: {", "Authorization: Bearer "),
    "token=" * 50,
]


@pytest.mark.parametrize(
    "entry",
    [
        *("password: hunter2", "api_key = hunter2", "api key: hunter2", "DB_PASSWORD: hunter2"),
        *('password="a hunter2"', "'password': 'hunter2'", '"password": "a]}token=b hunter2"'),
        *("password is hunter2", "--password hunter2", "Authorization: Digest hunter2hunter2"),
    ],
)
def test_a_secret_is_masked_although_its_name_is_taken_for_the_value_of_another(entry):
    masked = [Secrets().mask(heading + entry) for heading in ("", *HEADINGS)]
    assert [text for text in masked if "hunter2" in text] == []


@pytest.mark.parametrize("text", ["", "a", "key = 'Zoë 😀'\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
)
def test_the_sniffed_encoding_reads_the_text_without_its_byte_order_mark(text, encoding):
    data = text.encode(encoding)
    assert data.decode(sniff_encoding(data[:4])) == decode(data, "file") == text


@pytest.mark.parametrize("name", [*SECRET_NAMES, "kiosk", "zz", "Größe", "a+b"])
def test_the_quick_test_finds_every_name_wherever_it_stands(name):
    secrets = Secrets([*SECRET_NAMES, name])
    for text in (name, f"{name}=1", f'{{"my_{name.title()}":1}}', name[:-1] + name):
        assert secrets.may_occur_in(text)
    assert not Secrets([name]).may_occur_in(name[1:])
