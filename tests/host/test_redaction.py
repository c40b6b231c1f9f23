"""Secrets stay out of records, logs and closed approvals."""

import json
from functools import partial
from urllib.parse import quote_plus

import pytest

from plugward.host import Host, RecordOptions
from plugward.sdk import Allow, Ask, Deny, Rewrite
from tests.support import KEY, Clock, policy, trusted

pytestmark = pytest.mark.anyio

# Every piece of a secret here holds the mark, so that a leak of any part of one shows.
MARK = "Zq7"
PLAIN = MARK * 6
AWKWARD = f"{MARK}'é \\{MARK}\"\n{MARK}&"
SHAPED = "ghp_" + MARK * 12
PEM = "-----BEGIN PRIVATE KEY-----\n" + f"{MARK * 21}\n" * 80 + "-----END PRIVATE KEY-----"


@pytest.fixture
def anyio_backend():
    return "asyncio"  # redaction does no I/O


async def stored(host):
    """Every byte in the store, but for plugins' own state."""
    await host.flush()
    records = await host.store.scan("", limit=10_000)
    state = "session/", "large/", "keyed/"
    values = [r.value for key, r in records.items() if not key.startswith(state)]
    return b"\n".join(values + [e.body for e in await host.store.read_log(limit=10_000)]).decode()


async def record_of(params, **options):
    async with Host(":memory:", records=RecordOptions(**options)) as host:
        decision = await host.check(KEY, "call", params)
        assert decision.params == params
        return await host.decisions.get(decision.id)


def talker(say):
    """Repeats `say(params)` in every place that a plugin can write to."""

    @trusted("talker")
    def register(api):
        note = api.session_extension("note", description="A note")
        notes = api.keyed_state("notes", bool)

        def fail(call, *_):
            cause = ValueError(say(call.params))
            cause.add_note(say(call.params))
            raise ExceptionGroup("many", [KeyError(say(call.params))]) from cause

        @api.trusted_tool_policy("talk", description="Talk")
        def talk(call, ctx):
            text = say(call.params)
            if call.tool == "crash":
                fail(call)
            effects = [note.becomes({"said": [text], text[:9000]: 1} if len(text) < 9000 else 0)]
            effects += [notes.at(text).becomes(True)] if len(text) < 200 else []
            verdicts = {"deny": Deny(text), "ask": Ask(text, *effects, description=text)}
            return verdicts.get(call.tool, Allow(*effects))

        api.after_tool_call("fail")(fail)

    return register


async def everything_said(params, say, caplog):
    async with Host(":memory:", plugins=[talker(say)]) as host:
        tools = ("deny", "crash", "ask", "allow")
        denied, crashed, held, allowed = [await host.check(KEY, tool, params) for tool in tools]
        assert (denied.code, crashed.code) == ("denied", "plugin_error")
        await host.report(allowed, error=say(params))
        await host.approvals.resolve(held.approval_id, allow=False, by="ada", reason=say(params))
        assert (await host.check(KEY, "ask", params)).code == "approval_refused"
        assert "in fail" in caplog.text or "talker/fail [redacted]" in caplog.text
        return await stored(host) + caplog.text


@pytest.mark.parametrize(
    "params",
    [
        {"a": [{"b": [[{"X-Api-Key": PLAIN}]]}]},
        {"dbPassword": PLAIN, "repeat": PLAIN, PLAIN: "as a key"},
        {"credentials": {"anything": [PLAIN]}},
        {"headers": [{"name": "Authorization", "value": PLAIN}]},
        {"headers": [["Cookie", PLAIN]]},
        {"argv": ["login", "--password", PLAIN, "--verbose"]},
        {"command": f"curl -H 'Authorization: Basic {PLAIN}' --token {PLAIN}x"},
        {"command": f"DB_PASSWORD={PLAIN} run"},
        {"body": json.dumps({"client_secret": PLAIN})},
        {"url": f"postgres://app:{PLAIN}@db/main"},
        {"url": f"https://example.com/?a=1&access_token={PLAIN}"},
        {"text": f"use {SHAPED}", SHAPED: 1},
        {"text": f"Bearer {PLAIN}"},
        {"text": f"eyJ{PLAIN}.eyJ{PLAIN}.{PLAIN}"},
        {"secrets": {"a": PLAIN}, "api_keys": [f"{PLAIN}1"], "SecretString": f"{PLAIN}2"},
        {"body": json.dumps(json.dumps({"password": PLAIN}))},
        {"body": json.dumps({"password": [PLAIN], "token": f'a"{PLAIN}1'})},
        {"text": f"API KEY: {PLAIN}1\npassword\t=> b'{PLAIN}2'\nsecret='{PLAIN}3"},
        {"url": f"https://hooks.slack.com/services/T0/B0/{PLAIN}"},
        {"file": PEM},
        {"filler": "x" * 20_000, "password": PLAIN, "again": PLAIN},
        {"accounts": [{"password": f"{PLAIN}{n}"} for n in range(2100)], "last": f"{PLAIN}2099"},
    ],
    ids=lambda params: str(params)[:40],
)
async def test_a_secret_is_found_wherever_it_is(params, caplog):
    record = await record_of(params)
    assert record.redacted
    assert MARK not in await everything_said(params, repr, caplog)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        ascii,
        json.dumps,
        quote_plus,
        partial(json.dumps, ensure_ascii=False),
        lambda secret: repr(secret.encode()),
        lambda secret: repr(json.dumps(secret)),
        lambda secret: repr(f'say "{secret}"'),
    ],
)
@pytest.mark.parametrize("secret", [AWKWARD, f"{MARK}'{MARK}"], ids=["awkward", "quote"])
async def test_a_secret_is_known_however_it_is_quoted(spell, secret, caplog):
    def say(params):
        return f"bad value {spell(params['password'])}"

    assert MARK not in await everything_said({"password": secret}, say, caplog)


@pytest.mark.parametrize(
    "params",
    [
        {"authorization": f"Basic {PLAIN}"},
        {"cookie": f"theme=dark; sid={PLAIN}"},
        {"url": f"postgres://app:{PLAIN}@db/main"},
    ],
)
async def test_the_secret_part_of_a_value_is_known_by_itself(params, caplog):
    assert MARK not in await everything_said(params, lambda _: f"{PLAIN} is wrong", caplog)


@pytest.mark.parametrize("cut_at", [1024, 2000, 2512, 4000])
@pytest.mark.parametrize("secret", [PLAIN, SHAPED, MARK * 2000], ids=["named", "shaped", "long"])
async def test_a_cut_does_not_leave_half_a_secret(cut_at, secret, caplog):
    text = "." * (cut_at - 12) + secret + " ." * 5000
    params = {"text": text} | ({} if secret is SHAPED else {"password": secret})
    assert MARK not in await everything_said(params, lambda params: params["text"], caplog)


async def test_masking_does_not_pull_a_torn_secret_in_front_of_the_cut():
    for padding in range(0, 41, 5):
        record = await record_of({"text": " " * padding + f"{SHAPED} " * 400})
        assert MARK not in str(record.params)


async def test_secrets_that_a_hook_or_an_effect_brings_in_or_takes_out(caplog):
    @trusted("vault")
    def vault(api):
        token = api.session_extension("token", str, description="A token")
        login = api.session_extension("login", description="A login")
        api.before_tool_call("swap")(lambda call, ctx: Rewrite({"api_key": f"new{MARK}"}))

        @api.trusted_tool_policy("keep", description="Keep")
        def keep(call, ctx):
            effects = token.becomes(f"one{MARK}"), login.becomes({"a": {"secret": f"two{MARK}"}})
            return Ask(f"old{MARK} new{MARK} one{MARK} two{MARK}", *effects)

    async with Host(":memory:", plugins=[vault]) as host:
        held = await host.check(KEY, "call", {"password": f"old{MARK}"})
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        assert await host.check(KEY, "call", {"password": f"old{MARK}"})
        assert MARK not in await stored(host)


async def test_a_number_is_redacted_where_it_recurs():
    record = await record_of({"password": 481516, "confirm": 481516, "count": 2})
    assert record.params == {"password": "[redacted]", "confirm": "[redacted]", "count": 2}


async def test_what_is_not_secret_is_kept():
    params = {"max_tokens": 5, "token": None, "use_password": True, "text": "a token of thanks"}
    params |= {"fields": ["name", "password", "email"], "note": "[redacted]", "url": "https://a/b"}
    record = await record_of(params)
    assert (record.params, record.redacted) == (params, False)


async def test_the_lists_are_configurable():
    params = {"user_SSN": "078-05-1120", "note": "card 4111 1111", "page_token": "abcdef"}
    record = await record_of(
        params,
        redact_keys=("ssn",),
        redact_patterns=(r"\d{4} \d{4}",),
        unredacted_keys=("page_token",),
    )
    assert record.params == params | {"user_SSN": "[redacted]", "note": "card [redacted]"}


async def test_an_approval_keeps_the_raw_params_only_until_it_closes(store):
    clock, params = Clock(), {"password": PLAIN, "to": "ada"}

    async def expire(then):
        clock.advance(900)
        await then()

    async with Host(store, plugins=[policy(lambda *_: Ask("?"))], clock=clock) as host:
        endings = {
            "grant": lambda: host.approvals.resolve(id, allow=True, by="ada"),
            "refuse": lambda: host.approvals.resolve(id, allow=False, by="ada"),
            "reset": lambda: host.sessions.reset(key),
            "delete": lambda: host.sessions.delete(key),
            "retry": lambda: expire(partial(host.check, key, "call", params, call_id="c1")),
            "another call": lambda: expire(partial(host.check, key, "other", {})),
            "prune": lambda: expire(partial(host.decisions.prune, Clock().now)),
        }
        for key, end in endings.items():
            id = (await host.check(key, "call", params, call_id="c1")).approval_id
            assert (await host.approvals.get(id)).params == params
            assert MARK in await stored(host)
            await end()
            assert MARK not in await stored(host), key
            assert (await host.approvals.get(id)).params == {"password": "[redacted]", "to": "ada"}
