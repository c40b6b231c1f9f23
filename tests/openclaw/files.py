"""Builds OpenClaw's files for a test, and reads them back."""

import json
import sqlite3
from contextlib import closing, nullcontext
from datetime import UTC, datetime

import zstandard

T0 = 1_790_000_000_000

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
PRAGMA user_version = 23;
CREATE TABLE session_nodes (
  session_key TEXT PRIMARY KEY, current_session_id TEXT, entry_json TEXT, entry_valid INTEGER);
CREATE TABLE session_windows (
  session_id TEXT PRIMARY KEY, session_key TEXT, created_at INTEGER,
  session_entry_provenance INTEGER DEFAULT 1, acp_owned INTEGER DEFAULT 0, plugin_owner_id TEXT,
  hook_external_content_source TEXT, spawned_by TEXT);
CREATE TABLE transcript_events (
  session_id TEXT, seq INTEGER, event_json TEXT, event_zstd BLOB, PRIMARY KEY (session_id, seq));
CREATE TABLE session_transcript_archives (
  session_id TEXT, session_key TEXT, reason TEXT, encoding TEXT, archive_blob BLOB,
  created_at INTEGER);
CREATE TABLE session_transcript_cold_archives (
  session_id TEXT PRIMARY KEY, archive_name TEXT, archive_sha256 TEXT, raw_bytes INTEGER,
  archive_blob BLOB);
"""


def stamp(n):
    moment = datetime.fromtimestamp(T0 // 1000 + n, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def entry(id="s1", **fields):
    return {"sessionId": id, "updatedAt": T0, **fields}


def header(id="s1"):
    return {"type": "session", "version": 4, "id": id, "timestamp": stamp(0), "cwd": "/workspace"}


def said(n, content=None, role="user", *, flags=None, parent=None, **more):
    body = {"role": role, "content": f"text {n}" if content is None else content, **more}
    if flags:
        body["__openclaw"] = flags
    links = {"id": f"e{n}", "parentId": parent or (f"e{n - 1}" if n > 1 else None)}
    return {"type": "message", **links, "timestamp": stamp(n), "message": body}


def chat(count, id="s1"):
    return [header(id), *(said(n) for n in range(1, count + 1))]


def jsonl(events):
    return "".join((e if isinstance(e, str) else json.dumps(e)) + "\n" for e in events)


def write(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(jsonl(events), encoding="utf-8")
    return path


def legacy(root, entries, transcripts=None, agent="main"):
    """Returns the sessions folder. `transcripts` holds events by session id."""
    folder = root / "agents" / agent / "sessions"
    write(folder / "sessions.json", [entries])
    for id, events in (transcripts or {}).items():
        write(folder / f"{id}.jsonl", events)
    return folder


def database(root, agent="main"):
    return root / "agents" / agent / "agent" / "openclaw-agent.sqlite"


def connect(root, agent="main"):
    path = database(root, agent)
    new = not path.exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(SCHEMA if new else "PRAGMA synchronous = OFF")
    return connection


def insert(connection, table, **row):
    marks = ", ".join("?" * len(row))
    query = f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})"
    connection.execute(query, list(row.values()))


def put_events(connection, id, events):
    for seq, event in enumerate(events):
        text = event if isinstance(event, str) else json.dumps(event)
        packed = len(text) >= 1024
        body = {"event_zstd": zstandard.compress(text.encode())} if packed else {"event_json": text}
        insert(connection, "transcript_events", session_id=id, seq=seq, **body)


def fill(connection, entries, transcripts=None):
    connection.execute("BEGIN")
    for key, value in entries.items():
        id = value.get("sessionId") if isinstance(value, dict) else None
        node = {"current_session_id": id, "entry_json": json.dumps(value), "entry_valid": 1}
        insert(connection, "session_nodes", session_key=key, **node)
        insert(connection, "session_windows", session_id=id, session_key=key, created_at=T0)
    for id, events in (transcripts or {}).items():
        put_events(connection, id, events)
    connection.execute("COMMIT")


def current(root, entries, transcripts=None, agent="main"):
    with closing(connect(root, agent)) as connection:
        fill(connection, entries, transcripts)


def read_back(root, agent="main"):
    """The index, and the events of each file by its name."""
    folder = root / "agents" / agent / "sessions"
    transcripts = {
        path.name: [json.loads(line) for line in path.read_bytes().splitlines()]
        for path in folder.glob("*.jsonl*")
    }
    return json.loads((folder / "sessions.json").read_bytes()), transcripts


def tree(root):
    """All that could show that something under `root` was touched."""
    return {
        str(path.relative_to(root)): (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in root.rglob("*")
    }


def contents(root):
    return {name: data for name, (_, data) in tree(root).items()}


async def texts(host, key, **options):
    return [message.text for message in await host.sessions.messages(key, **options)]


def codes(notices):
    return [notice.code for notice in notices]


def rich_state():
    """Entries and transcripts with one of everything that a round trip could lose."""
    entries = {
        "agent:main:main": entry(
            "s1",
            label="Ünï 🙂",
            futureField={"nested": [None, 1.5, 2**70]},
            nothing=None,
            pluginExtensions={"gate": {"flow": {"state": "waiting", "n": 7}, "empty": None}},
            pluginExtensionSlotKeys={"gate": {"flow": "snapshot", "empty": "nullSlot"}},
            snapshot={"state": "waiting"},
            nullSlot=None,
            pluginNextTurnInjections={
                "gate": [
                    {
                        "id": "k1",
                        "pluginId": "gate",
                        "pluginName": "The Gate",
                        "text": "Approval is pending.",
                        "idempotencyKey": "k1",
                        "placement": "append_context",
                        "createdAt": T0,
                        "metadata": {"a": None},
                    }
                ]
            },
        ),
        "agent:main:matrix:channel:!MixedCase:example.org": entry("s2", pluginExtensions={}),
        "agent:main:subagent:a": entry("s3", spawnedBy="agent:main:main"),
    }
    transcripts = {
        "s1": [
            header("s1"),
            {"type": "model_change", "id": "m", "parentId": None, "timestamp": stamp(0)},
            said(1, "Hello \u2028 日本語", flags={"senderIsOwner": True, "senderId": "42"}),
            said(2, [{"type": "toolCall", "id": "c", "arguments": {}}], "assistant", usage=None),
            said(3, [{"type": "text", "text": "a.txt\n" * 999}], "toolResult", toolCallId="c"),
            said(4, "on a branch", "assistant", parent="e1"),
            {"type": "compaction", "id": "k", "parentId": "e4", "summary": "so far"},
            {"type": "from_the_future", "anything": [{}]},
        ],
        "s2": chat(1, "s2"),
    }
    return entries, transcripts


def on_each_step(advance, totals=None):
    """A `progress` that calls `advance(steps)`."""

    def progress(label, total):
        if totals is not None:
            totals.append(total)
        return nullcontext(advance)

    return progress
