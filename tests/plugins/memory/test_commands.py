"""`plugward memory ...`."""

import json

import anyio
import pytest

from plugward.cli import main
from tests.plugins.memory.support import notes, open_rig
from tests.support import KEY, cli

CONFIG = """
store = "state.db"

[plugins.memory.settings]
workspace = "workspace"
timezone = "UTC"
"""


@pytest.fixture
def run(tmp_path, capsys):
    async def fill():
        async with open_rig(tmp_path / "state.db", tmp_path / "workspace") as rig:
            await rig.say("The [red]spare[/red] key lies under the blue flowerpot", "01-01T02:00")
            await rig.say("A stranger's words", owner=False)
            await rig.reply("A reply to them")
            await rig.say_all(notes(90, "02-01T00:00"), key="agent:main:long")
            await rig.say("Run the digest", key="agent:main:cron:digest")

    def run(*words, status=0):
        with pytest.raises(SystemExit) as exit:
            main(["memory", *map(str, words), "--config", str(tmp_path / "plugward.toml")])
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        return err if status else json.loads(out) if "--json" in words else out

    anyio.run(fill)
    (tmp_path / "plugward.toml").write_text(CONFIG)
    return run


def test_a_preview_says_that_it_is_one_batch_and_what_it_left_out(run, tmp_path):
    lines = run("session-backfill").splitlines()
    assert lines[1].split()[:4] == ["2026-01-01", "1", "User:", "The"]
    assert [line.partition(":")[0] for line in lines[3:]] == [
        "batches=1 days=2 candidates=81 staged=0",
        "Skipped 1 not_owner",
        "Skipped 1 untrusted_turn",
        "Skipped 1 of 3 sessions as cron",
        "This is one batch; 10 more candidates follow it.",
        "Dry run; use --apply to stage candidates.",
    ]
    assert not (tmp_path / "workspace").exists()


def test_json_is_in_snake_case(run, tmp_path):
    options = "--to", "2026-01-30", "--timezone", "America/New_York", "--limit-days", 1
    assert run("session-backfill", "--apply", "--from", "2025-12-31", *options, "--json") == {
        "agent_id": "main",
        "workspace_dir": str(tmp_path / "workspace"),
        "applied": True,
        "rem": False,
        "days": [
            {
                "day": "2025-12-31",
                "candidate_count": 1,
                "top_candidates": ["User: The [red]spare[/red] key lies under the blue flowerpot"],
            }
        ],
        "candidate_count": 1,
        "remaining_count": 0,
        "staged_entries": 1,
        "written_diary_entries": 1,
        "replaced_diary_entries": 0,
        "batch_count": 1,
        "batches": [{"batch": 1, "days": 1, "candidates": 1, "staged_entries": 1}],
        "session_count": 3,
        "messages_read": 93,
        "skipped": {"out_of_range": 90, "not_owner": 1, "untrusted_turn": 1},
        "skipped_sessions": {"cron": 1},
        "rollback": None,
    }
    removed = run("session-backfill", "--rollback", "--json")["rollback"]
    assert removed == {"removed_diary_entries": 1, "removed_staged_entries": 1}


def test_from_backfill_to_promotion_to_forgetting(run):
    assert "Wrote 2 diary entries, and staged nothing." in run("session-backfill", "--rem")
    assert "batches=2 days=2 candidates=91 staged=91" in run("session-backfill", "--apply")
    assert run("search", "spare", "key").splitlines() == [
        f"2026-01-01  {KEY}#1  user  1.00",
        "  The [red]spare[/red] key lies under the blue flowerpot",
    ]
    assert "Nothing is due" in run("promote")
    for query in ("blue", "flowerpot", "key", "lies"):
        assert run("search", query, "--json")[0]["session_key"] == KEY
    assert "Dry run" in run("promote")
    assert "Promoted 1 to" in run("promote", "--apply")
    assert "passages=1 staged=1 diary=3 promoted=1" in run("forget", "--session", KEY)
    assert "No hits" in run("search", "flowerpot")
    assert "indexed=90" in run("rebuild")
    assert run("session-backfill", "--rollback") == "Rolled back main: staged=90 diary=2\n"


def test_a_run_without_candidates_says_why(run, tmp_path):
    files = [tmp_path / name for name in ("a.jsonl", "b.jsonl")]
    for file in files:
        file.write_text('{"message": {}}\n')
    out = run("session-backfill", "--agent", "bob", "--archive-files", *files)
    assert "No new candidates." in out
    assert "No session has a key that starts with agent:bob:" in out
    assert "Skipped 2 foreign_file: in archive files, which are never trusted" in out


def test_refusals_exit_with_1(run):
    for other in (["--apply"], ["--rem"], ["--to", "2026-01-01"], ["--archive-files", "x"]):
        error = run("session-backfill", "--rollback", *other, status=1)
        assert f"--rollback cannot be combined with {other[0]}:" in error
    assert "unknown time zone" in run("session-backfill", "--timezone", "Nowhere", status=1)
    assert "unexpected argument 'apply'" in run("session-backfill", "apply", status=1)


def test_help_needs_no_config(tmp_path):
    done = cli("memory", "session-backfill", "--help", cwd=tmp_path)
    assert done.returncode == 0 and "--limit-days" in done.stdout
