import pytest

from plugward.host import Host
from tests.server.support import client_for, shop


@pytest.fixture(autouse=True)
def no_tokens_from_outside(monkeypatch):
    monkeypatch.delenv("PLUGWARD_AGENT_TOKEN", raising=False)
    monkeypatch.delenv("PLUGWARD_OPERATOR_TOKEN", raising=False)


@pytest.fixture
async def host():
    async with Host(":memory:", plugins=[shop]) as host:
        yield host


@pytest.fixture
async def client(host):
    async with client_for(host) as client:
        yield client
