"""`plugward PLUGIN ...`: the commands that plugins contribute."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

NOTES = """
from __future__ import annotations

import enum
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import anyio
from plugward.sdk import UsageError, plugin
from pydantic import HttpUrl

if TYPE_CHECKING:
    from plugward.sdk import CommandContext


class Order(enum.Enum):
    up = "up"
    down = "down"


@plugin("notes")
def notes(api):
    saved = api.keyed_state("notes", str)

    @api.command("add", description="Keep a [bold]note[/bold]")
    async def add(ctx: CommandContext, key: Annotated[str, "What to file it under"], *, text=""):
        await saved.set(key, text)
        ctx.print(f"Kept {key}")
        return {"key": key}

    @api.command("list", description="Show the notes")
    async def show(ctx):
        rows = await saved.scan()
        ctx.table(["key", "text"], rows)
        return dict(rows)

    @api.command("echo", description="Give back the arguments")
    async def echo(
        ctx,
        count: int,
        /,
        *files: Path,
        from_: str | None = None,
        dry_run: bool = False,
        colour: bool = True,
        tag: list[str] | None = None,
        order: Order = Order.up,
        width=80,
    ):
        names = [file.name for file in files]
        return [count, names, from_, dry_run, colour, tag, order.value, width]

    @api.command("convert", description="Take other types")
    async def convert(
        ctx, day: date, *, At: datetime, price: Decimal, size: tuple[int, int], unit: Literal["cm"]
    ):
        return [repr(value) for value in (day, At, price, size, unit)]

    @api.command("visit", description="Take one of pydantic's types")
    async def visit(ctx, url: HttpUrl):
        return url.host

    @api.command("audit", description="Find a problem")
    async def audit(ctx):
        with ctx.progress("Looking", 1) as advance:
            advance(1)
        ctx.warn("one note is stale")
        ctx.fail()
        return {"stale": 1}

    @api.command("crash", description="Raise")
    async def crash(ctx, how: str):
        async def fail():
            raise UsageError("no such note") if how == "refuse" else KeyError("password=hunter22")

        async with anyio.create_task_group() as group:
            group.start_soon(fail)

    @api.command("login", description="Ask")
    async def login(ctx):
        return [await ctx.confirm("Go on?"), await ctx.ask_secret("the token")]

    @api.command("clash", description="Take a shared option")
    async def clash(ctx, *, json_: bool = False): ...

    @api.command("opaque", description="Take a type that has no text form")
    async def opaque(ctx, value: Order | Path): ...

    @api.command("unknown", description="Name a type that does not exist")
    async def unknown(ctx, value: Nowhere): ...

    @api.service("noisy")
    async def noisy():
        Path("a service ran").touch()
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.py").write_text(NOTES)
    Path("plugward.toml").write_text('[plugins.notes]\nsource = "notes.py"\n')


def result(run, *words):
    status, out, err = run(*words, "--json")
    assert (status, err) == (0, "")
    return json.loads(out)


def test_a_command_changes_durable_state_and_starts_no_service(run):
    assert run("notes", "add", "milk", "--text", "two") == (0, "Kept milk\n", "")
    assert run("notes", "list") == (0, "KEY   TEXT\nmilk  two\n", "")
    assert not Path("a service ran").exists()


def test_json_prints_the_result_and_nothing_else(run):
    assert result(run, "notes", "add", "milk") == {"key": "milk"}
    assert result(run, "notes", "list") == {"milk": ""}


def test_the_signature_gives_arguments_and_options(run):
    assert result(run, "notes", "echo", "1") == [1, [], None, False, True, None, "up", 80]
    words = "2 x/a x/b --from me --dry-run --no-colour --tag s --tag t --order down --width 5"
    expected = [2, ["a", "b"], "me", True, False, ["s", "t"], "down", 5]
    assert result(run, "notes", "echo", *words.split()) == expected


def test_dates_decimals_and_pairs_are_converted(run):
    words = "convert 2030-01-02 --At 2030-01-03 --price 0.10 --size 3 4 --unit cm"
    assert result(run, "notes", *words.split()) == [
        *("datetime.date(2030, 1, 2)", "datetime.datetime(2030, 1, 3, 0, 0)"),
        *("Decimal('0.10')", "(3, 4)", "'cm'"),
    ]
    status, _, err = run("notes", *words.replace("0.10", "cheap").split())
    assert status == 2 and "'cheap' is not a valid Decimal" in err
    assert result(run, "notes", "visit", "https://example.com/a") == "example.com"
    assert run("notes", "visit", "nowhere")[0] == 2


@pytest.mark.parametrize("words", ["echo", "echo many", "echo 1 --order sideways", "ad milk"])
def test_wrong_usage_exits_with_2(run, words):
    status, out, err = run("notes", *words.split())
    assert (status, out) == (2, "")
    assert "Usage: plugward notes" in err


def test_help_shows_descriptions_as_text_and_creates_no_store(run):
    assert "Keep a [bold]note[/bold]" in run("notes", "--help")[1]
    assert "What to file it under" in run("notes", "add", "-h")[1]
    assert not Path("plugward.db").exists()


@pytest.mark.parametrize(
    ("words", "saved"),
    [
        (["--", "--help"], {"--help": ""}),
        (["milk", "--text", "-h"], {"milk": "-h"}),
        (["--text", "--store=:memory:", "milk"], {"milk": "--store=:memory:"}),
    ],
)
def test_a_value_that_looks_like_a_shared_option_is_still_stored(run, words, saved):
    assert run("notes", "add", *words)[0] == 0
    assert result(run, "notes", "list") == saved


def test_config_and_store_follow_the_command(run):
    Path("plugward.toml").rename("other.toml")
    assert "Show the notes" in run("notes", "--help", "--config", "other.toml")[1]
    assert run("notes", "add", "milk", "--config=other.toml", "--store", "b.db")[0] == 0
    assert result(run, "notes", "list", "--config", "other.toml", "--store=b.db") == {"milk": ""}
    assert result(run, "notes", "--config", "other.toml", "list") == {}


def test_text_cannot_act_on_the_terminal(run):
    out = run("notes", "add", "\x1b[2J", "--text", "\u202e")[1] + run("notes", "list")[1]
    assert "[2J" in out
    assert not {"\x1b", "\u202e"} & set(out)


def test_fail_sets_the_status_and_keeps_the_result(run):
    status, out, err = run("notes", "audit", "--json")
    assert (status, json.loads(out)) == (1, {"stale": 1})
    assert err.endswith("warning: one note is stale\n")


def test_an_error_is_one_line_without_its_secrets(run):
    assert run("notes", "crash", "refuse") == (1, "", "error: no such note\n")
    status, _, err = run("notes", "crash", "badly")
    assert status == 1
    assert err.startswith("error: the command notes crash failed with KeyError")
    assert "hunter22" not in err


@pytest.mark.parametrize("name", ["clash", "opaque", "unknown"])
def test_a_command_that_cannot_be_offered_is_named(run, name):
    status, _, err = run("notes", name)
    assert status == 1
    assert err.startswith(f"error: the command notes {name} cannot be offered: ")


def test_a_prompt_needs_a_terminal(run):
    assert run("notes", "login") == (
        1,
        "",
        "error: there is no terminal at which to ask for the token\n",
    )


def test_prompts_at_a_terminal():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "plugward.cli", "notes", "login", "--json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=theirs, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            for prompt, answer in ((b"Go on? [y/N] ", b"y\n"), (b"the token: ", b"s3cret\n")):
                assert process.stderr.read(len(prompt)) == prompt
                os.write(ours, answer)
            assert json.loads(process.communicate()[0]) == [True, "s3cret"]
            assert os.read(ours, 100).split() == [b"y"]  # all that was echoed
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_misspelt_plugin_gets_a_hint(run):
    status, _, err = run("nots", "list")
    assert status == 2
    assert "'notes'" in err


@pytest.mark.parametrize("words", [["budget"], ["budget", "show"]])
def test_an_installed_plugin_must_be_named_in_the_config(run, words):
    status, _, err = run(*words)
    assert status == 1
    assert "add [plugins.budget] to plugward.toml" in err


def test_a_plugin_without_commands_says_so(run):
    Path("notes.py").write_text(
        "from plugward.sdk import *\nnotes = plugin('notes')(lambda api: None)"
    )
    assert run("notes") == (2, "", "error: the plugin 'notes' has no commands\n")


def test_an_optional_plugin_that_failed_says_why(run):
    Path("notes.py").write_text("import nothing_of_the_kind")
    Path("plugward.toml").write_text('[plugins.notes]\nsource = "notes.py"\noptional = true\n')
    status, _, err = run("notes", "list")
    assert status == 1
    assert "No module named 'nothing_of_the_kind'" in err
