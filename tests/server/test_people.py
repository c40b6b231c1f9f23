"""Approvers with verified names: personal tokens, and JWTs from a provider on loopback."""

import time
from functools import partial

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from plugward.host import Host
from plugward.sdk import Ask, ConfigError
from plugward.server import Jwt, PersonalTokens, any_of, create_app
from tests.host.test_erasure import everything
from tests.server.keys import key_server
from tests.server.support import TOKENS
from tests.support import KEY, policy

pytestmark = pytest.mark.anyio

TWO_MANAGERS = policy(lambda *_: Ask("Large", approvers=["role:manager"], quorum=2), tools="pay")
ADA = policy(lambda *_: Ask("Hers", approvers=["ada"]), "named", tools="wire")
ANYONE = policy(lambda *_: Ask("Sure?"), "plain", tools="send")
OURS, THEIRS = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
ISSUER = "https://login.example.com"


@pytest.fixture
def provider():
    with key_server(OURS, "k1") as server:
        yield server


def signed(key=OURS, algorithm="ES256", kid="k1", **changes):
    claims = {"iss": ISSUER, "aud": "plugward", "exp": time.time() + 600, "email": "bo@example.com"}
    claims |= {"realm": {"roles": ["staff", "manager"]}, **changes}
    return jwt.encode(
        {k: v for k, v in claims.items() if v is not None}, key, algorithm, {"kid": kid}
    )


@pytest.fixture
async def host():
    async with Host(":memory:", plugins=[TWO_MANAGERS, ADA, ANYONE]) as host:
        yield host


@pytest.fixture
async def send(host, provider):
    tokens = Jwt(
        issuer=ISSUER,
        audience="plugward",
        jwks_url=f"http://127.0.0.1:{provider.server_port}/keys",
        name_claim="email",
        roles_claim="realm.roles",
        required_role="staff",
        admin_role="root",
    )
    app = create_app(host, authenticate=any_of(TOKENS, PersonalTokens(host), tokens))
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://test"
    ) as client:

        async def send(token, path, body=None):
            method, headers = (
                "GET" if body is None else "POST",
                {"Authorization": f"Bearer {token}"},
            )
            answer = (
                await client.request(method, f"/v1/{path}", json=body, headers=headers)
            ).json()
            return answer["error"]["code"] if "error" in answer else answer

        yield send


async def test_a_token_and_a_jwt_meet_a_quorum_and_the_shared_token_cannot(host, send):
    ada = await host.operators.add("ada", roles=["manager"])
    path = f"approvals/{(await host.check(KEY, 'pay', {'amount': 9})).approval_id}/resolve"
    assert await send(TOKENS.operator, path, {"allow": True, "by": "ada"}) == "not_entitled"
    assert await send(ada, path, {"allow": True, "by": "bo"}) == "forbidden"
    assert await send(ada, path, {"allow": True, "roles": ["x"]}) == "invalid_input"
    assert (await send(ada, path, {"allow": True, "params": {"amount": 5}}))["status"] == "pending"
    assert await send(signed(), path, {"allow": True}) == "approval_edited"
    answered = await send(signed(), path, {"allow": True, "revision": 1})
    assert [vote["by"] for vote in answered["votes"]] == ["ada", "bo@example.com"]
    retry = await send(
        TOKENS.agent, "check", {"session_key": KEY, "tool": "pay", "params": {"amount": 9}}
    )
    assert (retry["params"], retry["edited_by"]) == ({"amount": 5}, "ada")
    assert ada[4:] not in str(await everything(host))
    await host.operators.remove("ADA")
    assert await send(ada, "identity") == "unauthorized"


async def test_the_shared_token_cannot_answer_under_an_approvers_name(host, send):
    path = f"approvals/{(await host.check(KEY, 'wire', {})).approval_id}/resolve"
    assert await send(TOKENS.operator, path, {"allow": True, "by": "ada"}) == "not_entitled"
    ada = await host.operators.add("ada")
    assert (await send(ada, path, {"allow": True}))["status"] == "granted"


async def test_an_approver_may_answer_and_read_and_nothing_else(host, send):
    ada, root = await host.operators.add("ada"), await host.operators.add("root", admin=True)
    for path in ("reload", "actions/run", "check", "report", "messages", "injections/drain"):
        assert [await send(token, path, {}) for token in (ada, signed())] == ["forbidden"] * 2
        for token in (root, signed(realm={"roles": "root"})):
            assert await send(token, path, {}) not in ("forbidden", "unauthorized")
    for path in ("approvals", "decisions", "sessions", "grants"):
        assert (await send(ada, path))["items"] == []


async def test_a_standing_grant_is_shown_given_listed_and_revoked(host, send):
    ask = partial(send, await host.operators.add("ada"))
    id, remember = (
        (await host.check(KEY, "send", {"to": "bob"})).approval_id,
        {"calls": 2, "same": ["to"]},
    )
    covers = (await ask(f"approvals/{id}/covers", {"remember": remember}))["covers"]
    assert (
        await ask(f"approvals/{id}/resolve", {"allow": True, "remember": {"call": 2}})
        == "invalid_input"
    )
    await ask(f"approvals/{id}/resolve", {"allow": True, "remember": remember})
    assert [(g["id"], g["covers"]) for g in (await ask("grants"))["items"]] == [(id, covers)]
    assert (await ask(f"grants/{id}/revoke", {}))["revoked_by"] == "ada"
    assert await ask(f"grants/{id}/revoke", {}) == "unknown_grant"


async def test_a_jwt_that_is_not_the_providers_word_for_us_is_refused(send, provider):
    assert (await send(signed(), "identity"))["roles"] == ["staff", "manager"]
    for token in [
        signed(THEIRS),
        *(signed(THEIRS, kid=f"new {n}") for n in range(5)),
        signed("a shared secret of thirty-two bytes", "HS256"),
        signed(None, "none"),
        signed(iss="https://evil.example.com"),
        signed(aud="another app"),
        signed(aud=None),
        signed(exp=time.time() - 60),
        signed(exp=None),
        signed(email=None),
        signed(email=["bo"]),
        signed(email_verified=False),
        signed(realm={"roles": ["manager"]}),
        "a.b.c",
    ]:
        assert await send(token, "identity") == "unauthorized"
    assert provider.fetches == 1


@pytest.mark.parametrize("reply", [(500, None), (200, b"\xff\xfe\xfd"), (200, b"[]"), (200, b"{}")])
async def test_a_provider_that_is_down_is_no_wrong_token(send, provider, reply):
    provider.status, provider.body = reply
    assert await send(signed(), "identity") == "provider_unavailable"
    assert (await send(TOKENS.operator, "identity"))["role"] == "operator"


def test_keys_are_not_fetched_over_plain_http():
    with pytest.raises(ConfigError, match="must be https"):
        Jwt(issuer=ISSUER, audience="plugward", jwks_url="http://login.example.com/keys")
