"""A run's candidates, held on disk and handed out in batches, oldest first.

Transcripts are in stored order, not in order of time, so the oldest candidate is known only once
all have been read. Spooling them lets a drain read each message once, in flat memory.
Every method blocks.

A batch reaches a later day only when the earlier one is finished. One session's share of it is
`BATCH_CAP` divided by the sessions with candidates on that day, held within `_SESSION_CAPS`.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from plugward.plugins.memory._records import Cursor, Passage

BATCH_CAP = 240
_SESSION_CAPS = 12, 80

# A lane is one session's candidates of one day, and `at` is the time of the first of them.
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -1000;
    CREATE TABLE sources (source INTEGER PRIMARY KEY, transcript, cursor, offered);
    CREATE INDEX idle ON sources (offered);
    CREATE TABLE candidates (source, day, at, seq, part, hash, session_id, body);
    CREATE INDEX by_time ON candidates (day, source, at, seq, part);
    CREATE INDEX by_seq ON candidates (source, seq);
    CREATE UNIQUE INDEX by_hash ON candidates (source, hash);
    CREATE TABLE lanes (day, source, at, PRIMARY KEY (day, source));
    CREATE INDEX lanes_by_time ON lanes (day, at, source);
"""
_OPEN_LANES = """
    INSERT INTO lanes SELECT day, source, min(at) FROM candidates INDEXED BY by_seq
    WHERE source = ? GROUP BY day
"""
_REOPEN_LANE = """
    INSERT INTO lanes SELECT day, source, at FROM candidates WHERE day = ? AND source = ?
    ORDER BY at LIMIT 1
"""

_encode = msgspec.json.Encoder().encode


class Candidate(Struct, frozen=True):
    passage: Passage
    session_id: str


class Batch(NamedTuple):
    candidates: list[Candidate]
    cursors: dict[str, Cursor]
    """By transcript: where each stands once the candidates are staged."""


def session_cap(sessions: int) -> int:
    """A session's share of a batch, among the `sessions` that have candidates on one day."""
    least, most = _SESSION_CAPS
    return max(least, min(most, -(-BATCH_CAP // sessions)))


def just_before(cursor: Cursor, seq: int, session_id: str) -> Cursor:
    """Resume at a trusted message. It either opens a turn of the owner's or lies within one."""
    return structs.replace(cursor, seq=seq - 1, owner_turn=session_id)


class Spool:
    """Sources are numbered in the order of their session keys, which breaks ties in time."""

    def __init__(self) -> None:
        # No name means a private file that is unlinked at once, so not even a kill leaves it.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self.size = 0

    def close(self) -> None:
        self._db.close()

    def add(self, source: int, candidates: Iterable[Candidate]) -> int:
        """Returns how many were new. The same words at the same moment count once."""
        rows = (
            (source, p.day.toordinal(), p.at.timestamp(), p.seq, p.part, p.hash, id, _encode(p))
            for p, id in map(structs.astuple, candidates)
        )
        insert = "INSERT OR IGNORE INTO candidates VALUES (?,?,?,?,?,?,?,?)"
        added = self._db.executemany(insert, rows).rowcount
        self.size += added
        return added

    def end_source(self, source: int, transcript: str, cursor: Cursor) -> None:
        """`cursor` is where the transcript will stand when none of its candidates is left."""
        row = source, transcript, _encode(cursor)
        self._db.execute("INSERT INTO sources VALUES (?,?,?,0)", row)
        self._db.execute(_OPEN_LANES, (source,))

    def transcripts(self) -> dict[str, str]:
        """Those that were read, by the key of their session."""
        rows = self._db.execute("SELECT cursor, transcript FROM sources")
        return {msgspec.json.decode(cursor, type=Cursor).session_key: id for cursor, id in rows}

    def take(self, limit_days: int) -> Batch:
        """The next batch. It goes on to a later day only when the earlier one is finished."""
        taken: list[tuple[int, Candidate]] = []
        for _ in range(limit_days):
            [(day,)] = self._db.execute("SELECT min(day) FROM lanes")
            if day is None or len(taken) == BATCH_CAP:
                break
            taken += self._take_from(day, Counter(source for source, _ in taken))
            if self._db.execute("SELECT 1 FROM lanes WHERE day = ? LIMIT 1", (day,)).fetchall():
                break
        self.size -= len(taken)
        cursors = dict(map(self._cursor, {source for source, _ in taken}))
        return Batch([candidate for _, candidate in taken], cursors)

    def take_idle(self) -> Batch:
        """Some cursors of sessions that were read but have been in no batch."""
        query = "SELECT source FROM sources WHERE offered = 0 LIMIT ?"
        sources = self._db.execute(query, (BATCH_CAP,)).fetchall()
        return Batch([], dict(self._cursor(source) for (source,) in sources))

    def _take_from(self, day: int, used: Counter[int]) -> list[tuple[int, Candidate]]:
        db, room = self._db, BATCH_CAP - used.total()
        query = "SELECT source FROM lanes WHERE day = ? ORDER BY at, source LIMIT ?"
        sources = [source for (source,) in db.execute(query, (day, BATCH_CAP))]
        cap = session_cap(len(sources))
        query = """
            SELECT at, source, seq, part, rowid FROM candidates WHERE day = ? AND source = ?
            ORDER BY at, seq, part LIMIT ?
        """
        offered = sorted(
            row
            for source in sources
            for row in db.execute(query, (day, source, max(0, cap - used[source])))
        )
        taken = []
        for _, source, _, _, rowid in offered[:room]:
            query = "SELECT body, session_id FROM candidates WHERE rowid = ?"
            [(body, session_id)] = db.execute(query, (rowid,))
            db.execute("DELETE FROM candidates WHERE rowid = ?", (rowid,))
            taken.append((source, Candidate(msgspec.json.decode(body, type=Passage), session_id)))
        for lane in {(day, source) for source, _ in taken}:
            db.execute("DELETE FROM lanes WHERE day = ? AND source = ?", lane)
            db.execute(_REOPEN_LANE, lane)
        return taken

    def _cursor(self, source: int) -> tuple[str, Cursor]:
        db = self._db
        db.execute("UPDATE sources SET offered = 1 WHERE source = ?", (source,))
        query = "SELECT transcript, cursor FROM sources WHERE source = ?"
        [(transcript, body)] = db.execute(query, (source,))
        cursor = msgspec.json.decode(body, type=Cursor)
        query = "SELECT seq, session_id FROM candidates WHERE source = ? ORDER BY seq LIMIT 1"
        for seq, session_id in db.execute(query, (source,)).fetchall():
            if seq <= cursor.seq:
                cursor = just_before(cursor, seq, session_id)
        return transcript, cursor
