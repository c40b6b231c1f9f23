"""Writing sessions as OpenClaw's `sessions.json` with JSONL transcripts.

OpenClaw would lose some of it as it is. So `_naming` changes the keys and ids that it would refuse
or merge, and `_pairing` gives each tool result a call. What it has no field for travels under
`__plugward`, from which an import takes each change back.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from plugward.host import Host, SessionCopy
from plugward.openclaw import _entries, _events, _json, _keys, _legacy, _sqlite
from plugward.openclaw._json import Object, as_text
from plugward.openclaw._naming import Folder, Outgoing, Segment, name_keys
from plugward.openclaw._pairing import Pairing
from plugward.openclaw._reports import Advance, ExportReport, Notice, Progress, unshown
from plugward.openclaw._revisions import add_ours, revised
from plugward.openclaw._staging import Staging
from plugward.sdk import NotFoundError, UsageError

_BUFFER = 2**20
_PAGE = 500
_EARLIER_VERSION = 3  # OpenClaw attaches no earlier transcript whose header says more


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

    Files have mode 0600. Each is moved into place complete, and an index after its transcripts.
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


@dataclass
class _Writer:
    segment: Segment
    pairing: Pairing = field(default_factory=Pairing)
    last_id: str | None = None
    lines: list[str] = field(default_factory=list)


class _Export:
    def __init__(self, host: Host, staging: Staging, advance: Advance) -> None:
        self.report = ExportReport()
        self._sessions, self._staging, self._advance = host.sessions, staging, advance
        self._shown = 0
        self._drafts = map(str, itertools.count())

    async def run(self) -> None:
        keys: list[str] = []
        while page := await self._sessions.list(after=keys[-1] if keys else None, limit=_PAGE):
            keys += (entry.key for entry in page)
        entries, kinds, folders = {}, {}, defaultdict(list)
        for key in keys:
            try:
                copy = await self._sessions.dump(key)
                segments = await self._write_transcript(copy)
            except NotFoundError:
                continue  # it was deleted meanwhile
            entries[key], kinds[key] = _entries.outgoing(copy), copy.kind
            session = Outgoing(key, copy.session_id, entries[key], segments)
            folders[_keys.folder_of(key)].append(session)
        for key, entry in entries.items():
            if kinds[key] != _keys.kind_of(key, entries):
                add_ours(entry, kind=kinds[key])

        self.report.sessions = len(entries)
        written, self.report.notices = await to_thread.run_sync(name_keys, entries)
        for agent, sessions in (folders or {_keys.MAIN: []}).items():
            index = await to_thread.run_sync(self._place, agent, sessions, written)
            await to_thread.run_sync(self._write_index, agent, index)

    async def _write_transcript(self, copy: SessionCopy) -> list[Segment]:
        writers: list[_Writer] = []
        latest: dict[str, _Writer] = {}
        buffered = 0
        async for stored in self._sessions.events(copy.key):
            writer = latest.get(id := stored.session_id)
            event = _events.outgoing(stored, writer.last_id if writer else None)
            if writer is None or _events.is_header(event):
                writers.append(writer := _Writer(Segment(id, next(self._drafts))))
                latest[id] = writer
                if not _events.is_header(event):
                    started = _events.time_of(event) or copy.updated_at
                    writer.lines.append(_json.dumps(_events.header(id, started)))
            if not _events.is_header(event):
                writer.last_id = as_text(event.get("id")) or writer.last_id
            writer.segment.own |= _events.is_own(event)
            writer.lines += (lines := list(map(_json.dumps, writer.pairing.events(event))))
            self.report.messages += stored.message is not None
            if (buffered := buffered + sum(map(len, lines))) >= _BUFFER:
                await self._flush(writers)
                buffered = 0
        await self._flush(writers)
        return [writer.segment for writer in writers]

    async def _flush(self, writers: list[_Writer]) -> None:
        for writer in writers:
            if writer.lines:
                text, writer.lines = "\n".join(writer.lines) + "\n", []
                await to_thread.run_sync(self._staging.append, writer.segment.draft, text)
        self._advance(self.report.messages - self._shown)
        self._shown = self.report.messages

    def _place(self, agent: str, sessions: list[Outgoing], written: dict[str, str]) -> Object:
        """Name the agent's transcripts, and return its index."""
        Folder().name(sessions)
        for session in sessions:
            live = session.live
            for segment in session.segments:
                if segment is not live or segment.exported_id != segment.session_id:
                    change = partial(_as_attached, segment.exported_id, segment is not live)
                    self._staging.rewrite(segment.draft, change)
                self._staging.name(segment.draft, f"agents/{agent}/sessions/{segment.file}")
        return {written[s.key]: _entries.rekeyed(s.key, s.entry, written) for s in sessions}

    def _write_index(self, agent: str, index: Object) -> None:
        self._staging.append(draft := next(self._drafts), _json.pretty(index) + "\n")
        self._staging.name(draft, f"agents/{agent}/sessions/{_legacy.INDEX}")
        if (
            database := self._staging.root / "agents" / agent / "agent" / _sqlite.DATABASE
        ).exists():
            message = "OpenClaw reads this, and not the export, until `openclaw doctor` imports it"
            notice = Notice(code="superseded", source=str(database), message=message)
            self.report.notices.append(notice)


def _as_attached(id: str, is_earlier: bool, lines: Iterator[str]) -> Iterator[str]:
    """OpenClaw is stricter about an earlier transcript: it wants an id on every event, too."""
    header = _json.loads(next(lines))
    version = header.get("version")
    linked = is_earlier and type(version) is int and version >= _EARLIER_VERSION
    yield _json.dumps(revised(header, id=id, **({"version": _EARLIER_VERSION} if linked else {})))
    last_id = None
    for number, event in enumerate(map(_json.loads, lines)):
        if linked and not as_text(event.get("id")):
            event = revised(event, id=_json.digest(id, number), parentId=last_id)
        last_id = event.get("id")
        yield _json.dumps(event)
