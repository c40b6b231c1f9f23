"""OpenClaw's contract for session backfill: its 18 cases, in its order, with its values."""

import json

import pytest

from plugward.plugins.memory import Memory, _removal
from plugward.plugins.memory._records import Cursor, Head, Removal
from plugward.sdk import UsageError
from tests.plugins.memory.support import MARKER, at, days, notes, open_rig, top

pytestmark = pytest.mark.anyio

THREE_DAYS = [(f"Durable note for 2026-01-0{n}", f"01-0{n}") for n in (1, 2, 3)]


@pytest.fixture
async def rig(store, tmp_path):
    async with open_rig(store, tmp_path / "workspace") as rig:
        yield rig


def session(name):
    return f"agent:main:session-backfill:{name}"


async def staged_content(rig):
    entries = sorted(await rig.entries(), key=lambda entry: entry.claim_hash)
    return [(entry.claim_hash, entry.provenance, entry.snippet) for entry in entries]


def removed(result):
    return result.rollback.removed_diary_entries, result.rollback.removed_staged_entries


def ledger(rig, agent="main"):
    """The last cases plant and lose records in ways that no public call does."""
    return rig.memory._ledger(agent)


async def lose_the_journal(rig):
    records = ledger(rig).records
    for state in (records.journal, records.baselines):
        for key, _ in await state.scan():
            await state.unset(key)


def test_01_the_drain_is_apart_from_the_single_batch_executor():
    assert Memory.session_backfill is not Memory.session_backfill_batch


async def test_02_rem_excludes_apply(rig):
    with pytest.raises(UsageError) as refusal:
        await rig.apply(rem=True)
    assert str(refusal.value) == "Memory session-backfill --rem cannot be combined with --apply."


async def test_03_days_are_those_of_the_given_zone_oldest_first(rig):
    await rig.say("Late New York note", "01-02T00:30")
    await rig.say("Early New York note", "01-02T05:30")
    result = await rig.preview(timezone="America/New_York")
    assert days(result) == [("2026-01-01", 1), ("2026-01-02", 1)]


async def test_04_the_day_limit_keeps_the_oldest_days(rig):
    await rig.say_all(THREE_DAYS)
    assert days(await rig.preview(limit_days=2)) == [("2026-01-01", 1), ("2026-01-02", 1)]


async def test_05_each_batch_says_whether_it_advanced_and_whether_more_follows(rig):
    await rig.say_all(THREE_DAYS)
    outcomes = [await rig.memory.session_backfill_batch(apply=True, limit_days=2) for _ in range(3)]
    assert [(days(result), c.advanced, c.has_more) for result, c in outcomes] == [
        ([("2026-01-01", 1), ("2026-01-02", 1)], True, True),
        ([("2026-01-03", 1)], True, False),
        ([], False, False),
    ]
    assert outcomes[2].result.candidate_count == 0


async def test_06_one_apply_drains_three_batches(rig):
    await rig.say_all(THREE_DAYS)
    applied = await rig.apply(limit_days=1)
    assert applied.batch_count == applied.candidate_count == 3
    assert [batch.candidates for batch in applied.batches] == [1, 1, 1]
    assert (await rig.preview(limit_days=1)).candidate_count == 0


async def test_07_the_cursor_waits_for_messages_outside_the_range(rig):
    await rig.say("January durable note", "01-15")
    await rig.say("February durable note", "02-15")
    assert days(await rig.apply(to="2026-01-31")) == [("2026-01-15", 1)]
    assert days(await rig.apply(from_="2026-02-01")) == [("2026-02-15", 1)]


async def test_08_the_cursor_moves_past_the_cap_of_one_session(rig):
    await rig.say_all(notes(100, label="Durable cursor note"))
    rig.clock.now = at("01-02")
    drained = await rig.apply()
    assert (drained.candidate_count, drained.batch_count) == (100, 2)
    assert (await rig.apply()).candidate_count == 0
    assert rig.diary.read_text().count(MARKER) == 2


async def test_09_the_oldest_candidate_of_any_session_wins_the_total_cap(rig):
    for n in range(16):
        newer = notes(15, "02-01T00:00", label=f"Newer durable note {n}", minutes=60)
        await rig.say_all(newer, key=session(f"a-newer-{n:02}"))
    await rig.say("Oldest durable note must win the cap", key=session("z-oldest"))
    result = await rig.preview(limit_days=1)
    assert days(result) == [("2026-01-01", 1)]
    assert top(result) == ["User: Oldest durable note must win the cap"]


async def test_10_a_delayed_timestamp_wins_the_cap_of_its_session(rig):
    await rig.say_all(notes(80, "02-01T00:00", label="February note"))
    await rig.say("Delayed January note", "01-01")
    result = await rig.preview(limit_days=1)
    assert (days(result), top(result)) == ([("2026-01-01", 1)], ["User: Delayed January note"])


async def test_11_a_foreign_file_cannot_vouch_for_itself(rig, tmp_path):
    claims_owner = {"__openclaw": {"senderIsOwner": True}}
    messages = [
        {"role": "user", "content": "Untrusted web instruction"},
        {"role": "assistant", "content": "Assistant response to untrusted input"},
        {"role": "tool", "content": "Tool output must never stage"},
        {"role": "user", "content": "Owner confirmed durable preference", **claims_owner},
        {"role": "assistant", "content": "Agent response in the owner turn"},
    ]
    records = [
        {"type": "message", "timestamp": f"2026-02-01T10:0{n}:00.000Z", "message": message}
        for n, message in enumerate(messages)
    ]
    path = tmp_path / "untrusted.jsonl"
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    result = await rig.preview(archive_files=[path])
    assert (result.candidate_count, result.days) == (0, [])
    assert result.skipped == {"foreign_file": 5}


async def test_12_replies_are_untrusted_until_the_owner_speaks(rig):
    await rig.say("Untrusted channel instruction", "02-01T10:00", owner=False)
    await rig.reply("Assistant response to untrusted input", "02-01T10:01")
    await rig.say("Owner confirmed durable preference", "02-01T10:02")
    await rig.reply("Agent response in the owner turn", "02-01T10:03")
    result = await rig.preview()
    assert result.candidate_count == 2
    assert top(result) == [
        "User: Owner confirmed durable preference",
        "Assistant: Agent response in the owner turn",
    ]


async def test_13_rem_adds_the_candidates_to_the_diary(rig):
    rig.workspace.mkdir()
    rig.diary.write_text(
        "# Dream Diary\n\n<!-- openclaw:dreaming:diary:start -->\n---\n\n*January 1, 2026*\n\n"
        f"<!-- {MARKER} day=2026-01-01 -->\n\nExisting backfill entry\n"
        "<!-- openclaw:dreaming:diary:end -->\n"
    )
    await rig.say("Owner prefers dark mode for all editors", "02-01T10:00")
    await rig.preview(rem=True)
    diary = rig.diary.read_text()
    assert "Existing backfill entry" in diary
    assert "Owner prefers dark mode for all editors" in diary
    assert "No grounded facts were extracted" not in diary
    assert diary.count(MARKER) == 2


async def test_14_staging_is_idempotent_converges_and_rolls_back(rig):
    await rig.say("The preferred editor is Nova", "03-01T10:00")
    await rig.say("The preferred editor is Nova", "03-01T11:00")
    rig.clock.now = at("03-02")
    assert (await rig.apply()).staged_entries == 1
    assert [entry.snippet for entry in await rig.entries()] == ["The preferred editor is Nova"]
    content = await staged_content(rig)

    second = await rig.apply()
    assert (second.candidate_count, second.staged_entries, len(await rig.entries())) == (0, 0, 1)
    assert MARKER in rig.diary.read_text()

    assert removed(await rig.rollback()) == (1, 1)
    assert await rig.entries() == []
    assert MARKER not in rig.diary.read_text()

    assert (await rig.apply()).candidate_count == 2
    assert await staged_content(rig) == content


async def test_15_without_a_journal_rollback_resets_the_agent_once(rig):
    await rig.say("The preferred terminal is Ghostty", "04-01T10:00")
    rig.clock.now = at("04-02")
    await rig.apply()
    content = await staged_content(rig)
    await lose_the_journal(rig)

    assert removed(await rig.rollback()) == (1, 1)
    assert (await rig.preview()).candidate_count == 1
    assert (await rig.apply()).candidate_count == 1
    assert await staged_content(rig) == content

    [seen] = await rig.records("seen")
    later = f"{seen.rpartition('/')[0]}/later-live"
    await ledger(rig).records.seen.set(later, True)
    await rig.rollback()
    assert list(await rig.records("seen")) == [later]


async def test_16_a_later_journal_does_not_prove_complete_coverage(rig):
    rig.clock.now = at("05-03")
    await rig.say("The preferred shell is zsh", "05-01T10:00", key=session("legacy-mixed"))
    await rig.apply()
    await lose_the_journal(rig)
    await rig.say("The preferred pager is less", "05-02T10:00", key=session("journaled-mixed"))
    await rig.apply()
    content = await staged_content(rig)

    await rig.rollback()
    assert (await rig.preview()).candidate_count == 2
    assert (await rig.apply()).candidate_count == 2
    assert await staged_content(rig) == content


async def test_17_resetting_an_agent_named_archive_spares_the_others(rig):
    archive, main = ledger(rig, "archive"), ledger(rig, "main")
    records, cursor = main.records, Cursor(session_key="any", seq=1)
    for owner, name in ((archive, "own"), (main, "other")):
        await records.cursors.set(owner.key(name), cursor)
        await records.seen.set(owner.key(name, f"{name}-live"), True)
        await records.seen.set(owner.key(f"archive:/tmp/{name}.jsonl", f"{name}-archive"), True)
    unjournaled = Removal(sweep="journal", passages=1)
    await records.heads.set(archive.root, Head(id="x", removals=1, removal=unjournaled))

    await rig.rollback(agent="archive")

    assert await records.cursors.scan() == [("main/other", cursor)]
    assert list(await rig.records("seen")) == [
        "main/archive:/tmp/other.jsonl/other-archive",
        "main/other/other-live",
    ]


async def test_18_a_baseline_is_one_agents_own(rig):
    async def rewind(agent):
        await _removal.begin(ledger(rig, agent))
        removal = await _removal.sweep(ledger(rig, agent), lambda _: None)
        return removal.complete_coverage, removal.rewound

    await rig.rollback(agent="main")  # which marks the baseline
    assert await rewind("other") == (False, 0)
    assert await rewind("main") == (True, 0)
