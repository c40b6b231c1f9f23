"""Recall: the tool, ranking, any query, any script, and an index that can be lost."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugward.sdk import UsageError
from tests.plugins.memory.support import notes, open_rig
from tests.support import KEY, gather

pytestmark = pytest.mark.anyio


async def remember(rig, *texts):
    """Each in a session of its own, so that none is another's neighbour."""
    for n, text in enumerate(texts):
        await rig.say(text, key=f"agent:main:{n}")
    await rig.apply()


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_the_tool_searches_the_calling_sessions_agent_only(rig):
    for agent in ("main", "bob@example.com", "../up"):
        await rig.say(f"The locker of {agent}", "03-01", key=f"agent:{agent}:old")
        await rig.apply(agent=agent)
    ask = partial(rig.host.call_tool, tool="memory_search", params={"query": "locker"})
    assert await ask("agent:bob@example.com:new") == [
        {
            "text": "The locker of bob@example.com",
            "role": "user",
            "session_key": "agent:bob@example.com:old",
            "seq": 1,
            "day": "2026-03-01",
            "timestamp": "2026-03-01T12:00:00Z",
            "score": 1.0,
        }
    ]
    assert [hit["text"] for hit in await ask("agent:../up:new")] == ["The locker of ../up"]
    assert await ask("agent:nobody:new") == []
    with pytest.raises(UsageError, match="has no memory") as refusal:
        await ask("main")
    assert refusal.value.code == "no_agent"
    with pytest.raises(UsageError, match="unknown key 'agent'"):
        await ask("agent:nobody:new", params={"query": "locker", "agent": "main"})


async def test_words_are_stemmed_and_the_whole_message_is_indexed(rig):
    long = "Some preamble. " * 40 + "She paints sunrises."
    await remember(rig, long, "What is the shell? It is zsh")
    assert await rig.found("What is the sunrise painting?") == [long]


async def test_an_answer_is_found_by_its_question_but_ranks_below_it(rig):
    await rig.say("Which editor should we use?")
    await rig.apply()
    await rig.reply("Nova, without a doubt")
    await rig.say("A stranger mentions pelicans", owner=False)
    await rig.say("Thanks, that is settled")
    await remember(rig, "Something else entirely")
    assert await rig.found("editor") == ["Which editor should we use?", "Nova, without a doubt"]
    assert "Which editor should we use?" in await rig.found("Nova")
    assert await rig.found("pelicans") == []


async def test_a_repeated_claim_is_one_hit_and_the_limit_holds(rig):
    await remember(rig, "The editor is Nova", "the editor is nova", "An editor of newspapers")
    assert len(await rig.found("editor")) == 2
    assert len(await rig.found("editor", limit=1)) == 1
    with pytest.raises(UsageError, match="at most 50"):
        await rig.found("editor", limit=51)


SCRIPTS = {
    "来週東京で会議があります": ["東京", "会議はいつ", "京"],
    "我喜欢猫": ["猫", "喜欢", "我的猫叫什么"],
    "서울에서 만나요": ["서울", "서울은"],
    "ฉันชอบกินข้าวผัด": ["ข้าวผัด"],
    "मुझे किताब पसंद है": ["किताब"],
    "Мой любимый РЕДАКТОР": ["редактор"],
    "أحب القَهْوَة كثيرا": ["القهوة"],
    "Un cafe\u0301 an der Straße": ["café", "CAFE", "strasse"],
    "用Ｐｙｔｈｏｎ写的": ["python"],
}


async def test_text_in_any_script_is_found(rig):
    await remember(rig, *SCRIPTS, "北京烤鸭", "कोई तोता बोला")
    for text, queries in SCRIPTS.items():
        for query in queries:
            assert text in await rig.found(query), query
    assert await rig.found("東京") == ["来週東京で会議があります"]
    assert await rig.found("किताब") == ["मुझे किताब पसंद है"]


async def test_fts_syntax_is_only_text(rig):
    await remember(rig, "The editor is Nova", "The shell is zsh")
    syntax = '"nova', "nova*", "-nova", "own:nova", "NOT nova", "NEAR(nova", "^nova'; --", "nova\0"
    for query in (*syntax, "nova \ud800", "nova " + "x " * 100_000):
        assert await rig.found(query) == ["The editor is Nova"], query[:20]
    for query in ("", "   ", "*", '""', "()", "😀", "\u0301", "nov*"):
        assert await rig.found(query) == []


def test_any_query_is_safe(tmp_path):
    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_rig(":memory:", tmp_path)) as rig,
    ):
        portal.call(remember, rig, "The editor is Nova")

        @settings(derandomize=True, database=None, deadline=None, max_examples=100)
        @given(st.text(st.characters() | st.sampled_from('"*()^:{}+-, '), max_size=20))
        def finds_nova_beside(noise):
            assert portal.call(rig.found, f"{noise} nova") == ["The editor is Nova"]

        finds_nova_beside()


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: shutil.rmtree(path.parents[1]),
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:8192]),
        lambda path: path.write_bytes(b""),
    ],
)
async def test_a_lost_or_damaged_index_is_rebuilt_by_the_next_search(rig, harm):
    await rig.say_all(notes(30))
    await rig.apply()
    before = await rig.memory.search("note 7")
    harm(rig.workspace / ".plugward-memory" / "main.index")
    assert before and await rig.memory.search("note 7") == before


async def test_another_machine_gets_the_same_index_and_diary_from_the_store(store, tmp_path):
    async with open_rig(store, tmp_path / "a") as a, open_rig(store, tmp_path / "b") as b:
        for start in ("02-01T00:00", "01-01T00:00"):
            await a.say_all(notes(20, start, label=f"From {start}"))
            await a.apply()
        await a.host.sessions.delete(KEY)
        assert (await b.memory.rebuild()).indexed_passages == 40
        assert b.diary.read_text() == a.diary.read_text()
        assert await b.memory.search("19 or 7") == await a.memory.search("19 or 7") != []


async def test_an_index_made_from_another_store_is_not_believed(rig):
    await remember(rig, "The editor is Nova")
    async with open_rig(":memory:", rig.workspace) as other:
        await remember(other, "The editor is Vim")
        assert await other.found("editor") == ["The editor is Vim"]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_searches_at_once_build_one_index(rig):
    await rig.say_all(notes(40))
    await rig.apply()
    expected = await rig.found("7")
    shutil.rmtree(rig.workspace)
    assert await gather(*[partial(rig.found, "7")] * 6) == [expected] * 6


async def test_pasted_terminal_output_is_found_without_its_colour_codes(rig):
    await rig.say("It printed \x1b[1;31mError\x1b[0m twice")
    await rig.apply()
    assert await rig.found("error") == ["It printed Error twice"]


async def test_a_passage_is_found_by_its_sender_and_its_date(rig):
    said = {"Ada": "03-08", "Zoë Park": "03-09", "猫田": "11-08"}
    for n, (sender, day) in enumerate(said.items()):
        await rig.say(f"The editor is number {100 + n}", day, key=f"agent:main:{n}", sender=sender)
    await rig.apply()

    async def senders(query):
        return [hit.sender for hit in await rig.memory.search(query)]

    for query, sender in {
        "ada": "Ada",
        "Zoë": "Zoë Park",
        "猫田": "猫田",
        "November": "猫田",
    }.items():
        assert await senders(query) == [sender]
    assert await senders("8") == []
    assert await rig.records("recalls") == {}, "only a passage's own words count as a recall"
    for day in ("8 March", "March 8th, 2026", "the 8th of mar", "Mar. 08", "2026-03-08"):
        assert (await senders(f"the editor on {day}"))[0] == "Ada", day
    assert (await senders("Which editor does Ada use?"))[0] == "Ada"


async def test_a_passage_that_is_staged_late_is_tied_to_its_neighbours(rig):
    for n, day in enumerate(("01-02", "01-02", "01-01", "01-02", "01-02")):
        await rig.say(f"Remark{n} about the editor", day)
    await rig.apply(from_="2026-01-02")
    assert "Remark3 about the editor" in await rig.found("remark1")
    await rig.apply()
    mended = await rig.memory.search("remark1 remark0")
    assert sorted(hit.seq for hit in mended) == [1, 2, 3]
    await rig.memory.rebuild()
    assert await rig.memory.search("remark1 remark0") == mended


async def test_an_index_of_the_first_release_is_built_anew_and_the_diary_left_alone(rig):
    await rig.say("The editor is Nova", "03-01")
    await rig.apply()
    head = (await rig.records("heads"))["main/"]
    rig.diary.write_text("I took the block out\n")
    (index := rig.workspace / ".plugward-memory" / "main.index").unlink()
    with closing(sqlite3.connect(index)) as db:
        db.executescript(f"""
            CREATE TABLE mark (head, removals, serial, diary);
            CREATE TABLE passages (serial, transcript, seq, part, claim, terms, body);
            CREATE INDEX in_order ON passages (transcript, seq, part);
            CREATE VIRTUAL TABLE search USING fts5 (own, neighbours);
            INSERT INTO mark VALUES ('{head["id"]}', 0, 1, 1);
        """)
    assert await rig.found("March") == ["The editor is Nova"]
    await rig.apply()
    assert rig.diary.read_text() == "I took the block out\n"
