import sys

import pytest


@pytest.fixture(autouse=True)
def _only_where_it_can_be_confined():
    if sys.platform != "linux":
        pytest.skip("confinement needs Linux")


@pytest.fixture
def anyio_backend():
    """Each test starts a process, so only some ask for both backends."""
    return "asyncio"
