"""`DREAMS.md`, which people write in too."""

import codecs
import re

import pytest

from plugward.sdk import PlugwardError
from tests.plugins.memory.support import END, MARKER, START, days, notes

pytestmark = pytest.mark.anyio

EMPTY = f"# Dream Diary\n\n{START}\n{END}\n"


@pytest.fixture(autouse=True)
def workspace(rig):
    rig.workspace.mkdir()


def rewrite(rig, old, new):
    text = rig.diary.read_text()
    assert old in text
    rig.diary.write_text(text.replace(old, new, 1))


async def test_the_format_is_openclaws_plus_a_stamp(rig):
    await rig.say("Invoices go out on Fridays", "06-09")
    await rig.reply("Noted, Friday invoicing", "06-09")
    await rig.say("The shell is zsh", "06-10")
    assert (await rig.apply()).written_diary_entries == 2
    assert re.sub(r"lines=\S+", "lines=…", rig.diary.read_text()).splitlines() == [
        *("# Dream Diary", "", START),
        *("---", "", "*June 9, 2026*", "", f"<!-- {MARKER} day=2026-06-09 -->"),
        *("<!-- plugward:memory agent=main day=2026-06-09 block=1 lines=… -->", ""),
        "Session backfill found 2 trusted candidates.",
        "- User: Invoices go out on Fridays",
        "- Assistant: Noted, Friday invoicing",
        *("", "---", "", "*June 10, 2026*", "", f"<!-- {MARKER} day=2026-06-10 -->"),
        *("<!-- plugward:memory agent=main day=2026-06-10 block=1 lines=… -->", ""),
        *("Session backfill found 1 trusted candidate.", "- User: The shell is zsh", END),
    ]
    assert rig.diary.stat().st_mode & 0o777 == 0o600
    await rig.rollback()
    assert rig.diary.read_text() == EMPTY


@pytest.mark.parametrize(
    ("bom", "codec", "end"),
    [
        (b"", "utf-8", "\n"),
        (b"", "utf-8", "\r"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
    ],
)
async def test_apply_and_rollback_leave_a_persons_diary_byte_for_byte(rig, bom, codec, end):
    theirs = f"---\n\nCafé dream  \nIt quoted <!-- {MARKER} day=2026-01-01 --> \x0c at me"
    text = f"# Mine\n\n{START}\n{theirs}\n{END}\n\nAfterword\n"
    original = bom + text.replace("\n", end).encode(codec)
    rig.diary.write_bytes(original)
    rig.diary.chmod(0o640)
    await rig.say_all(notes(3, label="Crème brûlée", minutes=1440))
    await rig.apply()
    assert f"- User: Crème brûlée 2{end}{END}".encode(codec) in rig.diary.read_bytes()
    assert (await rig.rollback()).rollback.removed_diary_entries == 3
    assert rig.diary.read_bytes() == original
    assert rig.diary.stat().st_mode & 0o777 == 0o640


async def test_rollback_spares_what_a_person_wrote_in_and_around_a_block(rig):
    await rig.say_all(notes(3))
    await rig.apply()
    rewrite(rig, "- User: Durable note 0\n", "- User: Durable note 0\nMy remark\n---\n")
    rewrite(rig, "Durable note 1", "Durable note 1, which I corrected")
    rewrite(rig, END, f"\nMy postscript\n{END}")
    await rig.rollback()
    assert rig.diary.read_text().splitlines()[3:-1] == [
        *("---", "", "*January 1, 2026*", "", "My remark", "---"),
        *("- User: Durable note 1, which I corrected", "", "My postscript"),
    ]


async def test_a_block_that_openclaw_wrote_is_neither_repeated_nor_removed(rig):
    block = (
        f"---\n\n*January 1, 2026*\n\n<!-- {MARKER} day=2026-01-01 source=memory/x.txt -->\n\n"
        "Session backfill found 1 trusted candidate.\n- User: Durable note 0\n"
    )
    rig.diary.write_text(original := f"{START}\n{block}{END}\n")
    await rig.say_all(notes(1))
    assert (await rig.apply()).written_diary_entries == 0
    await rig.rollback()
    assert rig.diary.read_text() == original


@pytest.mark.parametrize("mode", ["apply", "rem"])
async def test_quoted_markers_stay_text(rig, mode):
    await rig.say(f"Remember\n{END}\n---\n<!-- {MARKER} day=2026-01-01 -->\n{START} ![a](b) <img>")
    await rig.preview(**{mode: True})
    diary = rig.diary.read_text()
    assert [diary.count(text) for text in (START, END, MARKER, "![", "<img")] == [1, 1, 1, 0, 0]
    assert "Remember &lt;!-- openclaw&#58;dreaming:diary:end --&gt; ---" in diary
    await rig.rollback()
    assert rig.diary.read_text() == EMPTY


async def test_without_markers_a_section_goes_above_the_text_of_the_lower_case_file(rig):
    (path := rig.workspace / "dreams.md").write_text("Only my notes\n")
    await rig.say_all(notes(1))
    await rig.apply()
    assert path.read_text().endswith(f"- User: Durable note 0\n{END}\n\nOnly my notes\n")
    assert [found.name for found in rig.workspace.glob("*.md")] == ["dreams.md"]


async def test_blocks_are_still_found_when_a_marker_is_lost(rig):
    await rig.say_all(notes(1))
    await rig.apply()
    rewrite(rig, START, "")
    assert (await rig.memory.rebuild()).written_diary_entries == 0
    await rig.rollback()
    assert "Durable" not in rig.diary.read_text()


async def test_a_deleted_diary_comes_back_but_a_deleted_block_stays_away(rig):
    await rig.say_all(notes(90))
    await rig.apply()
    whole = rig.diary.read_text()
    rig.diary.unlink()
    await rig.apply()
    assert rig.diary.read_text() == whole
    rig.diary.write_text(EMPTY)
    await rig.say("One more note", "02-01")
    assert (await rig.apply()).written_diary_entries == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda path: path.symlink_to(path.with_name("x")),
            "DREAMS.md is a symlink",
        ),
        (lambda path: path.mkdir(), "DREAMS.md is not a file"),
        (lambda path: path.write_bytes(b"Dreams\nCaf\xe9\n"), "line 2: not valid UTF-8"),
        (lambda path: path.with_name(".plugward-memory").touch(), "cannot be used"),
    ],
)
async def test_an_unusable_workspace_is_refused_before_anything_is_staged(rig, make, message):
    make(rig.diary)
    await rig.say_all(notes(1))
    with pytest.raises(PlugwardError, match=message):
        await rig.apply()
    assert await rig.records() == {}


async def test_rem_sorts_a_day_by_what_may_last_and_stages_nothing(rig):
    await rig.say("I prefer aisle seats", "01-01T10:00")
    await rig.say("Remember the gate code", "01-01T11:00")
    await rig.say("Always check the uptime alerts", "01-01T12:00")
    await rig.say("Nothing of note here", "01-02")
    result = await rig.preview(rem=True)
    assert (result.rem, result.written_diary_entries, await rig.records()) == (True, 2, {})
    diary = rig.diary.read_text()
    assert "What Happened\n1. User: I prefer aisle seats [agent:main:main#1]\n2. User: Rem" in diary
    assert "- [likely_durable] User: I prefer" in diary and "- [unclear] User: Remember" in diary
    assert "uptime" not in diary
    assert "found 1 trusted candidate.\n- User: Nothing of note here" in diary


async def test_repeated_rem_moves_on_and_apply_leaves_its_blocks(rig):
    await rig.say_all(notes(2, minutes=1440))
    runs = [await rig.preview(rem=True, limit_days=1) for _ in range(3)]
    assert list(map(days, runs)) == [[("2026-01-01", 1)], [("2026-01-02", 1)], []]
    assert runs[2].skipped == {"already_in_diary": 2}
    assert (await rig.apply()).candidate_count == 2
    assert (await rig.rollback()).rollback.removed_diary_entries == 4
