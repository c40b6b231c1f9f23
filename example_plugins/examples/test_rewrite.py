import pytest
from rewrite import register

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(("asked", "given"), [({"limit": 500}, 20), ({"limit": 5}, 5), ({}, 20)])
async def test_a_search_gets_at_most_the_limit(plugin_host, asked, given):
    host = await plugin_host(register)

    decision = await host.assert_allowed("search", {"query": "tea", **asked})

    assert decision.params == {"query": "tea", "limit": given}


async def test_a_limit_that_is_no_number_is_denied(plugin_host):
    host = await plugin_host(register)

    await host.assert_denied("search", {"limit": "all"}, reason="whole number")
