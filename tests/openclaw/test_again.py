"""Importing a second time: after nothing, after growth, after changes here, after a crash."""

import sys
from functools import partial

import pytest

from plugward.host import Host
from plugward.openclaw import export_openclaw, import_openclaw
from plugward.sdk import Ask, plugin
from tests.openclaw import files
from tests.openclaw.files import T0, chat, codes, contents, entry, rich_state, said, texts
from tests.support import KEY, gather, policy
from tests.support.processes import spawn

pytestmark = pytest.mark.anyio


@plugin("gate")
def gate(api):
    api.session_extension("a", description="A", slot_key="shown")
    api.session_extension("b", description="B")
    api.session_extension("c", description="C")


def with_state(id="s1", *, label="x", **state):
    slot = {"pluginExtensionSlotKeys": {"gate": {"a": "shown"}}, "shown": state["a"]}
    return {KEY: entry(id, label=label, pluginExtensions={"gate": state}, **slot)}


def with_queue(*ids):
    queue = [{"id": id, "text": id, "createdAt": T0, "pluginName": "Gate"} for id in ids]
    return {KEY: entry(pluginNextTurnInjections={"gate": queue})}


async def test_a_second_run_changes_no_record(store, save, source):
    save(*rich_state())
    async with Host(store, background=False) as host:
        await import_openclaw(host, source)
        before = await host.store.scan("", limit=1000)
        report = await import_openclaw(host, source)
        assert await host.store.scan("", limit=1000) == before
    assert {session.outcome for session in report.sessions} == {"unchanged"}
    assert (report.messages, report.other_events, report.known, report.notices) == (0, 0, 10, [])


async def test_the_same_state_in_the_other_form_is_nothing_new(host, tmp_path):
    files.legacy(tmp_path / "old", *rich_state())
    files.current(tmp_path / "new", *rich_state())
    await import_openclaw(host, tmp_path / "old")
    report = await import_openclaw(host, tmp_path / "new")
    assert {session.outcome for session in report.sessions} == {"unchanged"}


async def test_a_grown_source_adds_only_what_is_new(host, save, source):
    save(with_state(a=1, b=1), {"s1": [*chat(2), '{"type":"message","id":"e3","par']})
    await import_openclaw(host, source)
    await host.sessions.append_message(KEY, role="user", content="here")
    save({**with_state(a=2, c=None, label="y"), "new": entry("s2")}, {"s1": chat(4)})
    report = await import_openclaw(host, source)

    assert await texts(host, KEY) == ["text 1", "text 2", "here", "text 3", "text 4"]
    assert (report.messages, report.known, report.notices) == (2, 3, [])
    assert [session.outcome for session in report.sessions] == ["updated", "created"]
    assert (await host.sessions.get(KEY)).to_json() == with_state(a=2, c=None, label="y")[KEY]


async def test_events_that_moved_or_were_edited_are_not_added_twice(host, source):
    files.legacy(source, {KEY: entry()}, {"s1": chat(3)})
    await import_openclaw(host, source)
    files.legacy(source, {KEY: entry()}, {"s1": [files.header(), said(1, "cut"), said(3), said(4)]})
    await import_openclaw(host, source)
    assert await texts(host, KEY) == ["text 1", "text 2", "text 3", "text 4"]


async def test_a_repeated_id_does_not_hide_another_message(host, save, source):
    save({KEY: entry()}, {"s1": [said(1, "one"), said(1, "two"), said(1, "one")]})
    report = await import_openclaw(host, source)
    assert (await texts(host, KEY), report.known) == (["one", "two"], 1)


async def test_what_changed_here_stays_and_is_named(store, save, source):
    save(with_state(a=1, b=1, c=1))
    async with Host(store, plugins=[gate]) as host:
        await import_openclaw(host, source)
        await host.sessions.patch_extension(KEY, "gate", "a", "mine")
        await host.sessions.unset_extension(KEY, "gate", "b")
        await host.sessions.upsert(KEY, fields={"label": "mine", "added": 1})
        save(with_state(a=2, b=1, c=2))
        for _ in range(2):
            (notice,) = (await import_openclaw(host, source)).notices
            session = await host.sessions.get(KEY)
            assert session.extensions == {"gate": {"a": "mine", "c": 2}}
            assert session.slots == {"shown": "mine"}
            assert session.fields == {"label": "mine", "added": 1}
            assert (notice.code, notice.source) == ("changed_here", KEY)
            assert notice.message.endswith(": state gate/a, state gate/b, field label")


async def test_a_drained_injection_is_not_queued_again(save, source):
    save(with_queue("one"))
    async with Host(":memory:", plugins=[gate]) as host:
        await import_openclaw(host, source)
        assert len(await host.sessions.drain_injections(KEY)) == 1
        save(with_queue("one", "two"))
        await import_openclaw(host, source)
        assert [i.id for i in await host.sessions.injections(KEY)] == ["two"]
        save(with_queue())
        await import_openclaw(host, source)
        assert await host.sessions.injections(KEY) == []


async def test_a_reset_here_is_not_undone(host, save, source):
    save(with_state(a=1), {"s1": chat(1)})
    await import_openclaw(host, source)
    await host.sessions.reset(KEY)
    after_reset = await host.sessions.get(KEY)
    save(with_state(a=2), {"s1": chat(2)})
    assert codes((await import_openclaw(host, source)).notices) == ["session_reset"]
    assert await host.sessions.get(KEY) == after_reset
    assert await texts(host, KEY, earlier=True) == ["text 1"]


async def test_a_delete_here_leaves_no_text_and_is_undone_only_on_request(host, save, source):
    save(with_queue("secret"), {"s1": [*chat(1), {"type": "custom", "data": "secret"}]})
    await import_openclaw(host, source)
    await host.sessions.delete(KEY)
    ((name, record),) = (await host.store.scan("", limit=100)).items()
    assert name == f"receipt/{KEY}"
    assert b"text" not in record.value

    assert codes((await import_openclaw(host, source)).notices) == ["session_deleted"]
    assert await host.sessions.list() == []
    await import_openclaw(host, source, restore_deleted=True)
    assert await texts(host, KEY) == ["text 1"]


async def test_a_session_that_began_here_is_left_alone(host, save, source):
    own = await host.sessions.upsert(KEY)
    save(with_state(a=1), {"s1": chat(1)})
    report = await import_openclaw(host, source, restore_deleted=True)
    assert codes(report.notices) == ["session_taken"]
    assert (await host.sessions.get(KEY), await texts(host, KEY, earlier=True)) == (own, [])


async def test_a_new_session_id_in_the_source_ends_the_old_approvals(source):
    folder = files.legacy(source, {KEY: entry()}, {"s1": chat(1)})
    async with Host(":memory:", plugins=[policy(lambda call, ctx: Ask("Sure?"))]) as host:
        await import_openclaw(host, source)
        assert (await host.check(KEY, "pay", {})).outcome == "pending"
        (folder / "s1.jsonl").unlink()
        files.write(folder / "s1.jsonl.reset.2026-09-22T00-00-00.000Z", chat(2))
        files.legacy(source, {KEY: entry("s2", previousSessionId="s1")}, {"s2": [said(9)]})
        await import_openclaw(host, source)
        assert await host.approvals.pending() == []
        assert await texts(host, KEY) == ["text 9"]
        assert await texts(host, KEY, earlier=True) == ["text 1", "text 2", "text 9"]


async def test_an_earlier_transcript_that_turns_up_late_stays_earlier(host, source):
    entries = {KEY: entry("s2", previousSessionId="s1")}
    files.legacy(source, entries, {"s2": [said(7)]})
    await import_openclaw(host, source)
    files.legacy(source, entries, {"s1": chat(5), "s2": [said(7), said(8), said(9)]})
    await import_openclaw(host, source)
    assert await texts(host, KEY) == ["text 7", "text 8", "text 9"]
    assert await texts(host, KEY, limit=2) == ["text 7", "text 8"]
    assert await texts(host, KEY, after=1, limit=1) == ["text 8"]


async def test_two_hosts_at_once_import_each_message_once(store, source):
    files.legacy(source, {KEY: entry()}, {"s1": chat(520)})
    async with Host(store) as one, Host(store) as two:
        reports = await gather(*(partial(import_openclaw, host, source) for host in (one, two)))
        assert await texts(one, KEY) == [f"text {n}" for n in range(1, 521)]
    assert sum(report.messages for report in reports) == 520


async def import_and_hang(store, source):
    def hang(steps):
        print("midway")
        sys.stdin.readline()

    async with Host(store) as host:
        await import_openclaw(host, source, progress=files.on_each_step(hang))


async def test_a_killed_run_resumes_to_the_same_state(host, durable_store, source, tmp_path):
    entries, transcripts = rich_state()
    files.legacy(source, entries, {**transcripts, "s1": chat(300)})
    with spawn(import_and_hang, durable_store, str(source)) as process:
        assert process.stdout.readline() == "midway\n"

    async with Host(durable_store) as resumed:
        assert 0 < len(await resumed.sessions.messages(KEY)) < 300
        assert (await import_openclaw(resumed, source)).notices == []
        await export_openclaw(resumed, tmp_path / "resumed")
    await import_openclaw(host, source)
    await export_openclaw(host, tmp_path / "undisturbed")
    assert contents(tmp_path / "resumed") == contents(tmp_path / "undisturbed")
