"""What a first import makes of OpenClaw's sessions, in both forms."""

from datetime import UTC, datetime, timedelta

import pytest

from plugward.host import Host
from plugward.openclaw import import_openclaw
from plugward.sdk import Deny
from tests.openclaw.files import (
    T0,
    chat,
    codes,
    entry,
    header,
    on_each_step,
    rich_state,
    said,
    texts,
    tree,
)
from tests.support import KEY, trusted

pytestmark = pytest.mark.anyio

START = datetime.fromtimestamp(T0 // 1000, UTC)
OWNER = {"senderIsOwner": True}


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_everything_arrives_with_no_plugin_loaded(store, save, source):
    entries, transcripts = rich_state()
    save(entries, transcripts)
    before = tree(source)
    async with Host(store) as host:
        report = await import_openclaw(host, source)
        assert [session.key for session in await host.sessions.list()] == sorted(entries)
        main = await host.sessions.get(KEY)
        (injection,) = await host.sessions.injections(KEY)
        messages = await host.sessions.messages(KEY)

    assert (report.messages, report.other_events, report.skipped_lines) == (5, 5, 0)
    assert report.notices == report.refused == []
    assert main.extensions == {"gate": {"flow": {"state": "waiting", "n": 7}, "empty": None}}
    assert main.slots == {"snapshot": {"state": "waiting"}, "nullSlot": None}
    del entries[KEY]["pluginNextTurnInjections"]
    assert main.to_json() == entries[KEY]
    assert (injection.id, injection.plugin_id, injection.placement) == ("k1", "gate", "append")
    assert (injection.created_at, injection.metadata) == (START, {"a": None})
    assert [(m.seq, m.role, m.content) for m in messages] == [
        (seq, event["message"]["role"], event["message"]["content"])
        for seq, event in enumerate(transcripts["s1"][2:6], 1)
    ]
    assert (messages[0].sender, messages[0].timestamp) == ("42", START + timedelta(seconds=1))
    assert tree(source) == before


async def test_a_plugin_loaded_later_guards_with_the_imported_state(save, source):
    @trusted("gate")
    def gate(api):
        flow = api.session_extension("flow", description="Flow", inherit=True)
        api.trusted_tool_policy("wait", description="Wait")(
            lambda call, ctx: Deny(ctx.get(flow)["state"])
        )

    save(*rich_state())
    async with Host(":memory:") as host:
        await import_openclaw(host, source)
        await host.reload(plugins=[gate])
        assert (await host.check("agent:main:subagent:a", "pay", {})).reason == "waiting"
        assert [i.text for i in await host.sessions.drain_injections(KEY)] == [
            "Approval is pending."
        ]


async def test_only_a_person_with_the_flag_is_the_owner(host, save, source):
    beat = {"kind": "internal_system", "sourceTool": "heartbeat"}
    events = [
        said(1, flags=OWNER),
        said(2),
        said(3, flags={"senderIsOwner": "true"}),
        said(4, flags=OWNER, provenance=beat),
        said(5, flags=OWNER, provenance={"kind": "inter_session"}),
        said(6, "[cron:daily] Send the report", flags=OWNER),
        said(7, [{"type": "tool_result", "content": "x"}], flags=OWNER),
        said(8, role="assistant", flags={**OWNER, "turnTainted": True}),
        said(9, role="hookMessage", flags=OWNER),
    ]
    save({KEY: entry()}, {"s1": events})
    await import_openclaw(host, source)
    messages = await host.sessions.messages(KEY)
    assert [m.seq for m in messages if m.owner] == [1]
    assert [m.role for m in messages[6:]] == ["toolResult", "assistant", "custom"]
    assert [messages[n].provenance for n in (0, 3, 7)] == [None, beat, {"tainted": True}]


async def test_a_reply_after_a_lost_line_is_not_taken_for_a_reply_to_the_owner(host, save, source):
    events = [said(1, flags=OWNER), '{"type":"message","mess', said(3, role="assistant")]
    save({KEY: entry()}, {"s1": [*events, said(4, flags=OWNER), said(5, role="assistant")]})
    report = await import_openclaw(host, source)
    messages = await host.sessions.messages(KEY)
    assert [m.provenance for m in messages] == [None, {"tainted": True}, None, None]
    assert [(n.code, n.line) for n in report.notices] == [("skipped_line", 2)]


async def test_kinds_and_parents(host, save, source):
    cron = "agent:main:cron:job:run:1"
    expected = {
        "agent:main:a-grandchild": ({"spawnedBy": "agent:main:b-child"}, "cron"),
        "agent:main:b-child": ({"parentSessionKey": cron}, "cron"),
        cron: ({}, "cron"),
        KEY: ({}, "interactive"),
        "agent:main:main:thread:7": ({"parentSessionKey": KEY}, "interactive"),
        "agent:main:beat": ({"heartbeatIsolatedBaseSessionKey": KEY}, "heartbeat"),
        "agent:main:subagent:x": ({}, "subagent"),
        "agent:main:dreaming-narrative-1": ({}, "subagent"),
        "agent:main:spawned": ({"spawnedBy": KEY}, "subagent"),
        "agent:main:acp:1": ({}, "external"),
        "agent:main:owned": ({"pluginOwnerId": "p"}, "external"),
        "agent:main:mail": ({"hookExternalContentSource": "gmail"}, "external"),
    }
    save({key: entry(f"s{n}", **more) for n, (key, (more, _)) in enumerate(expected.items())})
    assert (await import_openclaw(host, source)).notices == []
    for key, (more, kind) in expected.items():
        session = await host.sessions.get(key)
        parent = more.get("spawnedBy") or more.get("parentSessionKey")
        assert (key, session.kind, session.parent) == (key, kind, parent)


async def test_a_missing_or_circular_parent_never_locks_a_session_out(host, save, source):
    links = {"orphan": "gone", "a": "b", "b": "a", "self": "self"}
    save({key: entry(key, spawnedBy=parent) for key, parent in links.items()})
    report = await import_openclaw(host, source)
    assert set(codes(report.notices)) == {"no_parent"}
    for key in links:
        assert await host.check(key, "tool", {})
    again = await import_openclaw(host, source)
    assert {session.outcome for session in again.sessions} == {"unchanged"}


async def test_agents_share_the_store_without_sharing_bare_keys(host, save, source):
    save({"global": entry("g1"), "agent:work:main": entry("stale")})
    save({"global": entry("g2"), "agent:work:main": entry("live")}, agent="work")
    report = await import_openclaw(host, source)
    ids = {session.key: session.session_id for session in await host.sessions.list()}
    assert ids == {"global": "g1", "agent:work:global": "g2", "agent:work:main": "live"}
    assert codes(report.notices) == ["duplicate_key"]


async def test_a_bad_entry_or_part_costs_only_itself(host, save, source):
    state = {"gate": {"fine": 1, "huge": [0] * 5000}, "~gate": {"shadow": 1}, "odd": 7}
    save(
        {
            KEY: entry(
                pluginExtensions=state,
                pluginExtensionSlotKeys={"gate": {"fine": "label"}},
                label="half \ud83d",
                pluginNextTurnInjections={"gate": [{"id": "x"}]},
            ),
            "no-id": {"updatedAt": T0},
            "scalar": 3,
            " ": entry("s2"),
            "long-id": entry("x" * 200),
        }
    )
    report = await import_openclaw(host, source)
    (session,) = await host.sessions.list()
    assert session.extensions == {"gate": {"fine": 1}}
    assert (session.fields, session.slots) == ({"label": "half \ufffd"}, {})
    assert sorted(codes(report.notices)) == ["invalid_entry"] * 4 + ["invalid_part"] * 6


async def test_bad_lines_are_counted_by_cause(host, save, source):
    deep = {"type": "text"}
    for _ in range(70):
        deep = {"x": deep}
    bad = ["42", "[]", "{", '{"type":"x","n":NaN}', "[" * 100_000, {"type": "message"}]
    save({KEY: entry()}, {"s1": [header(), *bad, said(1, [deep]), said(2, 7), said(3, "\ud83d!")]})
    report = await import_openclaw(host, source)
    assert await texts(host, KEY) == ["\ufffd!"]
    assert report.skipped_lines == 8
    assert [(n.line, n.count, n.message) for n in report.notices] == [
        (2, 2, "the line is not an object with a type"),
        (4, 3, "the line is not valid JSON"),
        (7, 1, "the message has no role"),
        (8, 1, "the message is over a limit"),
        (9, 1, "the message has no readable content"),
    ]


async def test_a_message_under_another_type_is_not_passed_over_in_silence(host, save, source):
    save({KEY: entry()}, {"s1": [{**said(1), "type": "Message"}, {**said(2), "type": "user"}]})
    report = await import_openclaw(host, source)
    assert (report.messages, report.other_events, report.skipped_lines) == (0, 0, 2)


async def test_a_message_is_dated_by_itself_then_its_event_then_the_one_before(host, save, source):
    undated = {"type": "message", "message": {"role": "user", "content": "x"}}
    events = [
        said(1, timestamp=T0 + 10_000),
        said(2, timestamp=T0 // 1000 + 20),
        said(3, timestamp=-1),
        said(4, timestamp=1e300),
        said(5, timestamp="2026-09-21T16:14:20+02:00"),
        undated,
        undated,
    ]
    save({KEY: entry()}, {"s1": events})
    await import_openclaw(host, source)
    seconds = [(m.timestamp - START).total_seconds() for m in await host.sessions.messages(KEY)]
    assert seconds == [10, 20, 3, 4, 60, 60, 60]


async def test_a_time_in_another_spelling_is_read_or_named(host, save, source):
    counts = [str(T0 + 10_000), f"{T0 // 1000 + 20}.0"]
    read = [*counts, "2026-09-21 14:13:50 UTC", "2026-09-21t14:14z"]
    unclear = ["09/10/2026 14:15", "yesterday"]
    events = [said(n) | {"timestamp": time} for n, time in enumerate([*read, *unclear, None], 1)]
    save({KEY: entry()}, {"s1": events})
    [notice] = (await import_openclaw(host, source)).notices
    assert (notice.code, notice.count) == ("unreadable_time", 2)
    seconds = [(m.timestamp - START).total_seconds() for m in await host.sessions.messages(KEY)]
    assert seconds == [10, 20, 30, 40, 40, 40, 40]


async def test_a_dry_run_foretells_the_real_one_and_commits_nothing(host, save, source):
    save(*rich_state())
    preview = await import_openclaw(host, source, dry_run=True)
    assert (host.statistics().commits, await host.sessions.list()) == (0, [])
    preview.dry_run = False
    assert preview == await import_openclaw(host, source)


async def test_a_long_transcript_goes_in_batches_with_progress(host, save, source):
    save({KEY: entry()}, {"s1": chat(600)})
    steps, totals = [], []
    await import_openclaw(host, source, progress=on_each_step(steps.append, totals))
    assert await texts(host, KEY) == [f"text {n}" for n in range(1, 601)]
    assert host.statistics().commits == 4
    assert len(steps) > 3
    assert min(steps) >= 0
    assert [sum(steps)] == totals
