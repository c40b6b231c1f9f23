"""Finding and reading the files: as they are really saved, in use, damaged or hostile."""

import hashlib
import json
import re
import sys
from contextlib import closing

import pytest
import zstandard

from plugward.openclaw import import_openclaw
from plugward.sdk import MissingExtraError, UsageError
from tests.openclaw import files
from tests.openclaw.files import T0, chat, codes, entry, header, insert, jsonl, said, texts, tree
from tests.support import KEY

pytestmark = pytest.mark.anyio

OWNER = {"senderIsOwner": True}


async def test_a_live_log_is_read_and_no_side_file_changes(host, source):
    files.current(source, {KEY: entry()}, {"s1": chat(1)})
    with closing(files.connect(source)) as running:
        files.fill(running, {KEY: entry(label="only in the log")}, {"s1": chat(2)})
        running.execute("BEGIN")
        files.put_events(running, "s1", chat(3))
        before = tree(source)
        await import_openclaw(host, source)
        assert tree(source) == before
    assert any(name.endswith("-wal") for name in before)
    assert await texts(host, KEY) == ["text 1", "text 2"]
    assert (await host.sessions.get(KEY)).fields == {"label": "only in the log"}


async def test_a_database_that_wakes_up_midway_stops_the_read(host, source):
    files.current(source, {KEY: entry()}, {"s1": chat(400)})

    def write(steps):
        files.current(source, {}, {"s1": chat(450)})

    report = await import_openclaw(host, source, progress=files.on_each_step(write))
    assert codes(report.refused) == ["source_changed"]
    await import_openclaw(host, source)
    assert await texts(host, KEY) == [f"text {n}" for n in range(1, 451)]


async def test_a_path_that_looks_like_a_uri_is_only_a_path(host, tmp_path):
    files.current(source := tmp_path / "a b?mode=rw#%41", {KEY: entry()})
    assert len((await import_openclaw(host, source)).sessions) == 1


async def test_earlier_windows_and_archives_come_first(host, source):
    with closing(files.connect(source)) as db:
        files.fill(db, {KEY: entry("s4")}, {"s4": [said(4, flags=OWNER)]})
        for n, more in ((2, {}), (3, {"hook_external_content_source": "gmail"})):
            insert(db, "session_windows", session_id=f"s{n}", session_key=KEY, created_at=n, **more)
            files.put_events(db, f"s{n}", [said(n, flags=OWNER)])
        for id, reason in (("s1", "reset"), ("s0", "deleted")):
            blob = zstandard.compress(jsonl([header(id), said(1, id)]).encode())
            row = {"reason": reason, "encoding": "zstd", "archive_blob": blob, "created_at": T0}
            insert(db, "session_transcript_archives", session_id=id, session_key=KEY, **row)
    report = await import_openclaw(host, source)
    messages = await host.sessions.messages(KEY, earlier=True)
    assert [(m.session_id, m.owner) for m in messages] == [
        ("s1", False),
        ("s2", True),
        ("s3", False),
        ("s4", True),
    ]
    assert await texts(host, KEY) == ["text 4"]
    assert codes(report.notices) == ["not_indexed"]


async def test_a_window_can_make_its_session_external(host, source):
    with closing(files.connect(source)) as db:
        files.fill(db, {KEY: entry()})
        db.execute("UPDATE session_windows SET acp_owned = 1")
    await import_openclaw(host, source)
    assert (await host.sessions.get(KEY)).kind == "external"


@pytest.mark.parametrize("place", ["row", "file", "outside", "tampered"])
async def test_cold_archives(host, source, place):
    rows = [{"kind": "event", "row": {"event_json": json.dumps(event)}} for event in chat(2)]
    blob = zstandard.compress(jsonl([{"kind": "header"}, *rows, {"kind": "fts"}]).encode())
    name = "../a.jsonl.zst" if place == "outside" else "a.jsonl.zst"
    (folder := source / "agents/main/sessions/cold").mkdir(parents=True)
    if place != "row":
        (folder / name).write_bytes(blob[:-1] if place == "tampered" else blob)
    with closing(files.connect(source)) as db:
        files.fill(db, {KEY: entry()})
        row = {"archive_sha256": hashlib.sha256(blob).hexdigest(), "raw_bytes": 9}
        row |= {"archive_name": name, "archive_blob": blob if place == "row" else None}
        insert(db, "session_transcript_cold_archives", session_id="s1", **row)
    report = await import_openclaw(host, source)
    outcome = await texts(host, KEY), codes(report.refused)
    sound = place in ("row", "file")
    assert outcome == ((["text 1", "text 2"], []) if sound else ([], ["unreadable_file"]))


async def test_a_damaged_or_outsized_frame_costs_one_event(host, source):
    bomb = zstandard.compress(json.dumps(said(2, "x" * 5_000_000)).encode())
    with closing(files.connect(source)) as db:
        files.fill(db, {KEY: entry()}, {"s1": chat(3)})
        for seq, frame in ((1, b"not zstd"), (2, bomb)):
            insert(db, "transcript_events", session_id="s1", seq=seq, event_zstd=frame)
    report = await import_openclaw(host, source)
    assert (await texts(host, KEY), report.skipped_lines) == (["text 3"], 2)


async def test_only_a_compressed_event_needs_the_extra(host, source, monkeypatch):
    files.current(source, {KEY: entry()}, {"s1": chat(1)})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "zstandard", None)
        assert (await import_openclaw(host, source)).messages == 1
    files.current(source, {}, {"s1": [*chat(1), said(2, "x" * 2000)]})
    monkeypatch.setitem(sys.modules, "zstandard", None)
    with pytest.raises(MissingExtraError, match=r"plugward\[openclaw\]"):
        await import_openclaw(host, source)


async def test_one_damaged_database_does_not_keep_other_agents_out(host, source):
    files.current(source, {KEY: entry()})
    files.current(source, {"agent:work:main": entry()}, agent="work")
    files.database(source).write_bytes(b"not a database" * 100)
    report = await import_openclaw(host, source)
    assert [session.key for session in report.sessions] == ["agent:work:main"]
    assert "file is not a database" in report.refused[0].message


async def test_the_database_replaces_the_index_once_it_has_sessions(host, source):
    files.legacy(source, {"old": entry()})
    files.current(source, {})
    assert [s.key for s in (await import_openclaw(host, source, dry_run=True)).sessions] == ["old"]
    with closing(files.connect(source)) as db:
        files.fill(db, {"new": entry()})
        db.execute("PRAGMA user_version = 24")
    report = await import_openclaw(host, source)
    assert [session.key for session in report.sessions] == ["new"]
    assert codes(report.notices) == ["newer_schema", "superseded"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_files_as_people_save_them(host, source, encoding):
    folder = files.legacy(source, {})
    index = f"// mine\n{{'{KEY}': {{sessionId: 's1', label: 'é \\ud83d\\ude42',}},}}"
    (folder / "sessions.json").write_text(index, encoding=encoding, newline="\r\n")
    (folder / "s1.jsonl").write_text("\n" + jsonl(chat(2)).strip(), encoding, newline="\r\n")
    report = await import_openclaw(host, source)
    assert (await host.sessions.get(KEY)).fields == {"label": "é 🙂"}
    assert (await texts(host, KEY), report.notices) == (["text 1", "text 2"], [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ('{"a": {"sessionId": "s1"', "is not valid JSON: .* line 1 column 25"),
        ('{"sessions": [{"sessionId": "s1"}]}', "is not OpenClaw's index"),
        ("[]", "is not OpenClaw's index"),
    ],
)
async def test_an_index_of_another_shape_is_refused_with_its_cause(host, source, text, cause):
    (files.legacy(source, {}) / "sessions.json").write_text(text)
    (refusal,) = (await import_openclaw(host, source)).refused
    assert refusal.code == "unknown_format"
    assert re.search(f"sessions.json {cause}", refusal.message)


async def test_a_folder_that_is_not_openclaws(host, tmp_path):
    with pytest.raises(UsageError, match="is not OpenClaw's state folder"):
        await import_openclaw(host, tmp_path)
    with pytest.raises(UsageError, match="No such file"):
        await import_openclaw(host, tmp_path / "missing")


async def test_one_agents_folder_can_be_imported_alone(host, source):
    files.legacy(source, {KEY: entry()})
    files.legacy(source, {"global": entry()}, agent="work")
    report = await import_openclaw(host, source / "agents" / "work")
    assert [session.key for session in report.sessions] == ["agent:work:global"]


async def test_each_way_to_name_a_transcript(host, source):
    entries = {
        "topic": entry("t"),
        "odd-id": entry("x-topic-1"),
        "named": entry("n", sessionFile="custom.jsonl"),
        "moved": entry("m", sessionFile="C:\\Users\\me\\.openclaw\\moved.jsonl"),
        "archived": entry("a"),
    }
    names = ("t-topic-7", "x-topic-1", "custom", "moved", "a", "a.checkpoint.1f", "stray")
    folder = files.legacy(source, entries, {name: [said(2, name)] for name in names})
    files.write(folder / "a.jsonl.bak.1", [said(1, "backup")])
    (folder / "a.jsonl.reset.1.zst").write_bytes(zstandard.compress(jsonl([said(1)]).encode()))
    (notice,) = (await import_openclaw(host, source)).notices
    assert [await texts(host, key) for key in entries] == [
        ["t-topic-7"],
        ["x-topic-1"],
        ["custom"],
        ["moved"],
        ["text 1", "a"],
    ]
    assert (notice.code, notice.count) == ("not_indexed", 1)
    assert "stray.jsonl" in notice.message


async def test_no_name_leads_out_of_the_folder(host, source, tmp_path):
    secret = files.write(tmp_path / "secret.jsonl", chat(1))
    up = "../../../../secret"
    entries = {
        "id": entry(up),
        "absolute-id": entry(str(tmp_path / "secret")[-128:]),
        "relative": entry("a", sessionFile=f"{up}.jsonl"),
        "absolute": entry("b", sessionFile=str(secret)),
        "nul": entry("c", sessionFile="\0"),
        "link": entry("link"),
        "previous": entry("d", previousSessionId=up),
        "earlier": entry("e", __plugward={"earlier": [{"sessionId": "z", "file": str(secret)}]}),
    }
    folder = files.legacy(source, entries)
    (folder / "link.jsonl").symlink_to(secret)
    assert (folder / f"{up}.jsonl").exists()
    report = await import_openclaw(host, source)
    assert (report.messages, report.other_events) == (0, 0)
    assert [n.source for n in report.notices if n.code == "no_transcript"] == [
        "relative",
        "absolute",
        "nul",
        "link",
        "earlier",
    ]
