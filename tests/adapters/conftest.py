import os

import pytest

from tests.adapters.drivers import OFFLINE

os.environ.update(OFFLINE)


@pytest.fixture
def anyio_backend():
    return "asyncio"  # as the frameworks are


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
