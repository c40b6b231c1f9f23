import os
import shutil

import pytest

from tests.adapters.drivers import OFFLINE
from tests.support.hooks import start_hook_server

os.environ.update(OFFLINE)


@pytest.fixture
def anyio_backend():
    return "asyncio"  # as the frameworks are


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def server_folder(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    yield start_hook_server(state, os.environ | {"PLUGWARD_HOOK_IDLE": "600"}).parent
    shutil.rmtree(state)  # which ends the server


@pytest.fixture
def hook_server(server_folder, state_home, tmp_path, monkeypatch):
    """One server for all tests, under each one's own state folder."""
    folder = tmp_path / "state" / "plugward" / "hook"
    folder.mkdir(mode=0o700, parents=True)
    for path in server_folder.iterdir():
        (folder / path.name).symlink_to(path)
    monkeypatch.setenv("PLUGWARD_HOOK_IDLE", "600")
