"""The pytest fixture."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack
from typing import Protocol, Unpack

import pytest

from plugward.testing._host import Options, PluginHost


class StartHost(Protocol):
    """The type of the `plugin_host` fixture."""

    def __call__(self, plugin: object, **options: Unpack[Options]) -> Awaitable[PluginHost]: ...


@pytest.fixture
def plugin_host(request: pytest.FixtureRequest) -> StartHost:
    """`await plugin_host(plugin, settings=...)` starts a `PluginHost` that ends with the test."""
    # This one is synchronous so that it can explain the usual mistake; pytest's error does not.
    if "anyio_backend" not in request.fixturenames:
        pytest.fail(
            "`plugin_host` needs an async test that is marked `pytest.mark.anyio`; under another"
            " runner, use `async with plugward.testing.PluginHost(plugin)`",
            pytrace=False,
        )
    start: StartHost = request.getfixturevalue("_plugin_hosts")
    return start


@pytest.fixture
async def _plugin_hosts() -> AsyncIterator[StartHost]:
    async with AsyncExitStack() as stack:

        async def start(plugin: object, **options: Unpack[Options]) -> PluginHost:
            return await stack.enter_async_context(PluginHost(plugin, **options))

        yield start
