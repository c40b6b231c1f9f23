"""Importing transcript files that come without an index, and that nobody vouches for."""

import os
from collections.abc import Iterable
from pathlib import Path

from anyio import to_thread
from msgspec.structs import replace

from plugward.host import Host, SessionCopy
from plugward.openclaw import _events, _formats, _json, _keys
from plugward.openclaw._formats import Replay
from plugward.openclaw._importer import Importer, Translator
from plugward.openclaw._json import as_object
from plugward.openclaw._reports import ImportReport, Progress
from plugward.openclaw._sources import Transcript, file_transcript
from plugward.sdk import UsageError

_FIELD = "importedTranscript"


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
    """Import JSONL transcripts of OpenClaw, pi, Claude Code or Codex as sessions of `agent`.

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
                    await _import_file(host, run, source, Replay(lines), agent, owner)
    return run.report


def _find(run: Importer, paths: list[Path]) -> list[Transcript]:
    sources = []
    for path in dict.fromkeys(paths):
        with run.reading(path):
            sources.append(file_transcript(path.expanduser(), ""))
    return sources


async def _import_file(
    host: Host, run: Importer, source: Transcript, lines: Replay, agent: str, owner: bool
) -> None:
    head = await _formats.read_head(source.name, lines)
    format, dialect, session_id, kind = _formats.identify(head)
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
    translator = Translator(session_id, undated, owner, dialect)
    await run.feed(session, source, lines, translator)
    if not run.report.dry_run and (translator.time != source.modified or earlier is None):
        await host.sessions.restore(replace(copy, updated_at=translator.time))
