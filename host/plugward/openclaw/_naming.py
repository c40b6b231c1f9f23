"""The keys, session ids and file names under which OpenClaw will find what an export writes."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from plugward.openclaw import _json, _keys, _legacy
from plugward.openclaw._json import Object, as_list, as_text
from plugward.openclaw._reports import Notice
from plugward.openclaw._revisions import add_ours, revised

_FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,180}\.jsonl")
_LIVE_ID = re.compile(r"[^\W_][\w.-]{0,127}")
_EARLIER_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")


@dataclass(eq=False)
class Segment:
    """A header and its events, which make one file."""

    session_id: str
    draft: str
    own: bool = False
    """Whether it has a message that was written in Plugward."""
    exported_id: str = ""
    file: str = ""


@dataclass
class Outgoing:
    key: str
    session_id: str
    entry: Object
    segments: list[Segment] = field(default_factory=list)

    @property
    def live(self) -> Segment | None:
        return next((s for s in reversed(self.segments) if s.session_id == self.session_id), None)

    @property
    def is_own(self) -> bool:
        return self.live is not None and self.live.own


def name_keys(keys: Iterable[str]) -> tuple[dict[str, str], list[Notice]]:
    """The key to write for each. Of two that OpenClaw would merge, one gets a suffix."""
    written, notices, taken = {}, [], dict[tuple[str, str], str]()
    for key in sorted(keys, key=lambda key: _keys.canonical(key) != key):
        name = _keys.unqualified(key)
        rival = taken.setdefault((_keys.folder_of(key), _keys.canonical(name)), key)
        if rival != key:
            name = f"{key.strip()}-{_json.digest(key)[:8]}"
            message = f"OpenClaw would merge it with {rival}, so it becomes {_keys.canonical(name)}"
            notices.append(Notice(code="key_taken", source=key, message=message))
        elif _keys.canonical(name) != name:
            message = f"OpenClaw will rename it to {_keys.canonical(name)}"
            notices.append(Notice(code="key_renamed", source=key, message=message))
        written[key] = name
    return written, notices


class Folder:
    """One agent's sessions. Ids and names are kept where they are safe and unique in it."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._files: set[str] = set()

    def name(self, sessions: list[Outgoing]) -> None:
        # OpenClaw's own sessions may share an id on purpose, so they come first and keep theirs.
        for session in sorted(sessions, key=lambda session: session.is_own):
            self._name_live(session)
        for session in sessions:
            self._name_earlier(session)
            changed = {s.exported_id: s.session_id for s in session.segments}
            if changed := {new: old for new, old in changed.items() if new != old}:
                add_ours(session.entry, ids=changed)

    def _name_live(self, session: Outgoing) -> None:
        id = session.session_id
        spare = _json.digest(session.key, id)
        if session.is_own and (id in self._ids or not _LIVE_ID.fullmatch(id)):
            session.entry = revised(session.entry, sessionId=(id := spare))
        self._ids.add(id)
        given, usual = session.entry.get("sessionFile"), f"{id}.jsonl"
        names = (_legacy.file_name(as_text(given) or ""), usual, f"{spare}.jsonl")
        name = next(name for name in names if _FILE_NAME.fullmatch(name) and self._take(name))
        if name != (given or usual):
            session.entry["sessionFile"] = name
            add_ours(session.entry, sessionFile=given)
        if live := session.live:
            live.exported_id, live.file = id, name

    def _name_earlier(self, session: Outgoing) -> None:
        """OpenClaw attaches a file `<id>.jsonl` to the one entry whose lineage has that id."""
        live, entry = session.live, session.entry
        if not (earlier := [segment for segment in session.segments if segment is not live]):
            return
        for segment in earlier:
            spares = (_json.digest(session.key, segment.session_id, n) for n in itertools.count())
            segment.exported_id = next(
                id
                for id in itertools.chain([segment.session_id], spares)
                if _EARLIER_ID.fullmatch(id) and id not in self._ids and self._take(f"{id}.jsonl")
            )
            segment.file = f"{segment.exported_id}.jsonl"
            self._ids.add(segment.exported_id)

        ids = [segment.exported_id for segment in earlier]
        previous = named if (named := entry.get("previousSessionId")) in ids else ids[-1]
        lost = [s.session_id for s in earlier if s.session_id not in (*ids, entry["sessionId"])]
        family = [id for id in as_list(entry.get("usageFamilySessionIds")) if id not in lost]
        family += [id for id in ids if id != previous and id not in family]
        lineage = {"usageFamilySessionIds": family} if family else {}
        session.entry = revised(entry, previousSessionId=previous, **lineage)
        add_ours(
            session.entry, earlier=[{"sessionId": s.exported_id, "file": s.file} for s in earlier]
        )

    def _take(self, name: str) -> bool:
        free = name.lower() not in self._files  # the disk may not tell cases apart
        self._files.add(name.lower())
        return free
