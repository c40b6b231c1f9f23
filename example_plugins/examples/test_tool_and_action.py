import pytest
from tool_and_action import register

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_the_agent_takes_notes_and_an_operator_clears_them(plugin_host):
    host = await plugin_host(register)

    await host.call("take_note", {"text": "likes tea"})
    assert await host.call("take_note", {"text": "no milk"}) == ["likes tea", "no milk"]
    await host.act("clear", {"keep": 1})

    assert (await host.sessions.get("test")).slots == {"notes": ["no milk"]}
