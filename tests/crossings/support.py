"""For tests of where two features meet."""

from contextlib import asynccontextmanager

import pytest

from plugward.host import Host, PluginConfig
from plugward.server import PersonalTokens, any_of
from tests.server.support import AGENT, TOKENS, client_for
from tests.support import KEY

PAY = {"to": "bob", "amount": 500}
LESS = PAY | {"amount": 200}
ASK = {"tools": "pay", "action": "ask"}

only_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def rules(*listed, **more):
    return PluginConfig("rules", settings={"rules": list(listed), **more})


def pay(host, params=PAY, key=KEY, **about):
    return host.check(key, "pay", params, **{"principal": "ann"} | about)


def allow(host, held, by="ada", **more):
    return host.approvals.resolve(held.approval_id, allow=True, by=by, **more)


async def used(host, **holder):
    [usage] = await host.facade("budget").status(KEY, **holder)
    return usage.used


async def calls_left(host):
    return [grant.calls_left for grant in await host.approvals.grants()]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def server(store, **options):
    """A host, and a client of its API that also knows people's tokens."""
    async with (
        Host(store, **options) as host,
        client_for(host, authenticate=any_of(TOKENS, PersonalTokens(host))) as client,
    ):
        yield host, client


async def report(client, decision, **outcome):
    body = {"receipt": decision["receipt"], **outcome}
    return (await client.post("/v1/report", json=body, headers=AGENT)).json()
