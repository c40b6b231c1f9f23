"""Into `MEMORY.md`, and out of everything."""

import unicodedata

import pytest

from plugward.sdk import ConfigError, NotFoundError
from tests.plugins.memory.support import open_rig
from tests.support import KEY

pytestmark = pytest.mark.anyio

FACT = "The spare key lies under the blue flowerpot"
QUERIES = ["spare key", "where is the key", "flowerpot", "blue pot"]
OTHER = "agent:main:other"
DAY = 86_400


async def recall_often(rig, **options):
    for query in QUERIES:
        await rig.found(query, **options)
        rig.clock.advance(DAY)


@pytest.fixture
def long_term(rig):
    return rig.workspace / "MEMORY.md"


async def test_what_keeps_being_recalled_is_previewed_and_then_promoted_once(rig, long_term):
    await rig.say(FACT)
    await rig.reply("Noted, and only a neighbour")
    await rig.apply()
    assert (await rig.memory.promote()).promotions == []
    await recall_often(rig)

    [promotion] = (await rig.memory.promote()).promotions
    assert (promotion.text, promotion.recalls, promotion.queries) == (FACT, 4, 4)
    # 0.30 x 4.58/5 + 0.24 x ln 6/ln 11 + 0.15 x 4/5 + 0.15 x 2^(-1/14) + 0.10 + 0.06
    assert promotion.score == 0.877
    assert not long_term.exists()

    long_term.write_text("# Mine\n\nA line of my own")
    await rig.memory.promote(apply=True)
    lines = long_term.read_text().splitlines()
    assert lines[2:6] == [
        "A line of my own",
        "",
        "## Promoted From Short-Term Memory (2030-01-05)",
        "",
    ]
    assert lines[6].startswith("<!-- openclaw-memory-promotion:")
    assert lines[7:] == [f"- {FACT} [user, 2026-01-01, {KEY}#1]"]

    long_term.write_text("I deleted it\n")
    assert (await rig.memory.promote(apply=True)).skipped == {"already_promoted": 1}
    assert long_term.read_text() == "I deleted it\n"


async def test_one_question_asked_often_and_recalls_long_ago_do_not_promote(rig):
    await rig.say(FACT)
    await rig.apply()
    for query in ["spare key", "KEY, spare?", "the spare key"] * 2:
        await rig.found(query)
        rig.clock.advance(DAY)
    assert (await rig.memory.promote()).skipped == {"too_few_queries": 1}
    await rig.found("flowerpot")
    await rig.found("blue")
    assert len((await rig.memory.promote()).promotions) == 1
    rig.clock.advance(365 * DAY)
    assert (await rig.memory.promote(min_score=0.8)).skipped == {"low_score": 1}


async def test_the_limit_takes_the_best_and_one_day_has_one_heading(rig, long_term):
    await rig.say(FACT)
    await rig.say(f"{FACT}, or so my neighbour was told last year", key=OTHER)
    await rig.apply()
    await recall_often(rig)
    first = await rig.memory.promote(apply=True, limit=1)
    assert ([p.text for p in first.promotions], first.skipped) == ([FACT], {"over_limit": 1})
    await rig.memory.promote(apply=True)
    assert [long_term.read_text().count(text) for text in ("## Promoted", FACT)] == [1, 2]


async def test_two_agents_never_share_a_memory_file(rig, tmp_path):
    with pytest.raises(ConfigError, match="is read by the agent 'main'"):
        await rig.memory.promote(agent="bob", apply=True)
    async with open_rig(":memory:", tmp_path / "each" / "{agent}") as each:
        await each.say(FACT, key="agent:bob:chat")
        await each.apply(agent="bob")
        await recall_often(each, agent="bob")
        await each.memory.promote(agent="bob", apply=True)
        assert FACT in (tmp_path / "each" / "bob" / "MEMORY.md").read_text()


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_forgetting_leaves_no_trace_in_the_records_or_on_disk(store, tmp_path):
    async with open_rig(store, tmp_path / "workspace") as rig:
        await rig.say(f"Remember: {FACT}", "01-01T10:00")
        await rig.say("Remember the flowerpot tomorrow", "01-02")
        await rig.say("The shell is zsh", "01-01T11:00", key=OTHER)
        await rig.preview(rem=True)
        await rig.apply()
        await recall_often(rig)
        await rig.memory.promote(apply=True)

        result = await rig.memory.forget(KEY)

        assert (result.removed_passages, result.removed_staged_entries) == (2, 2)
        assert (result.removed_diary_entries, result.removed_promotions) == (4, 1)
        left = str(await rig.records()).encode() + rig.bytes_on_disk()
        assert b"flowerpot" not in left
        assert "found 1 trusted candidate.\n- User: The shell is zsh\n" in rig.diary.read_text()
        assert await rig.found("flowerpot shell") == ["The shell is zsh"]
        assert [len(await rig.records(name)) for name in ("seen", "recalls")] == [1, 1]


async def test_no_backfill_brings_it_back(rig):
    await rig.say(FACT)
    await rig.apply()
    await rig.say("Not yet staged, and dated ahead", rig.clock.now.replace(year=2040))
    await rig.host.sessions.reset(KEY)
    await rig.memory.forget(KEY)
    rig.clock.advance(60)
    await rig.say("Said later in the same conversation", rig.clock.now)
    await rig.rollback()
    assert (await rig.apply()).skipped == {"forgotten": 3}

    await rig.host.sessions.delete(KEY)
    await rig.say(FACT)  # as an import of the same transcript would
    assert (await rig.apply()).skipped == {"forgotten": 1}


async def test_after_a_reset_the_key_is_remembered_and_promoted_again(rig, long_term):
    await rig.say("Something to forget")
    await rig.memory.forget(KEY)
    await rig.host.sessions.reset(KEY)
    rig.clock.advance(60)
    await rig.say(FACT, rig.clock.now)
    await rig.apply()
    await recall_often(rig)
    await rig.memory.promote(apply=True)
    await rig.memory.rebuild()
    assert FACT in long_term.read_text()


async def test_a_claim_that_another_session_also_made_stays(rig):
    await rig.say(FACT)
    await rig.say(FACT, "01-02", key=OTHER)
    await rig.apply()
    assert (await rig.memory.forget(OTHER)).removed_staged_entries == 0
    assert [hit.session_key for hit in await rig.memory.search("flowerpot")] == [KEY]
    assert (await rig.memory.forget(KEY)).removed_staged_entries == 1


async def test_what_outlived_a_rollback_and_its_session_can_be_forgotten(rig, long_term):
    await rig.say(FACT)
    await rig.apply()
    await recall_often(rig)
    await rig.memory.promote(apply=True)
    await rig.rollback()
    await rig.host.sessions.delete(KEY)
    assert FACT in long_term.read_text()
    await rig.memory.forget(KEY)
    assert b"flowerpot" not in str(await rig.records()).encode() + rig.bytes_on_disk()


async def test_another_machine_stops_finding_it_at_once_and_rebuild_clears_its_files(
    memory_location, tmp_path
):
    store = memory_location
    async with open_rig(store, tmp_path / "a") as a, open_rig(store, tmp_path / "b") as b:
        await b.say(FACT)
        await b.apply()
        await recall_often(b)
        await b.memory.promote(apply=True)
        await a.memory.forget(KEY)
        assert await b.found("flowerpot") == []
        await b.memory.rebuild()
        assert b"flowerpot" not in b.bytes_on_disk()


async def test_a_misspelt_key_is_an_error(rig):
    await rig.say(FACT)
    with pytest.raises(NotFoundError, match="no session 'agent:main:mian'"):
        await rig.memory.forget("agent:main:mian")


@pytest.mark.parametrize(
    "saved",
    [
        lambda line: line.replace("the blue", "the\u00a0blue"),
        lambda line: line.replace("- ", "-   "),
        lambda line: unicodedata.normalize("NFD", line),
    ],
    ids=["no-break space", "list indent", "decomposed accents"],
)
async def test_a_line_that_an_editor_only_respaced_is_still_forgotten(rig, long_term, saved):
    await rig.say(f"{FACT} of the café")
    await rig.apply()
    await recall_often(rig)
    await rig.memory.promote(apply=True)
    for file in (rig.diary, long_term):
        before = file.read_text("utf-8")
        lines = [saved(line) if FACT in line else line for line in before.splitlines(keepends=True)]
        assert "".join(lines) != before
        file.write_text("".join(lines), "utf-8")
    await rig.memory.forget(KEY)
    assert b"flowerpot" not in rig.bytes_on_disk()
