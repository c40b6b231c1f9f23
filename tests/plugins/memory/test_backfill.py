"""Batches, cursors, rollback, and runs that meet."""

import asyncio
import threading
from contextlib import nullcontext
from datetime import date, timedelta
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugward.host import Host
from plugward.plugins.memory import _memory
from plugward.plugins.memory._spool import Spool
from plugward.plugins.memory._workspace import Workspace
from plugward.sdk import ConfigError, NotFoundError, PlugwardError, StoreError, UsageError
from plugward.stores import MemoryStore
from tests.plugins.memory.support import MARKER, at, days, notes, open_rig
from tests.support import KEY, gather
from tests.support.processes import race, spawn, wait_for_the_others

pytestmark = pytest.mark.anyio

both_backends = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


def sizes(result):
    return [batch.candidates for batch in result.batches]


async def test_a_preview_writes_nothing_and_says_how_much_follows(rig):
    await rig.say_all(notes(100))
    result = await rig.preview()
    assert (result.candidate_count, result.remaining_count, result.applied) == (80, 20, False)
    assert await rig.records() == {}
    assert not rig.workspace.exists()


@pytest.mark.parametrize(
    ("sessions", "each", "expected"), [(2, 90, [160, 20]), (4, 70, [240, 40]), (25, 13, [240, 85])]
)
async def test_sessions_of_one_day_share_a_batch(rig, sessions, each, expected):
    for n in range(sessions):
        await rig.say_all(notes(each), key=f"agent:main:{n}")
    assert sizes(await rig.apply()) == expected


async def test_a_later_day_waits_until_the_earlier_is_finished(rig):
    await rig.say_all(notes(100))
    await rig.say("Said a day later", "01-02", key="agent:main:other")
    assert days(await rig.preview()) == [("2026-01-01", 80)]
    result = await rig.apply()
    assert (days(result), sizes(result)) == ([("2026-01-01", 100), ("2026-01-02", 1)], [80, 21])


async def test_each_message_is_read_once_and_a_second_run_reads_only_what_is_new(rig):
    await rig.say_all(notes(300))
    await rig.say_all(notes(50), key="agent:main:strangers", owner=False)
    reads, scan = [], rig.host.store.scan

    async def counting(prefix, **page):
        found = await scan(prefix, **page)
        reads.extend(key for key in found if key.startswith(("transcript/", "keyed/memory/pass")))
        return found

    rig.host.store.scan = counting
    first = await rig.apply()
    assert first.batch_count == 4
    assert sum(key.startswith("transcript/") for key in reads) == first.messages_read == 350

    await rig.say("One more note", "01-02")
    reads.clear()
    second = await rig.apply()
    assert (second.messages_read, second.candidate_count) == (1, 1)
    assert second.skipped == {"already_read": 350}
    assert len(set(reads)) == 2  # the message and its passage


async def test_thousands_behind_a_waiting_cursor_are_neither_evicted_nor_staged_twice(rig):
    await rig.say("Outside the range", "12-31")
    many = notes(4200)
    for start in range(0, len(many), 100):
        await rig.say_all(many[start : start + 100])
    assert (await rig.apply(to="2026-06-30")).staged_entries == 4200
    again = await rig.apply(to="2026-06-30")
    assert again.skipped == {"already_staged": 4200, "out_of_range": 1}
    assert days(await rig.apply()) == [("2026-12-31", 1)]
    assert (await rig.rollback()).rollback.removed_staged_entries == 4201


async def test_the_same_words_at_the_same_moment_count_once_in_any_run(rig):
    await rig.say_all([("Said twice by a retry", "01-01")] * 2)
    first = await rig.apply()
    assert (first.candidate_count, first.skipped) == (1, {"duplicate": 1})
    await rig.say("Said twice by a retry", "01-01")
    assert (await rig.preview()).skipped["already_staged"] == 1


async def test_claims_converge_across_days_sessions_and_runs(rig):
    await rig.say("The editor is Nova", "01-01")
    await rig.apply()
    await rig.say("Which one?", "02-01", key="agent:main:other")
    await rig.reply("the  EDITOR is nova", "02-01", key="agent:main:other")
    assert (await rig.apply()).staged_entries == 1
    [entry] = [entry for entry in await rig.entries() if entry.passages == 2]
    assert (entry.snippet, entry.days) == ("The editor is Nova", [date(2026, m, 1) for m in (1, 2)])
    assert (entry.provenance.origin, entry.provenance.observed_at) == ("agent", at("02-01"))


async def test_a_key_that_is_deleted_and_used_again_is_read_from_its_start(rig):
    await rig.say("From the first life")
    await rig.apply()
    await rig.host.sessions.delete(KEY)
    await rig.say("From the second life")
    assert (await rig.apply()).candidate_count == 1
    assert len(await rig.found("life")) == 2


MESSAGES = st.tuples(
    st.integers(0, 2), st.sampled_from(["owner", "stranger", "reply"]), st.integers(1, 4)
)
RUNS = st.one_of(
    st.just({"rollback": True}),
    st.fixed_dictionaries(
        {
            "apply": st.just(True),
            "limit_days": st.integers(1, 2),
            "from_": st.sampled_from([None, "2026-01-02"]),
            "to": st.sampled_from([None, "2026-01-03"]),
        }
    ),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.lists(st.tuples(st.lists(MESSAGES, max_size=10), RUNS), min_size=2, max_size=5))
def test_any_series_of_partial_runs_ends_with_each_trusted_message_once(tmp_path_factory, script):
    async def play():
        async with open_rig(":memory:", tmp_path_factory.mktemp("workspace")) as rig:
            trusted, owners_turn, count = [], {}, 0
            for messages, options in script:
                for session, speaker, day in messages:
                    text, count = f"Message {count}", count + 1
                    if speaker != "reply":
                        owners_turn[session] = speaker == "owner"
                    trusted += [text] if owners_turn.get(session) else []
                    say = rig.reply if speaker == "reply" else rig.say
                    key = f"agent:main:{session}"
                    await say(text, f"01-0{day}", key=key, owner=speaker == "owner")
                await rig.memory.session_backfill_batch(**options)
            await rig.apply()
            staged = [passage["text"] for passage in (await rig.records("passages")).values()]
            assert sorted(staged) == sorted(trusted)
            assert (await rig.preview()).messages_read == 0

    anyio.run(play)


async def test_rollback_touches_one_agent(rig):
    for agent in ("main", "main2", "Main", "main/x"):
        await rig.say(f"A note for {agent}", key=f"agent:{agent}:chat")
        await rig.apply(agent=agent)
    before = await rig.records()
    await rig.rollback()
    after = await rig.records()
    others = {key: value for key, value in before.items() if "/main/" not in key}
    assert len(others) == 18 and others.items() <= after.items()
    assert rig.diary.read_text().count(MARKER) == 3
    assert await rig.found("note") == []
    assert await rig.found("note", agent="Main") == ["A note for Main"]


async def test_a_journal_that_covers_everything_needs_no_reset(rig):
    await rig.say("A stranger's words", owner=False)
    await rig.say("The owner's words")
    await rig.apply()
    await rig.rollback()
    assert (await rig.preview()).skipped == {"already_read": 1}


async def test_rollback_keeps_an_entry_that_was_recalled(rig):
    await rig.say("The editor is Nova")
    await rig.say("The shell is zsh")
    await rig.apply()
    await rig.found("editor")
    assert (await rig.rollback()).rollback.removed_staged_entries == 1
    assert [entry.snippet for entry in await rig.entries()] == ["The editor is Nova"]
    assert await rig.found("editor") == []
    assert (await rig.apply()).staged_entries == 1
    assert [entry.passages for entry in await rig.entries()] == [1, 1]


@both_backends
async def test_two_runs_on_one_machine_take_turns(rig):
    await rig.say_all(notes(100))
    results = await gather(rig.apply, rig.apply)
    assert sorted((r.messages_read, r.candidate_count) for r in results) == [(0, 0), (100, 100)]
    assert rig.diary.read_text().count(MARKER) == 2


async def backfill(location, workspace):
    async with open_rig(location, workspace) as rig:
        wait_for_the_others()
        result = await rig.apply()
        return result.candidate_count, result.staged_entries


async def test_processes_with_and_without_a_shared_workspace_stage_nothing_twice(
    durable_store, tmp_path
):
    async with open_rig(durable_store, tmp_path / "a") as rig:
        await rig.say_all(notes(100))
        counts = race(backfill, [(durable_store, str(tmp_path / name)) for name in "aab"])
        assert [sum(column) for column in zip(*counts, strict=True)] == [100, 100]
        assert len(await rig.records("passages")) == 100
        assert rig.diary.read_text() == (tmp_path / "b" / "DREAMS.md").read_text()


def before_the_next_commit(store, meanwhile):
    commit = store.commit

    async def delayed(batch):
        store.commit = commit
        await meanwhile()
        await commit(batch)

    store.commit = delayed


@both_backends
async def test_a_run_that_another_machine_overtakes_stages_nothing(tmp_path):
    store = MemoryStore()
    async with open_rig(store, tmp_path / "a") as a, open_rig(store, tmp_path / "b") as b:
        await a.say_all(notes(100))
        before_the_next_commit(store, b.apply)
        result = await a.apply()
        assert (result.candidate_count, result.skipped) == (0, {"already_staged": 100})
        assert a.diary.read_text() == b.diary.read_text()


async def test_a_run_cannot_stage_what_another_machine_has_just_forgotten(tmp_path):
    store = MemoryStore()
    async with open_rig(store, tmp_path / "a") as a, open_rig(store, tmp_path / "b") as b:
        await a.say("To be forgotten")
        before_the_next_commit(store, lambda: b.memory.forget(KEY))
        with pytest.raises(StoreError, match="overtook this backfill"):
            await a.apply()
        assert (await a.apply()).skipped == {"forgotten": 1}


@both_backends
async def test_a_cancelled_run_releases_its_lock_and_the_next_completes_it(rig):
    await rig.say_all(notes(200))
    with anyio.CancelScope() as scope:
        stop = {"Staging": lambda _: scope.cancel()}
        await rig.apply(progress=lambda label, _: nullcontext(stop.get(label, lambda _: None)))
    assert scope.cancelled_caught and not rig.diary.exists()
    result = await rig.apply()
    assert (result.candidate_count, result.written_diary_entries) == (120, 3)


async def run_lock_is_free(workspace):
    with anyio.move_on_after(0.3):
        async with Workspace(Path(workspace), "main").exclusive():
            return True
    return False


async def test_a_tool_that_reads_the_workspace_does_not_free_its_lock(tmp_path):
    async with Workspace(tmp_path, "main").exclusive():
        assert [path.read_bytes() for path in tmp_path.rglob("*.lock")] == [b""]
        with spawn(run_lock_is_free, str(tmp_path)) as other:
            assert other.stdout.readline() == "false\n"


async def test_asyncios_own_cancellation_closes_nothing_under_a_working_thread(rig, monkeypatch):
    await rig.say_all(notes(3))
    loop, take, order = asyncio.get_running_loop(), Spool.take, []
    cancelled = threading.Event()

    def slow_take(spool, limit_days):
        loop.call_soon_threadsafe(task.cancel)
        cancelled.wait(0.2)  # set early only if the run ends without waiting for this thread
        order.append(len(take(spool, limit_days).candidates))

    monkeypatch.setattr(Spool, "take", slow_take)
    task = asyncio.ensure_future(rig.apply())
    with pytest.raises(asyncio.CancelledError):
        await task
    order.append("ended")
    cancelled.set()
    assert order == [3, "ended"]


async def test_progress_adds_up(rig):
    await rig.say_all(notes(300))
    phases = {}
    await rig.apply(progress=lambda *phase: nullcontext(phases.setdefault(phase, []).append))
    assert {phase: sum(steps) for phase, steps in phases.items()} == {
        ("Reading messages", None): 300,
        ("Staging", 300): 300,
        ("Indexing", None): 300,
    }


async def test_the_batch_limit_stops_a_drain_and_keeps_its_work(rig, monkeypatch):
    monkeypatch.setattr(_memory, "_MAX_BATCHES", 2)
    await rig.say_all([(f"Day {n} note", at("01-01") + timedelta(n)) for n in range(3)])
    with pytest.raises(UsageError, match="at most 2 batches"):
        await rig.apply(limit_days=1)
    assert days(await rig.apply()) == [("2026-01-03", 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"from_": "1.2.2026"}, "--from must be written as YYYY-MM-DD, not '1.2.2026'"),
        ({"to": "20260101"}, "--to must be written as YYYY-MM-DD, not '20260101'"),
        ({"to": "2026-02-30"}, "--to names a day that does not exist: 2026-02-30"),
        ({"from_": date(2026, 2, 1), "to": " 2026-01-01 "}, "--from must not be after --to"),
        ({"limit_days": 0}, "--limit-days must be a positive integer"),
        ({"limit_days": 1.5}, "--limit-days must be a positive integer"),
        *[({"timezone": zone}, "unknown time zone") for zone in ("Mars/Olympus", "", "America")],
        ({"agent": "a:b"}, "the agent id 'a:b' must be"),
        ({"agent": " "}, "the agent id ' ' must be"),
        ({"limit_day": 3}, "unexpected parameter: limit_day (did you mean 'limit_days'?)"),
    ],
)
async def test_a_bad_option_is_refused_before_anything_changes(rig, options, message):
    await rig.say("A durable note")
    with pytest.raises(UsageError) as refusal:
        await rig.apply(**options)
    assert str(refusal.value).startswith(message)
    assert await rig.records() == {}


@pytest.mark.parametrize("option", [{"from_": "2026-06-01"}, {"limit_days": 1}, {"apply": True}])
async def test_a_rollback_that_seems_to_be_partial_is_refused(rig, option):
    await rig.say("A durable note")
    await rig.apply()
    with pytest.raises(UsageError, match="--rollback cannot be combined with"):
        await rig.rollback(**option)
    assert await rig.found("durable") == ["A durable note"]


async def test_a_missing_archive_file_is_an_error(rig, tmp_path):
    await rig.say("A durable note")
    with pytest.raises(NotFoundError, match=r"gone\.jsonl does not exist"):
        await rig.apply(archive_files=[tmp_path / "gone.jsonl"])
    assert await rig.records() == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_the_lines_of_an_archive_file_are_counted_by_kind(rig, tmp_path, encoding):
    path = tmp_path / "old.jsonl"
    path.write_bytes('{"type": "session"}\r\n\r\n{"message": {}}\r\n[1]\r\n{"me'.encode(encoding))
    result = await rig.preview(archive_files=[path, str(path)])
    assert result.skipped == {"unreadable_line": 2, "foreign_file": 1, "not_a_message": 1}


async def test_without_settings_the_plugin_loads_and_asks_for_a_workspace():
    async with Host(":memory:", plugins=["memory"]) as host:
        with pytest.raises(ConfigError, match="set `workspace`"):
            await host.facade("memory").session_backfill(rem=True, apply=True)


async def test_an_unknown_zone_in_the_settings_stops_the_host(tmp_path):
    with pytest.raises(PlugwardError, match="unknown time zone 'Berlin'"):
        async with open_rig(":memory:", tmp_path, timezone="Berlin"):
            pass
