import pytest

from plugward.host import Host
from tests.openclaw import files


@pytest.fixture
def anyio_backend():
    """Tests of what depends on the backend name both."""
    return "asyncio"


@pytest.fixture
async def host():
    async with Host(":memory:", background=False) as host:
        yield host


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture(params=[files.legacy, files.current])
def save(request, source):
    """Writes entries and transcripts to `source`, in each of OpenClaw's two forms."""
    return lambda *arguments, **options: request.param(source, *arguments, **options)
