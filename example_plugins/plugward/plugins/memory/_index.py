"""One agent's search index: a SQLite FTS5 file that can be deleted at any time.

Every method blocks, and any number of threads and processes may call them at once.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from plugward.plugins.memory import _terms
from plugward.plugins.memory._records import Head, Passage

_NEIGHBOUR_WEIGHT = 0.4
_PATIENCE = 30.0  # seconds to wait for another writer

_SCHEMA = (
    "CREATE TABLE mark (head, removals, serial, diary)",
    "CREATE TABLE passages (serial INTEGER PRIMARY KEY, transcript, seq, part, claim, terms, body)",
    "CREATE INDEX in_order ON passages (transcript, seq, part)",
    """CREATE VIRTUAL TABLE search USING fts5 (
        own, neighbours,
        tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
    )""",
)
_BESIDE = """
    SELECT other.serial, other.terms FROM passages AS this, passages AS other
    WHERE this.serial = ? AND other.transcript = this.transcript
        AND (other.seq, other.part) {} (this.seq, this.part)
    ORDER BY other.seq {order}, other.part {order} LIMIT 1
"""
_NEIGHBOURS = _BESIDE.format("<", order="DESC"), _BESIDE.format(">", order="ASC")
# Only the best passage of each claim, and among equals the latest.
_SEARCH = f"""
    WITH found AS (
        SELECT rowid AS serial, -bm25(search, 1.0, {_NEIGHBOUR_WEIGHT}) AS score
        FROM search WHERE search MATCH ? ORDER BY score DESC, serial DESC LIMIT 2000
    ), ranked AS (
        SELECT serial, score, body,
            row_number() OVER (PARTITION BY claim ORDER BY score DESC, serial DESC) AS place
        FROM found JOIN passages USING (serial)
    )
    SELECT serial, score, body FROM ranked WHERE place = 1
    ORDER BY score DESC, serial DESC LIMIT ?
"""


class Mark(NamedTuple):
    """The state of the store that the index mirrors."""

    head: str
    removals: int
    serial: int
    diary: int | None
    """The serial up to which the diary was brought, since the index was last emptied."""

    def leads_to(self, head: Head) -> bool:
        """Whether adding passages is all that it takes to reach `head`."""
        return (self.head, self.removals) == (head.id, head.removals) and self.serial <= head.serial


class Match(NamedTuple):
    serial: int
    score: float
    direct: bool
    """Whether its own words matched, and not only its neighbours'."""
    passage: Passage


class Index:
    def __init__(self, path: Path) -> None:
        self.path = path

    def mark(self) -> Mark | None:
        with self._transaction("DEFERRED") as db:
            return _mark(db)

    def empty(self, mark: Mark | None, head: Head) -> None:
        """Start afresh for `head`, unless the index has moved from `mark`."""
        with self._transaction("IMMEDIATE") as db:
            if _mark(db) != mark:
                return
            for table in ("mark", "passages", "search"):
                db.execute(f"DROP TABLE IF EXISTS {table}")
            for statement in _SCHEMA:
                db.execute(statement)
            db.execute("INSERT INTO mark VALUES (?,?,0,NULL)", (head.id, head.removals))

    def discard(self) -> None:
        for suffix in ("-journal", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def extend(self, mark: Mark, page: Sequence[tuple[int, Passage]], serial: int) -> None:
        """Add the passages that lead from `mark` to `serial`, unless the index has moved."""
        rows = [
            (
                n,
                p.transcript,
                p.seq,
                p.part,
                p.claim,
                _terms.indexed(p.text),
                msgspec.json.encode(p),
            )
            for n, p in page
        ]
        with self._transaction("IMMEDIATE") as db:
            if _mark(db) != mark:
                return
            db.executemany("INSERT INTO passages VALUES (?,?,?,?,?,?,?)", rows)
            around = {number: _neighbours(db, number) for number, _ in page}
            earlier = {other for found in around.values() for other in found} - around.keys()
            db.executemany("DELETE FROM search WHERE rowid = ?", [(n,) for n in earlier])
            around |= {number: _neighbours(db, number) for number in earlier}
            db.executemany(
                "INSERT INTO search (rowid, own, neighbours)"
                " SELECT serial, terms, ? FROM passages WHERE serial = ?",
                [(" ".join(around[number].values()), number) for number in sorted(around)],
            )
            db.execute("UPDATE mark SET serial = ?", (serial,))

    def note_diary(self, head: Head) -> None:
        with self._transaction("IMMEDIATE") as db:
            update = "UPDATE mark SET diary = ? WHERE head = ? AND removals = ?"
            db.execute(update, (head.serial, head.id, head.removals))

    def size(self) -> int:
        with self._transaction("DEFERRED") as db:
            return int(db.execute("SELECT count(*) FROM passages").fetchone()[0])

    def search(self, query: str, limit: int) -> list[Match]:
        with self._transaction("DEFERRED") as db:
            for expression in _terms.expressions(query):
                if rows := db.execute(_SEARCH, (expression, limit)).fetchall():
                    return [_match(db, expression, *row) for row in rows]
        return []

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=_PATIENCE, isolation_level=None)) as db:
            db.execute("PRAGMA secure_delete = ON")  # what is forgotten must leave the disk too
            db.execute(f"BEGIN {mode}")
            yield db
            db.execute("COMMIT")


def is_damage(error: sqlite3.Error) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def _mark(db: sqlite3.Connection) -> Mark | None:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'mark'").fetchall():
        return None
    return Mark(*db.execute("SELECT * FROM mark").fetchone())


def _neighbours(db: sqlite3.Connection, serial: int) -> dict[int, str]:
    return dict(row for query in _NEIGHBOURS for row in db.execute(query, (serial,)))


def _match(
    db: sqlite3.Connection, expression: str, serial: int, score: float, body: bytes
) -> Match:
    query = "SELECT 1 FROM search WHERE search MATCH ? AND rowid = ?"
    direct = db.execute(query, (f"own : ({expression})", serial)).fetchall()
    return Match(serial, score, bool(direct), msgspec.json.decode(body, type=Passage))
