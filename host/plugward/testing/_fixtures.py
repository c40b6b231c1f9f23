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
async def plugin_host() -> AsyncIterator[StartHost]:
    """`await plugin_host(plugin, settings=...)` starts a `PluginHost` that ends with the test.

    Mark the test with `pytest.mark.anyio`.
    """
    async with AsyncExitStack() as stack:

        async def start(plugin: object, **options: Unpack[Options]) -> PluginHost:
            return await stack.enter_async_context(PluginHost(plugin, **options))

        yield start
