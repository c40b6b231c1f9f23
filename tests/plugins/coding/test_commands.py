"""The preset against the table in `commands.txt`."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.anyio


def table():
    for line in Path(__file__).with_name("commands.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("== "):
            heading = line[3:]
        elif line and not line.startswith("#"):
            yield pytest.param(line.replace("⏎", "\n"), heading, id=line)


@pytest.mark.parametrize(("command", "heading"), list(table()))
async def test_a_command(host, command, heading):
    decision = await host.check("s", "Bash", {"command": command})
    if heading == "pass":
        assert decision.allowed, decision.reason
    else:
        assert heading in (decision.reason or "it was allowed")
