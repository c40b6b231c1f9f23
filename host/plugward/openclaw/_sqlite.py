"""Reading an agent's `openclaw-agent.sqlite`."""

import hashlib
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from anyio import to_thread

from plugward._files import Line
from plugward.openclaw import _json, _sources
from plugward.openclaw._json import Object, as_object, as_text
from plugward.openclaw._reports import Notice
from plugward.openclaw._snapshot import Snapshot
from plugward.openclaw._sources import Found, Lines, Transcript, blob_lines, unreadable

DATABASE = "openclaw-agent.sqlite"
SCHEMA = 23

_ARCHIVES, _COLD = "session_transcript_archives", "session_transcript_cold_archives"
_MAX_EVENT = 4 * 2**20  # OpenClaw compresses none that is larger
_MAX_COLD = 65 * 2**20
_PAGE = 64
_TYPICAL_EVENT = 1024


class Database:
    def __init__(self, snapshot: Snapshot, artifacts: Path) -> None:
        self._db, self._artifacts = snapshot, artifacts
        tables = snapshot.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._tables = {row["name"] for row in tables}

    def read(self) -> tuple[list[Found], list[Notice]]:
        """This blocks. The transcripts are read later, when they are opened."""
        source, notices = str(self._db.path), []
        if "session_nodes" not in self._tables:
            if "transcript_events" in self._tables:
                problem = "is of an earlier schema; let OpenClaw 2026.9.6 or later upgrade it"
                raise _sources.unknown_format(source, problem)
            return [], []  # older releases kept other things here, and sessions in files
        if (version := self._db.rows("PRAGMA user_version")[0]["user_version"]) > SCHEMA:
            message = f"its schema is {version}; whatever was added after {SCHEMA} is not read"
            notices.append(Notice(code="newer_schema", source=source, message=message))

        windows = self._grouped("session_windows", "*", "session_key")
        archives = self._grouped(_ARCHIVES, "rowid, session_id, session_key, reason", "session_key")
        cold = self._grouped(_COLD, "session_id, raw_bytes", "session_id", order="session_id")
        sessions = []
        for node in self._db.rows("SELECT * FROM session_nodes ORDER BY session_key"):
            found = Found(key=str(node.get("session_key")), entry=_entry(node))
            sessions.append(found)
            if (current := as_text(found.entry.get("sessionId"))) is None:
                continue
            own = {window.get("session_id"): window for window in windows.get(found.key, ())}
            found.external = _is_external(own.get(current, {}))
            for archive in list(archives.get(found.key, ())):
                if archive["reason"] == "reset":
                    archives[found.key].remove(archive)
                    found.transcripts.append(self._archive(archive))
            for id in [*(id for id in own if id != current), current]:
                found.transcripts.append(self._events(str(id), cold.get(str(id))))
            for transcript in found.transcripts:
                window = own.get(transcript.session_id)
                if transcript.session_id != current and window is not None:
                    transcript.trusted = _is_ordinary(window)
        if count := sum(map(len, archives.values())):
            message = "the archives of deleted sessions are left out"
            notices.append(Notice(code="not_indexed", source=source, message=message, count=count))
        return sessions, notices

    def _grouped(
        self, table: str, columns: str, by: str, order: str = "created_at"
    ) -> dict[str, list[Object]]:
        groups = defaultdict(list)
        if table in self._tables:
            for row in self._db.rows(f"SELECT {columns} FROM {table} ORDER BY {order}"):
                groups[str(row.get(by))].append(row)
        return groups

    def _events(self, session_id: str, cold: list[Object] | None) -> Transcript:
        name = f"{self._db.path}, transcript {session_id}"
        if cold:
            opener = partial(self._open_cold, session_id, name)
            size = int(cold[0]["raw_bytes"])
            return Transcript(name=name, session_id=session_id, open=opener, size=size)
        query = "SELECT count(*) AS count FROM transcript_events WHERE session_id = ?"
        return Transcript(
            name=name,
            session_id=session_id,
            open=lambda: nullcontext(_Rows(self._db, session_id)),
            size=self._db.rows(query, _json.mended(session_id))[0]["count"] * _TYPICAL_EVENT,
            line_size=_TYPICAL_EVENT,
        )

    def _archive(self, archive: Object) -> Transcript:
        session_id = str(archive["session_id"])
        name = f"{self._db.path}, archive of {session_id}"

        @asynccontextmanager
        async def open() -> AsyncIterator[Lines]:
            query = f"SELECT encoding, archive_blob FROM {_ARCHIVES} WHERE rowid = ?"
            (row,) = await to_thread.run_sync(self._db.rows, query, archive["rowid"])
            yield blob_lines(row["archive_blob"], name, compressed=row["encoding"] == "zstd")

        return Transcript(name=name, session_id=session_id, open=open, size=_TYPICAL_EVENT)

    @asynccontextmanager
    async def _open_cold(self, session_id: str, name: str) -> AsyncIterator[Lines]:
        blob = await to_thread.run_sync(self._read_cold, session_id, name)
        yield _ColdEvents(blob_lines(blob, name, compressed=True))

    def _read_cold(self, session_id: str, name: str) -> bytes:
        (row,) = self._db.rows(f"SELECT * FROM {_COLD} WHERE session_id = ?", session_id)
        blob: bytes | None = row.get("archive_blob")
        if blob is None:
            folder, file = self._artifacts / "cold", str(row.get("archive_name"))
            if (path := _sources.inside(folder, file)) is None:
                raise unreadable(name, f"its archive {file} is not in {folder}")
            try:
                with path.open("rb") as archive:
                    blob = archive.read(_MAX_COLD)
            except OSError as error:
                raise unreadable(path, error) from None
        if hashlib.sha256(blob).hexdigest() != row.get("archive_sha256"):
            raise unreadable(name, "its archive does not match its checksum")
        return blob


def _entry(node: Object) -> Object:
    with suppress(ValueError):
        if node.get("entry_valid") != -1:
            return as_object(_json.loads(str(node.get("entry_json"))))
    return {}


def _is_external(window: Object) -> bool:
    return any(map(window.get, ("acp_owned", "plugin_owner_id", "hook_external_content_source")))


def _is_ordinary(window: Object) -> bool:
    """An earlier transcript joins a session whose kind is the current one's, so its own counts."""
    known = window.get("session_entry_provenance") != 0
    return known and not window.get("spawned_by") and not _is_external(window)


class _Rows(AsyncIterator[Line]):
    """A transcript's events, each under its `seq` counted from 1."""

    def __init__(self, db: Snapshot, session_id: str) -> None:
        self._db, self._session_id = db, session_id
        self._ready: deque[Line] = deque()
        self._after, self._ended = -1, False

    async def __anext__(self) -> Line:
        if not self._ready and not self._ended:
            await to_thread.run_sync(self._read_page)
        if not self._ready:
            raise StopAsyncIteration
        return self._ready.popleft()

    def _read_page(self) -> None:
        query = "SELECT * FROM transcript_events WHERE session_id = ? AND seq > ? ORDER BY seq"
        rows = self._db.rows(f"{query} LIMIT {_PAGE}", self._session_id, self._after)
        self._ended = len(rows) < _PAGE
        for row in rows:
            self._after = row["seq"]
            self._ready.append(_line(row))


def _line(row: Object) -> Line:
    number = row["seq"] + 1
    if row.get("event_zstd") is None:
        return Line(number, str(row.get("event_json")))
    zstandard = _sources.zstd()
    try:
        # A frame states its own size, so only a bounded read is safe.
        data = zstandard.ZstdDecompressor().stream_reader(row["event_zstd"]).read(_MAX_EVENT + 1)
        if len(data) <= _MAX_EVENT:
            return Line(number, data.decode())
    except (zstandard.ZstdError, TypeError, UnicodeDecodeError):
        pass
    return Line(number, "", "the compressed event is damaged")


class _ColdEvents(AsyncIterator[Line]):
    """A cold archive holds the rows of several tables. These are the events among them."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines

    async def __anext__(self) -> Line:
        async for line in self._lines:
            try:
                record = as_object(_json.loads(line.text))
            except ValueError:
                return line
            if record.get("kind") == "event":
                return Line(line.number, str(as_object(record.get("row")).get("event_json")))
        raise StopAsyncIteration
