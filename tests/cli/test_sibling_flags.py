"""Commands that do the same kind of thing take the same flags."""

import json

import anyio
import pytest

from plugward.host import Host


@pytest.fixture(autouse=True)
def project(run):
    assert run("init")[0] == run("check", "read", "{}", "--session", "s")[0] == 0


@pytest.mark.parametrize(
    "words",
    [
        "cleanup restart",
        "decisions prune --before 30d",
        "erase --session s",
        "jobs cancel --failed",
        "jobs retry --failed",
        "operators add bob",
        "sessions delete s",
        "sessions reset s",
    ],
)
def test_an_audited_command_takes_the_name_of_who_acts(run, words):
    assert run(*words.split(), "--by", "ada")[0] == 0
    assert [entry["by"] for entry in json.loads(run("audit", "--json")[1])] == ["ada"]


@pytest.mark.parametrize("name", ["", "x" * 1025], ids=["blank", "too long"])
def test_a_bad_name_is_refused_before_the_act(run, name):
    assert run("operators", "add", "bob", "--by", name)[0] == 1
    assert json.loads(run("operators", "list", "--json")[1]) == []


def test_the_audit_is_cut_as_the_decisions_are(run):
    async def fill():
        async with Host("plugward.db", background=False) as host:
            for _ in range(51):
                await host.audit.record("note", by="ada")

    anyio.run(fill)
    for flags, count in {"": 50, "--limit 2": 2, "--all": 51}.items():
        _, out, err = run("audit", "--json", *flags.split())
        assert (len(json.loads(out)), "--all" in err) == (count, not flags)
    assert run("audit", "--all", "--limit", "2")[0] == 2
