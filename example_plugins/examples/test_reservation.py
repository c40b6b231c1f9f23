import pytest
from reservation import register

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_a_payment_counts_from_the_moment_it_is_allowed(plugin_host):
    host = await plugin_host(register, settings={"cents": 100})

    await host.assert_allowed("pay", {"cents": 70}, principal="ann")

    await host.assert_denied("pay", {"cents": 70}, principal="ann", reason="over the limit")
    await host.assert_allowed("pay", {"cents": 70}, principal="bob")


async def test_only_a_payment_that_fails_is_given_back(plugin_host):
    host = await plugin_host(register)

    await host.call("pay", {"cents": 30}, principal="ann", result="paid")
    await host.call("pay", {"cents": 50}, principal="ann", error="card declined")

    await host.assert_state("spent", 30, key="ann")
