"""Claims as identity providers write them, and the roles that come of them."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from plugward.host import Host
from plugward.server import Jwt
from tests.crossings.support import bearer, only_asyncio
from tests.server.keys import key_server
from tests.server.support import client_for

pytestmark = [pytest.mark.anyio, only_asyncio]

SIGNING_KEY = ec.generate_private_key(ec.SECP256R1())
ROLES = "https://example.com/roles"


@pytest.fixture
def jwks_url():
    with key_server(SIGNING_KEY, "k") as server:
        yield f"http://127.0.0.1:{server.server_port}"


async def test_only_the_exact_role_and_a_verified_address_count(jwks_url):
    claims = {"name_claim": "email", "roles_claim": ROLES, "admin_role": "admin"}
    provider = Jwt(issuer="idp", audience="us", jwks_url=jwks_url, **claims)

    async def role_of(more):
        usual = {"iss": "idp", "aud": "us", "exp": time.time() + 600, "email": "bo@example.com"}
        token = jwt.encode(usual | more, SIGNING_KEY, "ES256", {"kid": "k"})
        return (await client.get("/v1/identity", headers=bearer(token))).json().get("role")

    async with Host(":memory:") as host, client_for(host, authenticate=provider) as client:
        assert await role_of({ROLES: ["admin"]}) == "operator"
        assert await role_of({ROLES: ["wiki-admin"]}) == "approver"
        assert await role_of({ROLES: "wiki-admin"}) == "approver"
        assert await role_of({"email_verified": "true"}) == "approver"
        assert await role_of({"email_verified": "false"}) is None
        assert await role_of({"nbf": time.time() + 300}) is None
