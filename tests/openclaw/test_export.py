"""Exporting, and round trips in both directions."""

import json
import stat
import tempfile
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from plugward.host import Host
from plugward.openclaw import export_openclaw, import_openclaw
from plugward.sdk import UsageError, plugin
from tests.openclaw import files
from tests.openclaw.files import T0, chat, contents, entry, header, read_back, said, texts, tree
from tests.support import KEY, Clock

pytestmark = pytest.mark.anyio


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@plugin("notes")
def notes(api):
    api.session_extension("pad", description="Pad", slot_key="pad", version=3)
    api.expose(api)


async def picture(host):
    keys = [session.key for session in await host.sessions.list()]
    return {
        key: (
            replace(await host.sessions.dump(key), notes=""),
            await host.sessions.messages(key, earlier=True),
            await host.sessions.messages(key),
        )
        for key in keys
    }


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_in_and_out_loses_nothing(store, save, source, out):
    entries, transcripts = files.rich_state()
    save(entries, transcripts)
    async with Host(store) as host:
        await import_openclaw(host, source)
        report = await export_openclaw(host, out)
    assert read_back(out) == (entries, {f"{id}.jsonl": e for id, e in transcripts.items()})
    assert (report.sessions, report.messages, report.files_written) == (3, 5, 3)
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.rglob("*")} == {0o600, 0o700}


async def test_even_what_plugward_cannot_hold_goes_back(host, save, source, out):
    odd = {
        "sessionId": "s1",
        "label": "half \ud83d",
        "skillsSnapshot": "x" * 300_000,
        "pluginExtensions": {"gate": {"fine": 1, "huge": [0] * 5000}, "odd": 7},
        "pluginNextTurnInjections": {"gate": [{"id": "x"}]},
    }
    events = [header(), said(1, "\ud83d"), said(2, ["bare", {"type": "text"}]), {"type": "message"}]
    save({KEY: odd}, {"s1": events})
    await import_openclaw(host, source)
    await export_openclaw(host, out)
    assert read_back(out) == ({KEY: odd}, {"s1.jsonl": events})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.just(T0) | st.just(0.5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def shaped(*names, **given):
    return st.fixed_dictionaries({}, optional={**dict.fromkeys(names, JSON), **given})


TABLE = JSON | shaped(p=shaped("m", n=st.sampled_from(["slot", "label", 1])))
RECORD = shaped("ttlMs", "metadata", "placement", id=st.just("i"), text=JSON, createdAt=JSON)
ENTRY = shaped(
    *("updatedAt", "slot", "label", "spawnedBy", "acp", "previousSessionId"),
    pluginExtensions=TABLE,
    pluginExtensionSlotKeys=TABLE,
    pluginNextTurnInjections=JSON | shaped(p=st.lists(RECORD, max_size=2)),
)
BODY = shaped("content", "timestamp", "provenance", "__openclaw", role=st.just("user") | JSON)
EVENT = shaped("timestamp", "parentId", message=BODY | JSON)


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(ENTRY, st.lists(EVENT, max_size=3))
def test_any_entry_and_any_events_come_back_as_they_went(fields, bodies):
    entries = {KEY: {**fields, "sessionId": "s1"}}
    events = [header(), *({**b, "type": "message", "id": f"e{n}"} for n, b in enumerate(bodies))]

    async def round_trip(root):
        async with Host(":memory:", background=False) as host:
            await import_openclaw(host, root / "in")
            commits = host.statistics().commits
            again = await import_openclaw(host, root / "in")
            assert (again.sessions[0].outcome, again.refused) == ("unchanged", [])
            assert host.statistics().commits <= commits + 1  # one to confirm what it read
            await export_openclaw(host, root / "out")

    with tempfile.TemporaryDirectory() as name:
        files.legacy(Path(name, "in"), entries, {"s1": events})
        anyio.run(round_trip, Path(name))
        assert read_back(Path(name, "out")) == (entries, {"s1.jsonl": events})


async def test_out_and_in_loses_nothing(host, out, tmp_path):
    async with Host(":memory:", plugins=[notes], clock=Clock()) as home:
        add = home.sessions.append_message
        await add(KEY, role="user", content="before", owner=True, sender="me", timestamp=1.000001)
        await home.sessions.reset(KEY)
        await add(KEY, role="user", content=[{"type": "image"}], provenance={"kind": "x"})
        await add(KEY, role="assistant", content="after", provenance={"tainted": True})
        await home.sessions.patch_extension(KEY, "notes", "pad", [None, 2**70])
        await home.facade("notes").inject(KEY, "Remember", expires_in=60)
        await home.sessions.upsert("Bare Key", parent=KEY, kind="odd", fields={"label": None})
        await home.sessions.upsert("agent:Other One:x", kind="cron")
        await export_openclaw(home, out)
        before = await picture(home)

        report = await import_openclaw(home, out)
        assert (report.messages, report.known, report.notices) == (0, 3, [])
        assert await picture(home) == before

    assert (await import_openclaw(host, out)).notices == []
    assert await picture(host) == before
    assert before[KEY][0].versions == {"notes": {"pad": 3}}
    await export_openclaw(host, tmp_path / "again")
    assert contents(tmp_path / "again") == contents(out)


async def test_what_happened_here_goes_out_too(source, out):
    queue = [{"id": "old", "text": "t", "createdAt": T0, "pluginName": "Gate"}]
    state = {"pluginExtensions": {}, "pluginNextTurnInjections": {"gate": queue}}
    files.legacy(source, {KEY: entry(**state)}, {"s1": chat(1)})
    async with Host(":memory:", plugins=[notes]) as host:
        await import_openclaw(host, source)
        await host.sessions.patch_extension(KEY, "notes", "pad", 1)
        await host.facade("notes").inject(KEY, "new")
        await host.sessions.append_message(KEY, role="assistant", content="from here")
        files.legacy(source, {KEY: entry(**state)}, {"s1": [*chat(1), {"type": "label"}]})
        await import_openclaw(host, source)
        await export_openclaw(host, out)
    index, transcripts = read_back(out)
    assert (index[KEY]["pluginExtensions"], index[KEY]["pad"]) == ({"notes": {"pad": 1}}, 1)
    assert index[KEY]["pluginNextTurnInjections"]["gate"] == queue
    *imported, own, label = transcripts["s1.jsonl"]
    assert (imported, label, own["parentId"]) == (chat(1), {"type": "label"}, "e1")
    assert own["message"]["content"] == [{"type": "text", "text": "from here"}]


async def test_no_name_leads_out_of_the_folder_or_onto_another_file(host, out, tmp_path):
    sessions = {
        "agent:../../..:a": ("../../../../escape", {}),
        "b": ("same", {}),
        "c": ("SAME", {}),
        "d": ("d", {"sessionFile": str(tmp_path / "escape.jsonl")}),
        "e": ("e", {"sessionFile": "sessions.json"}),
        "f": ("same", {"sessionFile": "../same.jsonl"}),
    }
    async with Host(":memory:", clock=Clock()) as home:
        for key, (id, fields) in sessions.items():
            await home.sessions.upsert(key, session_id=id, fields=fields)
            await home.sessions.append_message(key, role="user", content=key)
        await export_openclaw(home, out)
        before = await picture(home)
    assert list(tmp_path.iterdir()) == [out]
    index, transcripts = read_back(out)
    assert len({name.lower() for name in transcripts}) == len(sessions)
    assert index["d"]["sessionFile"] == "escape.jsonl"
    await import_openclaw(host, out)
    assert await picture(host) == before


async def test_files_are_replaced_only_on_request(host, out):
    await host.sessions.upsert(KEY, session_id="s1")
    await host.sessions.append_message(KEY, role="user", content="one")
    await export_openclaw(host, out)
    again = await export_openclaw(host, out)
    assert (again.files_written, again.files_unchanged) == (0, 2)

    await host.sessions.append_message("new", role="user", content="two")
    before = tree(out)
    with pytest.raises(UsageError, match=r"would replace .*sessions\.json") as caught:
        await export_openclaw(host, out)
    assert (caught.value.code, tree(out)) == ("file_exists", before)
    await export_openclaw(host, out, force=True)
    assert sorted(read_back(out)[0]) == [KEY, "new"]


async def test_a_link_in_the_target_is_never_written_through(host, out, tmp_path):
    await host.sessions.upsert(KEY)
    (folder := out / "agents/main/sessions").mkdir(parents=True)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (folder / "sessions.json").symlink_to(elsewhere / "victim")
    with pytest.raises(UsageError, match="would replace"):
        await export_openclaw(host, out)
    await export_openclaw(host, out, force=True)
    await host.sessions.upsert("agent:work:main")
    (out / "agents/work").symlink_to(elsewhere)
    with pytest.raises(UsageError, match="through a link"):
        await export_openclaw(host, out, force=True)
    assert list(elsewhere.iterdir()) == []


async def test_a_target_that_cannot_be_a_folder(host, out):
    out.write_text("a file")
    with pytest.raises(UsageError, match="cannot write to") as caught:
        await export_openclaw(host, out, force=True)
    assert (caught.value.code, out.read_text()) == ("unwritable_file", "a file")


async def test_a_long_transcript_keeps_its_order(host, source, out):
    events = [header()]
    for n in range(1, 200):
        events += [
            said(n, "x" * 8000),
            *({"type": "custom", "id": f"c{n}.{k}"} for k in range(n % 3)),
        ]
    files.legacy(source, {KEY: entry()}, {"s1": events})
    await import_openclaw(host, source)
    steps = []
    await export_openclaw(host, out, progress=files.on_each_step(steps.append))
    assert 0 < steps[0] < sum(steps) == 199
    assert read_back(out)[1] == {"s1.jsonl": events}
    assert len(await texts(host, KEY)) == 199


async def comes_back_whole(home, out, tmp_path):
    """Into the host that it came from, and into a new one, which then exports the same."""
    before = await picture(home)
    assert (await import_openclaw(home, out)).messages == 0
    async with Host(":memory:") as other:
        assert (await import_openclaw(other, out)).notices == []
        assert await picture(other) == await picture(home) == before
        await export_openclaw(other, tmp_path / "again")
    assert contents(tmp_path / "again") == contents(out)


def attached(out, key):
    """The earlier transcripts that pass the tests of OpenClaw's doctor, as texts."""
    index, transcripts = read_back(out)
    ids = [*index[key].get("usageFamilySessionIds", ()), index[key]["previousSessionId"]]
    found = []
    for id in ids:
        first, *events = transcripts[f"{id}.jsonl"]
        assert (first["type"], first["id"], first["version"]) == ("session", id, 3)
        assert all("id" in event and "parentId" in event for event in events)
        found.append([event["message"]["content"] for event in events if "message" in event])
    return found


async def test_transcripts_from_before_a_reset_are_written_for_openclaw_to_attach(out, tmp_path):
    async with Host(":memory:", clock=Clock()) as home:
        await home.sessions.upsert(KEY, session_id="v1.0")
        for text in ("first", "second", "third"):
            await home.sessions.append_message(KEY, role="user", content=text)
            await home.sessions.reset(KEY)
        await home.sessions.append_message(KEY, role="user", content="now")
        await export_openclaw(home, out)
        assert attached(out, KEY) == [["first"], ["second"], ["third"]]
        await comes_back_whole(home, out, tmp_path)


async def test_so_is_an_imported_archive_under_the_current_id(host, source, out, tmp_path):
    folder = files.legacy(source, {KEY: entry()}, {"s1": [header(), said(2, "now")]})
    earlier = [{**header(), "timestamp": files.stamp(-9)}, {"type": "label"}, said(1, "before")]
    files.write(folder / "s1.jsonl.reset.2026-01-01T00-00-00.000Z", earlier)
    await import_openclaw(host, source)
    await export_openclaw(host, out)
    assert attached(out, KEY) == [["before"]]
    await comes_back_whole(host, out, tmp_path)


async def test_each_tool_result_answers_a_call(out, tmp_path):
    def call(id, type="toolCall"):
        return {"type": type, "id": id, "name": f"tool_{id}", "input": {}}

    def result(id, **more):
        return {"type": "tool_result", "tool_use_id": id, "content": f"for {id}", **more}

    async with Host(":memory:", clock=Clock()) as home:
        for role, content, provenance in [
            ("assistant", [call("a"), call("b"), call("c")], None),
            ("toolResult", "for b", {"toolCallId": "b"}),
            ("toolResult", "for a", None),
            ("tool", [{"type": "text", "text": "for c"}], None),
            ("assistant", [call("d", "tool_use"), call("e", "tool_use"), call("never")], None),
            ("user", [result("e"), result("d", is_error=True)], None),
            ("user", "A new turn", None),
            ("toolResult", "for nobody", {"toolName": "search"}),
        ]:
            await home.sessions.append_message(
                KEY, role=role, content=content, provenance=provenance
            )
        await export_openclaw(home, out)
        await comes_back_whole(home, out, tmp_path)

    [(_, *events)] = read_back(out)[1].values()
    assert [e["parentId"] for e in events] == [None, *(e["id"] for e in events[:-1])]
    calls, results = {}, []
    for body in (event["message"] for event in events):
        if body["role"] == "assistant":
            calls = {b["id"]: b["name"] for b in body["content"] if b["type"] == "toolCall"}
        elif body["role"] == "toolResult":
            assert calls.pop(body["toolCallId"]) == body["toolName"]
            results.append((body["toolName"], body["content"][0]["text"], body["isError"]))
    expected = [(f"tool_{id}", f"for {id}", id == "d") for id in "baced"]
    assert results == [*expected, ("search", "for nobody", False)]


async def test_a_second_agents_bare_key_goes_back_bare(host, source, out):
    for agent in ("main", "work"):
        files.legacy(source, {"global": entry()}, {"s1": chat(1)}, agent)
    await import_openclaw(host, source)
    assert (await export_openclaw(host, out)).notices == []
    for agent in ("main", "work"):
        index = out / "agents" / agent / "sessions" / "sessions.json"
        assert json.loads(index.read_text()) == {"global": entry()}


async def test_keys_that_openclaw_would_rename_or_merge(out, tmp_path):
    kept = ["agent:main:bob", "agent:main:signal:group:AbC", "agent:main:signal:group:abc"]
    kept += ["agent:main:matrix:channel:!Ab:x.org:thread:$Cd", "global"]
    renamed = {"agent:main:Ada": "agent:main:ada", " user:42": "agent:main:user:42"}
    merged = ["BOB", "agent:main:Bob"]
    async with Host(":memory:", clock=Clock()) as home:
        for key in (*kept, *renamed, *merged):
            await home.sessions.upsert(key, session_id="one-id-for-all")
            await home.sessions.append_message(key, role="user", content=key)
        await home.sessions.upsert("agent:main:child", parent="agent:main:Bob")
        notices = (await export_openclaw(home, out)).notices
        await comes_back_whole(home, out, tmp_path)

    said = {(n.code, n.source): n.message.rpartition(" ")[2] for n in notices}
    new = [said.pop(("key_taken", key)) for key in merged]
    assert said == {("key_renamed", key): to for key, to in renamed.items()}
    assert len({*new, *kept}) == len(new) + len(kept)
    index = read_back(out)[0]
    assert index["agent:main:child"]["parentSessionKey"].lower() == new[1]
    assert index["agent:main:child"]["parentSessionKey"] in index
    assert len({entry["sessionId"] for entry in index.values()}) == len(index) == 10
