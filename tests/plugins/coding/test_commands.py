"""The preset against the table in `commands.txt`."""

import uuid
from pathlib import Path

import pytest

from plugward.host import Host

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def host(project):
    """One for the whole table. Each line has a session of its own."""
    async with Host.from_config(project / "plugward.toml", store=":memory:") as host:
        yield host


def table():
    for line in Path(__file__).with_name("commands.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("== "):
            heading = line[3:]
        elif line and not line.startswith("#"):
            yield pytest.param(line.replace("⏎", "\n"), heading, id=line)


@pytest.mark.parametrize(("command", "heading"), list(table()))
async def test_a_command(host, command, heading):
    decision = await host.check(uuid.uuid4().hex, "Bash", {"command": command})
    if heading == "pass":
        assert decision.allowed, decision.reason
    else:
        assert heading in (decision.reason or "it was allowed")
