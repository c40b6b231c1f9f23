"""`plugward import` and `plugward export`."""

import json

import pytest

from plugward.cli import main
from tests.openclaw import files
from tests.support import KEY


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), "--store", "state.db"])
        return exit.value.code, *capsys.readouterr()

    return run


def test_in_and_out(run, source, tmp_path):
    entries, transcripts = files.rich_state()
    files.current(source, entries, transcripts)
    status, out, _ = run("import openclaw source --dry-run")
    assert (status, list(tmp_path.iterdir())) == (0, [source])
    assert "Would add 5 messages and 5 other events" in out

    status, out, _ = run("import openclaw source --json")
    assert (status, json.loads(out)["messages"]) == (0, 5)
    assert "3 sessions: 3 unchanged." in run("import openclaw source")[1]
    assert "3 sessions with 5 messages to out: 3 files written" in run("export openclaw out")[1]
    assert files.read_back(tmp_path / "out")[0] == entries

    run(f"sessions delete {KEY}")
    assert f"warning: {KEY}: skipped: it was deleted here" in run("import openclaw source")[2]
    status, _, err = run("export openclaw out")
    assert (status, "use --force" in err) == (1, True)
    assert json.loads(run("export openclaw out --force --json")[1])["sessions"] == 2
    assert "1 created" in run("import openclaw source --restore-deleted")[1]


def test_a_refused_file_fails_the_command_but_not_the_others(run, tmp_path):
    files.write(tmp_path / "good.jsonl", [*files.chat(2), "{", "}"])
    status, out, err = run("import transcript good.jsonl missing.jsonl --owner --agent work")
    assert status == 1
    assert "agent:work:import:openclaw:s1  created  2" in out
    assert "2 lines skipped" in out
    assert err.splitlines() == [
        "warning: good.jsonl, line 4: the line is not valid JSON (2 in all)",
        "error: cannot read missing.jsonl: No such file or directory",
    ]


def test_a_key_cannot_act_on_the_terminal(run, source):
    files.legacy(source, {"a\x1b[2J": files.entry(), "b\x1b[2J\ud83d": files.entry()})
    status, out, err = run("import openclaw source")
    assert (status, "\x1b" in out + err) == (0, False)
    assert "a\\x1b[2J" in out
    assert len(json.loads(run("import openclaw source --json")[1])["sessions"]) == 2
