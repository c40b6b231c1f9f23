import pytest
from plugward_template import register

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_calls_are_allowed_up_to_the_limit(plugin_host):
    host = await plugin_host(register, settings={"limit": 2})

    await host.assert_allowed("pay", {"amount": 3})
    await host.assert_allowed("pay", {"amount": 4})
    await host.assert_denied("pay", {"amount": 5}, reason="spent")

    await host.assert_state("used", 2)


async def test_each_session_has_its_own_count(plugin_host):
    host = await plugin_host(register, settings={"limit": 1})

    await host.assert_allowed("pay", session="first")
    await host.assert_allowed("pay", session="second")
    await host.assert_denied("pay", session="first")


async def test_other_tools_are_not_counted(plugin_host):
    host = await plugin_host(register)

    await host.assert_allowed("search")

    await host.assert_state("used", 0)
