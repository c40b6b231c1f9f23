"""Reading `sessions.json`, and finding the transcripts beside it. All of this blocks."""

import re
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

from plugward.openclaw import _json
from plugward.openclaw._json import OURS, Object, as_list, as_object, as_text
from plugward.openclaw._reports import Notice
from plugward.openclaw._sources import Found, file_transcript, inside, unknown_format, unreadable
from plugward.sdk import MissingExtraError
from plugward.sdk.text import decode

INDEX = "sessions.json"
MAX_INDEX = 256 * 2**20
MAX_JSON5 = 2**20
"""The parser of JSON5 is slow, and a large index that is not JSON is damaged, not handwritten."""

_TRANSCRIPT = re.compile(
    r"(?P<stem>.+?)(?P<topic>-topic-.+)?\.jsonl(?P<archive>\.(?P<why>reset|deleted)\..+)?"
)
_NOT_LIVE = re.compile(r".+\.(?:checkpoint\.[^.]+|trajectory)\.jsonl")


def read(folder: Path) -> tuple[list[Found], list[Notice]]:
    notices: list[Notice] = []
    try:
        index = _read_index(folder / INDEX)
        files = _Files(folder, notices)
    except OSError as error:
        raise unreadable(folder / INDEX, error) from None
    sessions = [Found(key=key, entry=as_object(entry)) for key, entry in index.items()]
    for found in sessions:
        found.transcripts = [file_transcript(path, id) for path, id in files.of(found).items()]
    if unclaimed := files.unclaimed():
        message = (
            f"no session names these transcripts, such as {unclaimed[0]};"
            " `plugward import transcript` reads them"
        )
        notices.append(
            Notice(code="not_indexed", source=str(folder), message=message, count=len(unclaimed))
        )
    return sessions, notices


def file_name(session_file: str) -> str:
    """The last step of a path from any system."""
    return PureWindowsPath(session_file).name


def _read_index(path: Path) -> Object:
    if path.stat().st_size > MAX_INDEX:
        raise unreadable(path, f"it is over the limit of {MAX_INDEX:,} bytes")
    if not (text := decode(path.read_bytes(), str(path))).strip():
        raise unknown_format(path, "is empty")
    try:
        index = _json.loads(text)
    except ValueError as error:
        index = _read_json5(path, text, error)
    if not isinstance(index, dict) or (
        index and not any("sessionId" in as_object(entry) for entry in index.values())
    ):
        problem = "is not OpenClaw's index: an object from session key to an entry with a sessionId"
        raise unknown_format(path, problem)
    return index


def _read_json5(path: Path, text: str, as_json: ValueError) -> Any:
    damaged = unknown_format(path, f"is not valid JSON: {as_json}")
    if len(text) > MAX_JSON5:
        raise damaged
    try:
        import json5
    except ImportError:
        raise MissingExtraError.of("openclaw", f"{damaged}. Reading it as JSON5") from None
    try:
        value = json5.loads(text, parse_float=_json.finite, parse_constant=_json.finite)
        return _json.loads(_json.dumps(value))  # joins the surrogate pairs that json5 leaves apart
    except (ValueError, RecursionError):
        raise damaged from None


class _Files:
    def __init__(self, folder: Path, notices: list[Notice]) -> None:
        self._folder, self._notices = folder, notices
        self._claimed: set[str] = set()
        self._by_stem: dict[str, list[re.Match[str]]] = defaultdict(list)
        for path in sorted(folder.iterdir()):
            if (match := _TRANSCRIPT.fullmatch(path.name)) and not _NOT_LIVE.fullmatch(path.name):
                self._by_stem[match["stem"]].append(match)
                if match["topic"]:  # it may just as well be part of the id
                    self._by_stem[match["stem"] + match["topic"]].append(match)

    def of(self, found: Found) -> dict[Path, str]:
        """The session's files with the session id of each, oldest first."""
        entry, names = found.entry, dict[str, str]()
        if (session_id := as_text(entry.get("sessionId"))) is None:
            return {}
        ours = as_object(entry.get(OURS))
        for earlier in map(as_object, as_list(ours.get("earlier"))):
            if (name := as_text(earlier.get("file"))) and (id := as_text(earlier.get("sessionId"))):
                names[name] = id
        family = [*as_list(entry.get("usageFamilySessionIds")), entry.get("previousSessionId")]
        for id in [id for id in map(as_text, family) if id and id != session_id]:
            names |= dict.fromkeys([*self._archives(id), *self._live(id)], id)
        if "sessionFile" not in ours:  # or else the files of that id are another session's
            names |= dict.fromkeys(self._archives(session_id), session_id)
        names |= dict.fromkeys(self._current(found, session_id, ours), session_id)

        self._claimed.update(names)
        paths = {}
        for name, id in names.items():
            if path := inside(self._folder, name):
                paths[path] = id
            else:
                self._missing(found, name)
        return paths

    def unclaimed(self) -> list[str]:
        names = {match[0] for matches in self._by_stem.values() for match in matches}
        return sorted(names - self._claimed)

    def _current(self, found: Found, session_id: str, ours: Object) -> list[str]:
        if (named := as_text(found.entry.get("sessionFile"))) is None:
            return self._live(session_id)
        for name in (named, file_name(named)):  # the folder may have been moved since
            if path := inside(self._folder, name):
                return [str(path.relative_to(self._folder.resolve()))]
        if "sessionFile" in ours:
            return []
        if not (live := self._live(session_id)):
            self._missing(found, named)
        return live

    def _live(self, id: str) -> list[str]:
        return [match[0] for match in self._by_stem.get(id, ()) if not match["archive"]]

    def _archives(self, id: str) -> list[str]:
        matches = [match for match in self._by_stem.get(id, ()) if match["why"] == "reset"]
        return [match[0] for match in sorted(matches, key=lambda match: match["archive"])]

    def _missing(self, found: Found, name: str) -> None:
        message = f"its transcript {name} is not a file in {self._folder}"
        self._notices.append(Notice(code="no_transcript", source=found.key, message=message))
