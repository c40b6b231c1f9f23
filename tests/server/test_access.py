"""Roles, other sites, and an embedder's own authentication."""

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from plugward.sdk import ConfigError
from plugward.server import Identity, Tokens, create_app
from tests.server.support import AGENT, TOKENS, check, client_for, client_of, failure
from tests.support import KEY

pytestmark = pytest.mark.anyio


async def routes(client):
    paths = (await client.get("/openapi.json")).json()["paths"]
    found = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    assert len(found) >= 15
    return found


async def by_cookie(request):
    name = request.cookies.get("user")
    return Identity("operator", name) if name else None


async def test_an_agent_may_only_check_and_report(client):
    agents = "/v1/check", "/v1/report", "/v1/messages", "/v1/injections/drain"
    for method, path in await routes(client):
        response = await client.request(method, path, json={}, headers=AGENT)
        is_open = method.upper() == "POST" and path in agents
        assert failure(response) == ((400, "invalid_input") if is_open else (403, "forbidden"))


async def test_an_agent_cannot_approve_its_own_call(client):
    id = (await check(client, "pay"))["approval_id"]
    await client.post(f"/v1/approvals/{id}/resolve", json={"allow": True}, headers=AGENT)
    assert (await check(client, "pay"))["outcome"] == "pending"


@pytest.mark.parametrize(
    "header",
    [None, "Bearer", "Bearer wrong", b"Bearer \xe9", f"Basic {TOKENS.operator}", TOKENS.operator],
)
async def test_a_missing_or_wrong_token_gets_401_everywhere(host, header):
    headers = {"Authorization": header} if header else {}
    async with client_of(create_app(host, authenticate=TOKENS), headers) as client:
        for method, path in await routes(client):
            response = await client.request(method, path, json={})
            assert failure(response) == (401, "unauthorized")
            assert response.headers["WWW-Authenticate"] == "Bearer"
        assert (await client.get("/health")).json() == {"status": "ok"}


async def test_tokens_come_from_the_environment_and_an_unset_role_is_shut(host, monkeypatch):
    with pytest.raises(ConfigError, match="PLUGWARD_AGENT_TOKEN"):
        create_app(host)
    monkeypatch.setenv("PLUGWARD_AGENT_TOKEN", f"{TOKENS.agent}\r\n")
    monkeypatch.setenv("PLUGWARD_OPERATOR_TOKEN", "")
    async with client_of(create_app(host), {"Authorization": "Bearer "}) as client:
        assert (await check(client, "look"))["outcome"] == "allow"
        assert failure(await client.get("/v1/approvals")) == (401, "unauthorized")


@pytest.mark.parametrize(
    "tokens", [{}, {"agent": "same", "operator": "same"}, {"agent": ""}, {"operator": "a b"}]
)
def test_unsafe_tokens_are_refused(tokens):
    with pytest.raises(ConfigError):
        Tokens(**tokens)


def test_tokens_stay_out_of_a_repr():
    assert TOKENS.agent not in repr(TOKENS) and TOKENS.operator not in repr(TOKENS)


async def test_the_name_from_an_embedders_authentication_goes_on_record(host):
    outer = Starlette(routes=[Mount("/admin/guard", create_app(host, authenticate=by_cookie))])
    pending = await host.check(KEY, "pay", {})
    path = f"/admin/guard/v1/approvals/{pending.approval_id}/resolve"
    async with client_of(outer, {"Cookie": "user=night-shift"}) as client:
        posing = await client.post(path, json={"allow": True, "by": "day-shift"})
        assert failure(posing) == (403, "forbidden")
        assert (await client.post(path, json={"allow": True})).json()["by"] == "night-shift"
        document = (await client.get("/admin/guard/openapi.json")).json()
    assert document["servers"] == [{"url": "/admin/guard"}]
    allowed = await host.check(KEY, "pay", {})
    assert (await host.decisions.get(allowed.id)).approver == "night-shift"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://plugward.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://plugward.test:81"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Origin": "http://plugward.test"}, 200),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://behind-a-proxy.test"}, 200),
    ],
)
async def test_a_cookie_approves_only_from_the_consoles_own_origin(host, headers, status):
    id = (await host.check(KEY, "pay", {})).approval_id
    async with client_of(create_app(host, authenticate=by_cookie), {"Cookie": "user=u"}) as client:
        path = f"/v1/approvals/{id}/resolve"
        response = await client.post(path, json={"allow": True}, headers=headers)
    assert response.status_code == status
    assert (await host.approvals.get(id)).status == ("granted" if status == 200 else "pending")


async def test_an_authenticator_that_fails_lets_nobody_in(host, caplog):
    async def broken(request):
        raise RuntimeError("a private detail")

    async with client_for(host, authenticate=broken) as client:
        response = await client.get("/v1/approvals")
    assert failure(response) == (500, "internal_error")
    assert "a private detail" in caplog.text and "private" not in response.text


@pytest.mark.parametrize("path", ["/", "/console/main.js", "/v1/approvals", "/nowhere"])
async def test_nothing_may_be_framed_or_cached(client, path):
    headers = (await client.get(path)).headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert (headers["X-Frame-Options"], headers["Cache-Control"]) == ("DENY", "no-store")
