"""One agent's search index: a SQLite file that can be deleted at any time.

Every method blocks, and any number of threads and processes may call them at once.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from plugward.plugins.memory import _terms
from plugward.plugins.memory._records import Head, Passage
from plugward.plugins.memory._text import digest

_LAYOUT = 1  # an index with another is built anew
_PATIENCE = 30.0  # seconds to wait for another writer

_TABLES = {
    "mark": "CREATE TABLE mark (head, removals, serial, diary)",
    "passages": """CREATE TABLE passages (
        serial INTEGER PRIMARY KEY, transcript, seq, part, gist, terms, about, body
    )""",
    # What the ranking reads of hundreds of passages, kept narrow so that it spans few pages.
    "contenders": """CREATE TABLE contenders (
        serial INTEGER PRIMARY KEY, claim, scene, sender, asks, before2, before1, after1, after2
    )""",
    "search": """CREATE VIRTUAL TABLE search USING fts5 (
        own, about, before, after,
        tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
    )""",
    "sketches": "CREATE TABLE sketches (block INTEGER PRIMARY KEY, model, reach, body)",
}
# `_vectors` fills this and the sketches. It outlives an emptying, because embedding is slow. What
# has gone from the store is deleted from it here, so that no removal needs the model or its extra.
_VECTORS = "CREATE TABLE IF NOT EXISTS vectors (serial INTEGER PRIMARY KEY, gist, model, body)"
_PRUNE = """
    DELETE FROM vectors WHERE serial > ? AND serial <= ?
        AND gist IS NOT (SELECT gist FROM passages WHERE serial = vectors.serial)
"""
_BESIDE = """
    SELECT other.serial, other.terms FROM passages AS this, passages AS other
    WHERE this.serial = ? AND other.transcript = this.transcript
        AND (other.seq, other.part) {} (this.seq, this.part)
    ORDER BY other.seq {order}, other.part {order} LIMIT 2
"""
_SIDES = _BESIDE.format("<", order="DESC"), _BESIDE.format(">", order="ASC")


class Mark(NamedTuple):
    """The state of the store that the index mirrors."""

    head: str
    removals: int
    serial: int
    diary: int | None
    """The serial up to which the diary was brought, since anything was last removed."""
    layout: int

    def leads_to(self, head: Head) -> bool:
        """Whether adding passages is all that it takes to reach `head`."""
        return self.layout == _LAYOUT and self.precedes(head)

    def precedes(self, head: Head) -> bool:
        return (self.head, self.removals) == (head.id, head.removals) and self.serial <= head.serial


class _Beside(NamedTuple):
    serial: int | None = None
    terms: str = ""


class Index:
    def __init__(self, path: Path) -> None:
        self.path = path

    def mark(self) -> Mark | None:
        with self.transaction("DEFERRED") as db:
            return _mark(db)

    def empty(self, mark: Mark | None, head: Head, everything: bool = False) -> None:
        """Start afresh for `head`, unless the index has moved from `mark`."""
        with self.transaction("IMMEDIATE") as db:
            if _mark(db) != mark:
                return
            for table, statement in _TABLES.items():
                db.execute(f"DROP TABLE IF EXISTS {table}")
                db.execute(statement)
            db.execute("CREATE INDEX in_order ON passages (transcript, seq, part)")
            db.execute(_VECTORS)
            db.execute("DELETE FROM vectors WHERE serial > ?", (0 if everything else head.serial,))
            db.execute(f"PRAGMA user_version = {_LAYOUT}")
            diary = mark.diary if mark and mark.precedes(head) and not everything else None
            db.execute("INSERT INTO mark VALUES (?,?,0,?)", (head.id, head.removals, diary))

    def discard(self) -> None:
        for suffix in ("-journal", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def extend(self, mark: Mark, page: Sequence[tuple[int, Passage]], serial: int) -> None:
        """Add the passages that lead from `mark` to `serial`, unless the index has moved."""
        passages = [(number, *_passage_row(passage)) for number, passage in page]
        contenders = [(number, *_contender_row(passage)) for number, passage in page]
        with self.transaction("IMMEDIATE") as db:
            if _mark(db) != mark:
                return
            db.executemany("INSERT INTO passages VALUES (?,?,?,?,?,?,?,?)", passages)
            db.executemany("INSERT INTO contenders VALUES (?,?,?,?,?,0,0,0,0)", contenders)
            _link(db, [number for number, _ in page])
            db.execute(_PRUNE, (mark.serial, serial))
            db.execute("UPDATE mark SET serial = ?", (serial,))

    def note_diary(self, head: Head) -> None:
        with self.transaction("IMMEDIATE") as db:
            update = "UPDATE mark SET diary = ? WHERE head = ? AND removals = ?"
            db.execute(update, (head.serial, head.id, head.removals))

    def size(self) -> int:
        with self.transaction("DEFERRED") as db:
            return int(db.execute("SELECT count(*) FROM passages").fetchone()[0])

    @contextmanager
    def transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=_PATIENCE, isolation_level=None)) as db:
            db.execute("PRAGMA secure_delete = ON")  # what is forgotten must leave the disk too
            db.execute(f"BEGIN {mode}")
            yield db
            db.execute("COMMIT")


def is_damage(error: sqlite3.Error) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def among(serials: Iterable[int]) -> str:
    """The right side of an `IN`."""
    return f"({','.join(f'{serial:d}' for serial in serials)})"


def _mark(db: sqlite3.Connection) -> Mark | None:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'mark'").fetchall():
        return None
    return Mark(*db.execute("SELECT * FROM mark, pragma_user_version").fetchone())


def _passage_row(passage: Passage) -> tuple[object, ...]:
    place = passage.transcript, passage.seq, passage.part
    about = f"{_terms.indexed(passage.sender or '')} {_terms.of_day(passage.day)}"
    terms, body = _terms.indexed(passage.text), msgspec.json.encode(passage)
    return *place, digest(passage.attributed, length=16), terms, about, body


def _contender_row(passage: Passage) -> tuple[object, ...]:
    scene = digest(passage.transcript, passage.day, length=12)
    asks = passage.text.endswith(("?", "\uff1f", "\u061f"))
    return passage.claim, scene, _terms.indexed(passage.sender or ""), asks


def _link(db: sqlite3.Connection, new: list[int]) -> None:
    """Tie the new passages to their neighbours, and those to them."""
    around = {serial: _around(db, serial) for serial in new}
    touched = {other.serial for found in around.values() for other in found if other.serial}
    earlier = touched - around.keys()
    db.executemany("DELETE FROM search WHERE rowid = ?", [(serial,) for serial in earlier])
    around |= {serial: _around(db, serial) for serial in earlier}
    db.executemany(
        "INSERT INTO search (rowid, own, about, before, after)"
        " SELECT serial, terms, about, ?, ? FROM passages WHERE serial = ?",
        [(found[1].terms, found[2].terms, serial) for serial, found in sorted(around.items())],
    )
    db.executemany(
        "UPDATE contenders SET (before2, before1, after1, after2) = (?,?,?,?) WHERE serial = ?",
        [(*(other.serial for other in found), serial) for serial, found in around.items()],
    )


def _around(db: sqlite3.Connection, serial: int) -> list[_Beside]:
    """The two passages before and the two after, in order, with blanks at a transcript's ends."""
    before, after = (
        [*map(_Beside._make, db.execute(side, (serial,))), _Beside(), _Beside()][:2]
        for side in _SIDES
    )
    return [*reversed(before), *after]
