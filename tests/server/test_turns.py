"""The routes for a transcript and its injections."""

from functools import partial

import httpx
import pytest

from plugward.host import Host
from plugward.server import Tokens, create_app
from tests.support import KEY, gather, trusted

pytestmark = pytest.mark.anyio

TOKENS = Tokens(agent="agent", embedder="embedder", operator="operator")
HELLO = {"session_key": KEY, "role": "user", "content": "hello"}


@pytest.fixture
async def host(store):
    async with Host(store, plugins=[trusted("notes")(lambda api: api.expose(api))]) as host:
        yield host


@pytest.fixture
async def send(host):
    transport = httpx.ASGITransport(create_app(host, authenticate=TOKENS))
    async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:

        def send(role, path, body=None, **query):
            method, headers = "POST" if body else "GET", {"Authorization": f"Bearer {role}"}
            return client.request(method, f"/v1/{path}", json=body, params=query, headers=headers)

        yield send


async def test_a_turn_that_is_sent_again_is_added_once(host, send):
    again = partial(send, "agent", "messages", HELLO | {"idempotency_key": "m1"})
    assert {answer.json()["seq"] for answer in await gather(*[again] * 10)} == {1}
    assert (await send("agent", "messages", HELLO)).json()["seq"] == 2
    later = await send("operator", "messages", session_key=KEY, cursor=1)
    assert [message["seq"] for message in later.json()["items"]] == [2]
    await host.verify()
    await host.erase(session_key=KEY)
    assert await host.store.scan("transcript/", limit=9) == {}


async def test_only_the_embedder_says_who_the_owner_is(host, send):
    roles = "agent", "embedder", "operator"
    answers = [await send(role, "messages", HELLO | {"owner": True}) for role in roles]
    assert [answer.status_code for answer in answers] == [403, 200, 200]
    assert [message.owner for message in await host.sessions.messages(KEY)] == [True, True]
    for role in roles[:2]:
        assert (await send(role, "messages", session_key=KEY)).status_code == 403
        assert (await send(role, "approvals")).status_code == 403


async def test_an_injection_goes_to_one_caller(host, send):
    await host.sessions.upsert(KEY)
    await host.facade("notes").inject(KEY, "a note")
    drain = partial(send, "agent", "injections/drain", {"session_key": KEY})
    answers = await gather(*[drain] * 5)
    assert [item["text"] for answer in answers for item in answer.json()["items"]] == ["a note"]


@pytest.mark.parametrize(
    "bad",
    [{"role": " "}, {"content": 3}, {"idempotency_key": ""}, {"timestamp": "2030-01-01T00:00:00"}],
)
async def test_a_bad_turn_is_refused_and_leaves_nothing(host, send, bad):
    assert (await send("agent", "messages", HELLO | bad)).status_code == 400
    assert await host.sessions.list() == []
