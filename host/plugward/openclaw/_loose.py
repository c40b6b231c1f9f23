"""Importing transcript files that come without an index, and that nobody vouches for."""

import os
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from anyio import to_thread
from msgspec.structs import replace

from plugward._files import Line
from plugward.host import Host, SessionCopy
from plugward.openclaw import _claude, _events, _json, _keys
from plugward.openclaw._events import Unreadable
from plugward.openclaw._importer import Importer, Translator, as_openclaw, record_of
from plugward.openclaw._json import Object, as_object, as_text
from plugward.openclaw._reports import ImportReport, Progress
from plugward.openclaw._sources import Lines, Transcript, file_transcript, unknown_format
from plugward.sdk import UsageError

_FIELD = "importedTranscript"
_HEAD_LINES = 1000
_HEAD_CHARACTERS = 32 * 2**20
_ONE_DOCUMENT = "it looks like one JSON document; `jq -c '.[]'` splits an array into lines"
_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


async def import_transcripts(
    host: Host,
    files: Iterable[str | os.PathLike[str]],
    *,
    agent: str = _keys.MAIN,
    owner: bool = False,
    dry_run: bool = False,
    restore_deleted: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Import JSONL transcripts of OpenClaw, pi or Claude Code, each as a session of `agent`.

    Owner flags in a file count for nothing. `owner` is the caller's word that the agent's owner
    wrote every human turn in these files; tool output and other machine text is never theirs.
    """
    if not _keys.AGENT_ID.fullmatch(agent := agent.strip().lower()):
        raise UsageError(f"{agent!r} is not an agent id: up to 64 letters, digits, _ and -")
    run = Importer(host, dry_run, restore_deleted)
    paths = [files] if isinstance(files, str | os.PathLike) else files
    sources = await to_thread.run_sync(_find, run, [Path(path) for path in paths])
    with run.showing(progress, sum(source.size for source in sources)):
        for source in sources:
            with run.reading(source.name):
                async with source.open() as lines:
                    await _import_file(host, run, source, _Replay(lines), agent, owner)
    return run.report


def _find(run: Importer, paths: list[Path]) -> list[Transcript]:
    sources = []
    for path in dict.fromkeys(paths):
        with run.reading(path):
            sources.append(file_transcript(path.expanduser(), ""))
    return sources


async def _import_file(
    host: Host, run: Importer, source: Transcript, lines: "_Replay", agent: str, owner: bool
) -> None:
    head = await _read_head(source.name, lines)
    claude = _claude.is_message(head[-1]) and not any(map(_events.is_header, head))
    format = "claude-code" if claude else "openclaw"
    session_id, kind = _identify_claude(head) if claude else _identify_openclaw(head)
    started = next(filter(None, map(_events.time_of, head)), None)
    copy = SessionCopy(
        key=f"agent:{agent}:import:{format}:{session_id}",
        session_id=session_id,
        updated_at=started or _json.EPOCH,
        kind=kind,
        fields={_FIELD: {"format": format, "owner": owner}},
    )
    earlier = await host.sessions.get(copy.key)
    if earlier and as_object(earlier.fields.get(_FIELD)).get("owner", owner) != owner:
        raise UsageError(
            f"{source.name} was imported {'without' if owner else 'with'} --owner; to change that,"
            f" delete the session {copy.key}, and import it with --restore-deleted",
            code="owner_mismatch",
        )
    if (session := await run.restore(copy)) is None:
        run.advance(source.size)
        return
    undated = started or source.modified or _json.EPOCH
    translator = Translator(session_id, undated, owner, _claude.events if claude else as_openclaw)
    await run.feed(session, source, lines, translator)
    if not run.report.dry_run and (translator.time != source.modified or earlier is None):
        await host.sessions.restore(replace(copy, updated_at=translator.time))


async def _read_head(name: str, lines: "_Replay") -> list[Object]:
    """The records up to the first message, which show the format. Raises if there is none."""
    records: list[Object] = []
    problem, count, characters = None, 0, 0
    while count < _HEAD_LINES and characters < _HEAD_CHARACTERS and (line := await lines.peek()):
        count, characters = count + 1, characters + len(line.text)
        try:
            records.append(record := record_of(line))
        except Unreadable as error:
            if problem is None:
                whole = line.text == "{" or line.text.startswith("[")
                problem = _ONE_DOCUMENT if whole else f"line {line.number}: {error}"
            continue
        if "message" in record and (record["type"] == "message" or _claude.is_message(record)):
            return records
    if any(map(_events.is_header, records)):
        return records
    if not count:
        raise unknown_format(name, "is empty")
    if not records:
        raise unknown_format(name, f"is not a transcript with one JSON record a line ({problem})")
    where = "" if await lines.peek() is None else f" in its first {count:,} lines"
    raise unknown_format(name, f"has no message of OpenClaw, pi or Claude Code{where}")


def _identify_openclaw(head: list[Object]) -> tuple[str, str]:
    named = next((record.get("id") for record in head if _events.is_header(record)), None)
    kind = "interactive"
    for record in head:
        for holder in (record, as_object(record.get("data"))):
            for run in filter(None, map(as_text, map(holder.get, ("sessionKey", "runId")))):
                kind = _keys.kind_of(run, {run: {}}) if kind == "interactive" else kind
    return _session_id(named, head), kind


def _identify_claude(head: list[Object]) -> tuple[str, str]:
    first = head[-1]
    if first.get("isSidechain"):  # a subagent's file carries its parent's session id
        agent = as_text(first.get("agentId")) or _json.digest(first)[:8]
        return _session_id(f"{first.get('sessionId')}.{agent}", head), "subagent"
    return _session_id(first.get("sessionId"), head), "interactive"


def _session_id(named: object, head: list[Object]) -> str:
    """It comes from the content, so a file is the same session under any name or path."""
    if isinstance(named, str) and _PLAIN_ID.fullmatch(named):
        return named
    return _json.digest(named or head[-1])


class _Replay(AsyncIterator[Line]):
    """Gives again the lines that were peeked at, so that a pipe can be read too."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._peeked: deque[Line] = deque()

    async def peek(self) -> Line | None:
        if (line := await anext(self._lines, None)) is not None:
            self._peeked.append(line)
        return line

    async def __anext__(self) -> Line:
        return self._peeked.popleft() if self._peeked else await anext(self._lines)
