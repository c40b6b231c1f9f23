import pytest

from tests.plugins.memory.support import open_rig


@pytest.fixture
def anyio_backend():
    """Tests in which the backend matters ask for both."""
    return "asyncio"


@pytest.fixture
async def rig(tmp_path):
    async with open_rig(":memory:", tmp_path / "workspace") as rig:
        yield rig
