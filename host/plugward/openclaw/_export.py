"""Writing sessions as OpenClaw's `sessions.json` with JSONL transcripts."""

import itertools
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

import anyio
from anyio import to_thread

from plugward.host import Host, SessionCopy
from plugward.openclaw import _entries, _events, _json, _keys, _legacy, _sqlite
from plugward.openclaw._json import Object, as_text
from plugward.openclaw._reports import Advance, ExportReport, Notice, Progress, unshown
from plugward.openclaw._staging import Staging
from plugward.sdk import NotFoundError, UsageError

_FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,180}\.jsonl")
_BUFFER = 2**20
_PAGE = 500


async def export_openclaw(
    host: Host,
    folder: str | os.PathLike[str],
    *,
    force: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write every session to `folder`, in the legacy form that `openclaw doctor` takes in.

    If a file is there with other content, nothing is written, unless `force` is set.
    `progress` counts messages.
    """
    staging = Staging(Path(folder))
    try:
        await to_thread.run_sync(staging.open)
        with (progress or unshown)("Exporting messages", None) as advance:
            export = _Export(host, staging, advance)
            await export.run()
        report = export.report
        report.files_written, report.files_unchanged = await to_thread.run_sync(
            staging.publish, force
        )
    except OSError as error:
        message = f"cannot write to {error.filename or folder}: {error.strerror}"
        raise UsageError(message, code="unwritable_file") from None
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(staging.close)
    return report


@dataclass(eq=False)
class _Segment:
    """A header and its events, which make one file. It is named once its place is known."""

    session_id: str
    started: datetime
    draft: str
    last_id: str | None = None
    lines: list[str] = field(default_factory=list)


class _Export:
    def __init__(self, host: Host, staging: Staging, advance: Advance) -> None:
        self.report = ExportReport()
        self._sessions, self._staging, self._advance = host.sessions, staging, advance
        self._shown = 0
        self._drafts = map(str, itertools.count())
        self._taken: set[str] = set()

    async def run(self) -> None:
        keys: list[str] = []
        while page := await self._sessions.list(after=keys[-1] if keys else None, limit=_PAGE):
            keys += (entry.key for entry in page)
        entries, kinds = {}, {}
        for key in keys:
            try:
                copy = await self._sessions.dump(key)
                segments = await self._write_transcript(copy)
            except NotFoundError:
                continue  # it was deleted meanwhile
            entries[key], kinds[key] = _entries.outgoing(copy), copy.kind
            self._name_files(copy, entries[key], segments)

        indexes: dict[str, Object] = defaultdict(dict)
        for key, entry in entries.items():
            if kinds[key] != _keys.kind_of(key, entries):
                _entries.add_ours(entry, kind=kinds[key])
            indexes[_keys.folder_of(key)][key] = entry
        self.report.sessions = len(entries)
        for agent, index in (indexes or {_keys.MAIN: {}}).items():
            await to_thread.run_sync(self._write_index, agent, index)

    async def _write_transcript(self, copy: SessionCopy) -> list[_Segment]:
        segments: list[_Segment] = []
        latest: dict[str, _Segment] = {}
        buffered = 0
        async for stored in self._sessions.events(copy.key):
            segment = latest.get(stored.session_id)
            event = _events.outgoing(stored, segment.last_id if segment else None)
            if segment is None or _events.is_header(event):
                started = _events.time_of(event) or copy.updated_at
                segment = _Segment(stored.session_id, started, next(self._drafts))
                segments.append(segment)
                latest[stored.session_id] = segment
                if not _events.is_header(event):
                    segment.lines.append(_json.dumps(_events.header(segment.session_id, started)))
            if not _events.is_header(event):
                segment.last_id = as_text(event.get("id")) or segment.last_id
            segment.lines.append(line := _json.dumps(event))
            self.report.messages += stored.message is not None
            if (buffered := buffered + len(line)) >= _BUFFER:
                await self._flush(segments)
                buffered = 0
        await self._flush(segments)
        return segments

    async def _flush(self, segments: list[_Segment]) -> None:
        for segment in segments:
            if segment.lines:
                text, segment.lines = "\n".join(segment.lines) + "\n", []
                await to_thread.run_sync(self._staging.append, segment.draft, text)
        self._advance(self.report.messages - self._shown)
        self._shown = self.report.messages

    def _name_files(self, copy: SessionCopy, entry: Object, segments: list[_Segment]) -> None:
        """Names come from session ids and `sessionFile` only where those are safe and unique."""
        folder = f"agents/{_keys.folder_of(copy.key)}/sessions"
        given, usual = entry.get("sessionFile"), f"{copy.session_id}.jsonl"
        spare = f"{_json.digest(copy.key, copy.session_id)}.jsonl"
        names = (_legacy.file_name(as_text(given) or ""), usual, spare)
        name = next(n for n in names if _FILE_NAME.fullmatch(n) and self._take(folder, n))
        if name != (given or usual):
            entry["sessionFile"] = name
            _entries.add_ours(entry, sessionFile=given)

        live = next((s for s in reversed(segments) if s.session_id == copy.session_id), None)
        earlier = []
        for segment in segments:
            file = name if segment is live else self._archive_name(folder, segment)
            self._staging.name(segment.draft, f"{folder}/{file}")
            if segment is not live:
                earlier.append({"sessionId": segment.session_id, "file": file})
        if earlier:
            _entries.add_ours(entry, earlier=earlier)

    def _archive_name(self, folder: str, segment: _Segment) -> str:
        stem, moment = f"{segment.session_id}.jsonl", segment.started
        if not _FILE_NAME.fullmatch(stem):
            stem = f"{_json.digest(segment.session_id)}.jsonl"
        while not self._take(folder, name := f"{stem}.reset.{_json.iso(moment).replace(':', '-')}"):
            moment += timedelta(milliseconds=1)
        return name

    def _take(self, folder: str, name: str) -> bool:
        path = f"{folder}/{name}".lower()  # the disk may not tell cases apart
        free = path not in self._taken
        self._taken.add(path)
        return free

    def _write_index(self, agent: str, index: Object) -> None:
        self._staging.append(draft := next(self._drafts), _json.pretty(index) + "\n")
        self._staging.name(draft, f"agents/{agent}/sessions/{_legacy.INDEX}")
        if (
            database := self._staging.root / "agents" / agent / "agent" / _sqlite.DATABASE
        ).exists():
            message = "OpenClaw reads this, and not the export, until `openclaw doctor` imports it"
            notice = Notice(code="superseded", source=str(database), message=message)
            self.report.notices.append(notice)
