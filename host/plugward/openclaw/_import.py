"""Importing OpenClaw's state folder."""

import os
from contextlib import ExitStack
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec.structs import replace

from plugward.host import Host
from plugward.openclaw import _entries, _keys, _legacy, _sqlite
from plugward.openclaw._importer import Importer, Translator
from plugward.openclaw._json import OURS, Object, as_object, as_text
from plugward.openclaw._reports import ImportReport, Notice, Progress
from plugward.openclaw._revisions import unrevised
from plugward.openclaw._snapshot import Snapshot
from plugward.openclaw._sources import Found, unknown_format, unreadable
from plugward.sdk import UsageError

_ENTRY_SIZE = 4096  # what an entry counts for in progress, beside the bytes of transcripts


async def import_openclaw(
    host: Host,
    folder: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    restore_deleted: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Import every agent's sessions from a state folder such as `~/.openclaw`, which is only read.

    The caller vouches for the folder: its owner flags are believed. Another run adds what is new,
    and leaves alone what has changed here. No plugin need be loaded.
    """
    run = Importer(host, dry_run, restore_deleted)
    stack = ExitStack()
    try:
        sessions = await to_thread.run_sync(_find, Path(folder), run, stack)
        entries = {key: found.entry for key, found in sessions.items()}
        total = sum(_ENTRY_SIZE + _size(found) for found in sessions.values())
        restored: set[str] = set()
        with run.showing(progress, total):
            for key in sorted(sessions, key=lambda key: len(list(_keys.ancestors(key, entries)))):
                if await _import_session(host, run, sessions[key], entries, restored):
                    restored.add(key)
                else:
                    run.advance(_size(sessions[key]))
                run.advance(_ENTRY_SIZE)
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(stack.close)  # it may have a large copy to remove
    return run.report


async def _import_session(
    host: Host, run: Importer, found: Found, entries: dict[str, Object], restored: set[str]
) -> bool:
    key = found.key
    kind = _keys.kind_of(key, entries)
    if found.external and kind in ("interactive", "subagent"):
        kind = "external"
    try:
        copy, problems = _entries.incoming(key, found.entry, kind)
    except (UsageError, RecursionError) as error:
        run.skip(key, "invalid_entry", str(error) if found.entry else "the entry is malformed")
        return False
    for problem in problems:
        run.note(Notice(code="invalid_part", source=key, message=problem))
    if copy.parent and copy.parent not in restored and not await host.sessions.get(copy.parent):
        message = f"its parent {copy.parent} is not there, so it inherits no state"
        run.note(Notice(code="no_parent", source=key, message=message))
        copy = replace(copy, parent=None)
    if (session := await run.restore(copy)) is None:
        return False
    for transcript in found.transcripts:
        undated = transcript.modified or copy.updated_at
        owner = None if transcript.trusted else False
        with run.reading(transcript.name):
            async with transcript.open() as lines:
                translator = Translator(transcript.session_id, undated, owner)
                await run.feed(session, transcript, lines, translator)
    return True


def _size(found: Found) -> int:
    return sum(transcript.size for transcript in found.transcripts)


def _find(root: Path, run: Importer, stack: ExitStack) -> dict[str, Found]:
    sessions: dict[str, Found] = {}
    for agent, folder in _agents(root.expanduser()).items():
        with run.reading(folder):
            for found in _read_agent(folder, run, stack):
                _undo_export(found, agent)
                if (rival := sessions.setdefault(found.key, found)) is found:
                    continue
                if _keys.folder_of(found.key) == agent:  # its own agent's copy is the live one
                    sessions[found.key], found = found, rival
                run.skip(found.key, "duplicate_key", "a second agent's folder has this key too")
    return sessions


def _undo_export(found: Found, agent: str) -> None:
    """Give the session the key and the ids that it has here."""
    found.entry = unrevised(found.entry)
    ours = as_object(found.entry.get(OURS))
    found.key = as_text(ours.get("key")) or _keys.qualified(found.key, agent)
    for transcript in found.transcripts:
        original = as_object(ours.get("ids")).get(transcript.session_id)
        transcript.session_id = as_text(original) or transcript.session_id


def _agents(root: Path) -> dict[str, Path]:
    """The folders that hold sessions, by agent. `root` may be one agent's own."""
    try:
        if (root / "agents").is_dir():
            folders = {path.name: path for path in sorted((root / "agents").iterdir())}
        else:
            root.stat()
            own = root.resolve()
            folders = {own.name if own.parent.name == "agents" else _keys.MAIN: root}
        found = {
            agent: folder
            for agent, folder in folders.items()
            if _database(folder).is_file() or _index(folder).is_file()
        }
    except OSError as error:
        raise unreadable(error.filename or root, error) from None
    if not found:
        raise unknown_format(
            root,
            f"is not OpenClaw's state folder: it has no agents/*/agent/{_sqlite.DATABASE}"
            f" and no agents/*/sessions/{_legacy.INDEX}",
        )
    return found


def _read_agent(folder: Path, run: Importer, stack: ExitStack) -> list[Found]:
    sessions: list[Found] = []
    notices: list[Notice] = []
    index = _index(folder)
    if _database(folder).is_file():
        snapshot = Snapshot(_database(folder), stack)
        sessions, notices = _sqlite.Database(snapshot, index.parent).read()
    if index.is_file() and sessions:
        message = f"not read, as {_sqlite.DATABASE} has replaced it"
        notices.append(Notice(code="superseded", source=str(index), message=message))
    elif index.is_file():
        sessions, notices = _legacy.read(index.parent)
    for notice in notices:
        run.note(notice)
    return sessions


def _database(folder: Path) -> Path:
    return folder / "agent" / _sqlite.DATABASE


def _index(folder: Path) -> Path:
    return folder / "sessions" / _legacy.INDEX
