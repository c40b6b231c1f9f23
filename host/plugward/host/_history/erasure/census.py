"""Which sessions are the subject's, going by everything in the store that could say.

A key can be deleted and used again by someone else, so this goes by uid, and calls each use of a
key a *life*. The lives are noted in a scratch file, so that memory does not grow with the store.
"""

from collections.abc import Iterator
from typing import NamedTuple

import anyio.lowlevel

from plugward.host._history.erasure.whom import Whom
from plugward.host._history.scratch import Scratch
from plugward.host._model import layout
from plugward.host._model.approvals import Approval
from plugward.host._model.jobs import Cause
from plugward.host._model.layout import SeenAttrs, Trace
from plugward.host._model.records import Outline, outline_of
from plugward.host._state import sessions
from plugward.host._storage import log
from plugward.host._storage.reader import Reader

LIVES_AT_ONCE = 100

_STILL_ALIVE = "z"  # sorts after every id
_TABLES = """
    CREATE TABLE lives (
        uid TEXT PRIMARY KEY, key TEXT, parent TEXT, last_seen TEXT, others_called
    ) WITHOUT ROWID;
    CREATE INDEX by_key ON lives (key, uid);
    CREATE INDEX by_parent ON lives (parent) WHERE parent IS NOT NULL;
    CREATE TABLE queue (uid TEXT UNIQUE);
"""
_NOTE = """
    INSERT INTO lives VALUES (?, ?, ?, ?, ?) ON CONFLICT (uid) DO UPDATE SET
    parent = coalesce(parent, excluded.parent), last_seen = max(last_seen, excluded.last_seen),
    others_called = others_called OR excluded.others_called
"""
_CHOOSE = "INSERT OR IGNORE INTO queue VALUES (?)"
_NEXT = f"""
    SELECT queue.rowid, uid, key, parent, others_called OR EXISTS (
        SELECT 1 FROM lives AS other WHERE other.key = lives.key AND other.uid NOT IN queue
    ) FROM queue JOIN lives USING (uid)
    WHERE queue.rowid > ? ORDER BY queue.rowid LIMIT {LIVES_AT_ONCE}
"""
_ALL_CHOSEN = "SELECT min(uid IN queue) FROM lives WHERE key = ?"
# A child names its parent by key. It means the life that the key had when the child was last seen.
_CHOOSE_CHILDREN = f"""
    INSERT OR IGNORE INTO queue SELECT uid FROM lives AS child WHERE parent = ? AND ? = (
        SELECT coalesce(
            max(uid) FILTER (WHERE min(life.last_seen, child.last_seen) = '{_STILL_ALIVE}'),
            max(uid) FILTER (WHERE life.uid <= child.last_seen),
            min(uid)
        ) FROM lives AS life WHERE life.key = ?
    )
"""


class Life(NamedTuple):
    uid: str
    key: str
    parent: str | None
    shared: bool
    """Whether others have called in it, or have had its key before or since."""


class Census:
    def __init__(self, whom: Whom) -> None:
        self.whom = whom
        self._scratch = Scratch(_TABLES)
        self.unfinished = f"{layout.ERASING}{whom.digest}/"
        """The prefix under which an erasure of this subject notes its lives until it is done."""

    def close(self) -> None:
        self._scratch.close()

    async def take(self, reader: Reader) -> None:
        await self._read_log(reader)
        await self._read_callers(reader)
        async for found in sessions.pages(reader):
            for key, session in found:
                self._note(session.uid, key, session.parent, _STILL_ALIVE)
        async for page in reader.pages(self.unfinished):
            for name, record in page.items():
                trace, uid = layout.decode(name, record.value, Trace), name.rpartition("/")[2]
                self._note(uid, trace.key, trace.parent, uid, chosen=True)
        for lives in self.pages():  # each page adds its children to the pages to come
            parents = ((life.key, life.uid, life.key) for life in lives)
            self._scratch.run_each(_CHOOSE_CHILDREN, parents)
            await anyio.lowlevel.checkpoint()

    def pages(self) -> Iterator[list[Life]]:
        """The subject's lives."""
        after = 0
        while rows := self._scratch.run(_NEXT, after):
            after = rows[-1][0]
            yield [Life(*row[1:]) for row in rows]

    def covers(self, call: Outline | Approval | Cause, uid: str | None) -> bool:
        """Whether a call is the subject's. One that was never judged has no `uid`."""
        if self.whom.made(call.principal, call.attrs) or call.session_key == self.whom.session_key:
            return True
        if uid is not None and self._scratch.run("SELECT 1 FROM lives WHERE uid = ?", uid):
            return bool(self._scratch.run("SELECT 1 FROM queue WHERE uid = ?", uid))
        parent = call.parent if isinstance(call, Outline) else None
        return self.has_key(call.session_key) or self.has_key(parent)

    def has_key(self, key: str | None) -> bool:
        """Whether every session that has had this key is the subject's."""
        if key is None:
            return False
        return key == self.whom.session_key or self._scratch.run(_ALL_CHOSEN, key) == [(True,)]

    async def _read_log(self, reader: Reader) -> None:
        async for entries in log.Search(reader):
            calls = {}
            for entry in entries:
                if (call := outline_of(entry)).is_decision and call.session_uid is not None:
                    theirs = self.whom.made(call.principal, call.attrs)
                    calls[call.session_uid, call.session_key, call.parent, theirs] = entry.id
            for (uid, key, parent, theirs), id in calls.items():
                self._note(uid, key, parent, id, chosen=bool(theirs), others=theirs is False)

    async def _read_callers(self, reader: Reader) -> None:
        """What is left of calls that were pruned."""
        subject = self.whom.principal and layout.digest(self.whom.principal)
        async for page in reader.pages(layout.CALLERS):
            for name, record in page.items():
                _, uid, caller = name.split("/")
                if name == layout.seen_attrs(uid):
                    seen = layout.decode(name, record.value, SeenAttrs)
                    theirs, others = self.whom.is_among(seen)
                    self._note(uid, seen.key, None, uid, chosen=theirs, others=others)
                elif caller:
                    key, theirs = layout.decode(name, record.value, str), caller == subject
                    others = bool(subject) and not theirs
                    self._note(uid, key, None, uid, chosen=theirs, others=others)
                else:
                    trace = layout.decode(name, record.value, Trace)
                    self._note(uid, trace.key, trace.parent, uid)

    def _note(
        self,
        uid: str,
        key: str,
        parent: str | None,
        last_seen: str,
        *,
        chosen: bool = False,
        others: bool = False,
    ) -> None:
        self._scratch.run(_NOTE, uid, key, parent, last_seen, others)
        if chosen or (self.whom.session_key or "") in (key, parent):
            self._scratch.run(_CHOOSE, uid)
