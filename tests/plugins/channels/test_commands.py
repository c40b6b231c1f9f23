"""`plugward channels ...`, as an operator uses it."""

import json
import os
import pty
import subprocess
import sys
from typing import NamedTuple

import pytest

from plugward.cli import main
from plugward.sdk import StoreError
from plugward.stores import SqliteStore
from tests.plugins.channels.support import (
    OTHER_TOKEN,
    TOKEN,
    check,
    flat_row,
    legacy_row,
    open_host,
    plan_row,
    registry_file,
    tokens_in,
)
from tests.support import cli


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, bot, monkeypatch, capsys):
    (tmp_path / "plugward.toml").write_text(
        f'[plugins.channels.settings]\ncredentials_dir = "keys"\ntelegram_api = "{bot.url}"\n'
    )
    monkeypatch.chdir(tmp_path)

    def run(line, **environment):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as done:
            for name, value in environment.items():
                patch.setenv(name, value)
            main(["channels", *line.split()])
        out, err = capsys.readouterr()
        assert "made-up" not in out + err
        return Run(done.value.code, out, err)

    return run


def test_a_channels_life(run, bot, tmp_path):
    environment = {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_ALLOWED_IDS": "11"}
    assert run("status").out == "there are no sandboxes\n"
    assert run("add a telegram --dry-run", **environment).out == "would add telegram to a\n"
    assert run("add a telegram", **environment) == (0, "added telegram to a\n", "")
    assert run("status a").out.splitlines() == [
        "SANDBOX  CHANNEL   STATE   TOKEN    HEALTH      DETAIL",
        "a        telegram  active  present  not-probed",
        "",
        "TELEGRAM_ALLOWED_IDS=11",
        "allowed hosts: api.telegram.org",
    ]
    assert run("stop a telegram").out == "stopped telegram on a\n"
    assert run("stop a telegram").out.startswith("nothing to change")
    assert run("rebuild a").out == "rebuilt a\n"
    assert json.loads(run("start a telegram --json").out) == {
        "sandbox": "a",
        "channels": {"telegram": "active"},
        "changed": True,
        "dry_run": False,
        "warnings": [],
    }
    assert run("doctor").out.splitlines()[1].split() == ["ok", "a", "active:", "telegram"]
    assert run("remove a telegram").out == "removed telegram from a\n"
    assert run("forget a").out == "forgot a\n"
    assert run("status a") == (1, "", "error: there is no sandbox 'a'\n")
    assert tokens_in(tmp_path / "keys") == bot.requests == []


def test_a_token_comes_from_the_environment(run):
    status, out, err = run("add a telegram")
    assert (status, out) == (1, "")
    assert "needs TELEGRAM_BOT_TOKEN, in the environment" in err
    assert run(f"add a {TOKEN}").status == 1


@pytest.mark.parametrize("line", ["add a telegram", "add a whatsapp", "remove a telegram"])
def test_no_success_is_printed_unless_the_commit_succeeds(run, monkeypatch, tmp_path, line):
    async def commit(self, batch):
        if any("/sandboxes/" in key for key in batch.writes):
            raise StoreError("the disk is full")
        await working(self, batch)

    run("add a telegram", TELEGRAM_BOT_TOKEN=TOKEN)
    before, working = run("status --json"), SqliteStore.commit
    monkeypatch.setattr(SqliteStore, "commit", commit)
    status, out, err = run(line, TELEGRAM_BOT_TOKEN=OTHER_TOKEN)
    assert (status, out) == (1, "")
    assert "error: the disk is full" in err
    assert run("status --json") == before
    assert tokens_in(tmp_path / "keys") == [TOKEN]


def test_a_paused_channel_is_reported_and_not_probed(run, bot):
    for channel in ("whatsapp", "telegram"):
        run(f"add a {channel}", TELEGRAM_BOT_TOKEN=TOKEN)
        run(f"stop a {channel}")
    status, out, _ = run("status a --deep --json")
    report = json.loads(out)
    assert (status, report["schema_version"], bot.requests) == (0, 1, [])
    assert report["sandboxes"]["a"]["channels"]["whatsapp"] == {
        "state": "paused",
        "credentials": None,
        "config": {},
        "health": "no-transport",
        "detail": "",
    }


def test_a_failed_probe_or_a_lost_token_exits_1(run, tmp_path):
    run("add a telegram", TELEGRAM_BOT_TOKEN="made-up-and-revoked")
    assert [run(line).status for line in ("status", "doctor", "status --deep")] == [0, 0, 1]
    next((tmp_path / "keys").iterdir()).unlink()
    assert [run(line).status for line in ("status", "doctor")] == [0, 1]


@pytest.mark.parametrize("gateway_up", [True, False])
def test_an_add_beside_a_legacy_row_and_a_matching_token_aborts(run, tmp_path, gateway_up):
    if not gateway_up:
        (tmp_path / "keys").touch()
    registry_file(tmp_path, old=legacy_row(), mid=flat_row())
    assert "the channels of old are unknown" in run("import sandboxes.json").err
    status, out, err = run("add new telegram", TELEGRAM_BOT_TOKEN=TOKEN)
    assert (status, out) == (1, "")
    assert ("(matching-token)" if gateway_up else "gateway is not available") in err
    status, out, _ = run("status")
    assert status == run("doctor").status == 0
    assert [line.split()[2] for line in out.splitlines() if line[:3] == "old"] == ["unknown"] * 5
    assert "new" not in out


def test_an_upgrade_from_a_plan_only_file_loses_nothing(run, tmp_path):
    registry_file(tmp_path, a=plan_row("a"))
    assert run("import sandboxes.json").out.splitlines()[1:] == [
        "a        plan    added    telegram active, whatsapp paused",
        "imported 1 of 1 sandboxes",
    ]
    before = run("status a")
    assert "TELEGRAM_ALLOWED_IDS=11,22" in before.out
    assert "supply the telegram token" in run("doctor").out
    for line in ("doctor", "stop a telegram", "rebuild a", "start a telegram", "rebuild a"):
        assert run(line).status == 0
    assert run("status a") == before
    run("add a telegram", TELEGRAM_BOT_TOKEN=TOKEN)
    assert run("status a").out.split() == before.out.replace("absent", "present").split()


@pytest.mark.parametrize(("answer", "holders"), [("", ["a"]), ("y", ["a", "b"])])
def test_a_terminal_hides_the_token_and_asks_about_a_conflict(run, answer, holders):
    def read_until(text):
        nonlocal screen
        while text not in screen:
            screen += os.read(ours, 1000).decode()

    run("add a telegram", TELEGRAM_BOT_TOKEN=TOKEN)
    (ours, theirs), screen = pty.openpty(), ""
    command = [sys.executable, "-m", "plugward.cli", "channels", "add", "b", "telegram"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        os.close(theirs)
        try:
            read_until("current one): ")
            os.write(ours, f"{TOKEN}\n".encode())
            read_until("[y/N] ")
            os.write(ours, f"{answer}\n".encode())
            read_until("added telegram" if answer else "nothing was changed")
            assert process.wait() == (0 if answer else 1)
        finally:
            process.kill()
            os.close(ours)
    assert "matching-token" in screen
    assert "made-up" not in screen
    assert list(json.loads(run("status --json").out)["sandboxes"]) == holders


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_stop_from_another_process_holds_at_the_next_call(run, bot, tmp_path):
    async with open_host(tmp_path / "plugward.db", bot.url) as host:
        await host.facade("channels").add("a", "whatsapp")
        assert await check(host, "a", "whatsapp")
        assert cli("channels", "stop", "a", "whatsapp", cwd=tmp_path).returncode == 0
        assert "paused" in (await check(host, "a", "whatsapp")).reason


def test_help_needs_no_config(run, tmp_path):
    (tmp_path / "plugward.toml").unlink()
    status, out, _ = run("add --help")
    assert status == 0
    assert "TELEGRAM_BOT_TOKEN" in out


def test_only_talking_to_telegram_needs_the_extra(run, tmp_path):
    script = """
import os, sys
sys.modules["httpx"] = None
from plugward.cli import main
for line in ("add a telegram", "status", "status --deep"):
    try:
        main(["channels", *line.split()])
    except SystemExit as done:
        print("exit", done.code)
"""
    environment = os.environ | {"TELEGRAM_BOT_TOKEN": TOKEN}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert [line[-1] for line in done.stdout.splitlines() if line[:4] == "exit"] == list("001")
    assert "pip install 'plugward[channels]'" in done.stderr
