import os
import re
import threading

import pytest

from tests.plugins.channels.support import BotServer, FakeGateway, FlakyStore, open_host


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test sees a developer's tokens or proxy, or writes to their home."""
    for name in list(os.environ):
        if re.search("^(TELEGRAM|DISCORD|SLACK|WECHAT|WHATSAPP)_|_PROXY$", name.upper()):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def bot_server():
    with BotServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def bot(bot_server):
    yield bot_server
    bot_server.reset()


@pytest.fixture
def gateway():
    return FakeGateway()


@pytest.fixture
def flaky():
    return FlakyStore()


@pytest.fixture
async def host(flaky, bot, gateway):
    async with open_host(flaky, bot.url, gateway=gateway) as host:
        yield host


@pytest.fixture
def registry(host):
    return host.facade("channels")
