import pytest
from result_filter import register

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_the_fields_are_removed_at_any_depth(plugin_host):
    host = await plugin_host(register, settings={"fields": ["phone"]})
    found = {"name": "Ann", "contacts": [{"name": "Bob", "phone": "555 0100"}]}

    shown = await host.call("get_customer", result=found)

    assert shown == {"name": "Ann", "contacts": [{"name": "Bob"}]}


async def test_an_error_says_nothing_of_the_record(plugin_host):
    host = await plugin_host(register)

    assert await host.call("get_customer", error="bad phone: 555 0100") == "the lookup failed"
