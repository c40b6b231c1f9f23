import httpx
import pytest

from plugward.host import Host
from plugward.server import Tokens, create_app
from tests.support import KEY

pytestmark = pytest.mark.anyio


async def test_messages_come_in_pages_like_any_other_list():
    async with Host(":memory:") as host:
        for text in "abcd":
            await host.sessions.append_message(KEY, role="user", content=text)
        app = create_app(host, authenticate=Tokens(agent="agent", operator="operator"))
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url="http://test/v1",
            headers={"Authorization": "Bearer operator"},
            params={"session_key": KEY, "limit": 2},
        ) as client:
            first = (await client.get("messages")).json()
            last = (await client.get("messages", params={"cursor": first["next"]})).json()
            refused = await client.get("messages", params={"cursor": "x"})
    assert [message["content"] for message in first["items"] + last["items"]] == list("abcd")
    assert (last["next"], refused.status_code) == (None, 400)
