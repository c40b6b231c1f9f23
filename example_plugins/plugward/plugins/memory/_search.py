"""One search of the index: gather a pool by words and by meaning, and hand it to the ranking."""

import sqlite3
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import msgspec

from plugward.plugins.memory import _terms
from plugward.plugins.memory._index import Index, among
from plugward.plugins.memory._ranking import AROUND, Contender, rank
from plugward.plugins.memory._records import Passage

_SCORED = 2000  # matches that get a score for their words
_SEEDS = 60  # different claims from each side. With their neighbours they make the pool.

_BY_WORDS = f"""
    SELECT serial, score, claim FROM (
        SELECT rowid AS serial, -bm25(search, 1.0, 1.0, {AROUND[-1]}, {AROUND[1]}) AS score
        FROM search WHERE search MATCH ? ORDER BY score DESC, serial DESC LIMIT {_SCORED}
    ) JOIN contenders USING (serial) ORDER BY score DESC, serial DESC
"""


class Match(NamedTuple):
    serial: int
    score: float
    direct: bool
    """Whether its own words matched, and not only its neighbours, date, sender or meaning."""
    passage: Passage


class Meaning(Protocol):
    """A query's vector. Only the `recall` extra has one to offer."""

    def nearest(self, db: sqlite3.Connection, count: int) -> list[int]: ...

    def cosines(self, db: sqlite3.Connection, serials: Iterable[int]) -> Mapping[int, float]: ...


def search(index: Index, query: str, limit: int, meaning: Meaning | None) -> list[Match]:
    """It blocks."""
    with index.transaction("DEFERRED") as db:
        expression, rows = _by_words(db, query)
        best_of_claims: dict[str, int] = {}
        for serial, _, claim in rows:
            best_of_claims.setdefault(claim, serial)
        serials = list(best_of_claims.values())[:_SEEDS]
        seeds = _contenders(db, [*serials, *(meaning.nearest(db, _SEEDS) if meaning else ())])
        beside = {serial for seed in seeds for serial in seed.around if serial is not None}
        pool = seeds + _contenders(db, beside - {seed.serial for seed in seeds})
        ranked = rank(
            pool,
            set(_terms.indexed(" ".join(_terms.query_words(query))).split()),
            {serial: score for serial, score, _ in rows},
            meaning.cosines(db, (each.serial for each in pool)) if meaning else {},
        )
        return [_match(db, expression, *scored) for scored in ranked[:limit]]


def _by_words(db: sqlite3.Connection, query: str) -> tuple[str, list[tuple[int, float, str]]]:
    for expression in _terms.expressions(query):
        if rows := db.execute(_BY_WORDS, (expression,)).fetchall():
            return expression, rows
    return "", []


def _contenders(db: sqlite3.Connection, serials: Iterable[int]) -> list[Contender]:
    rows = db.execute(f"SELECT * FROM contenders WHERE serial IN {among(serials)}")
    return [Contender._make((*row[:5], row[5:])) for row in rows]


def _match(db: sqlite3.Connection, expression: str, serial: int, score: float) -> Match:
    own = "SELECT 1 FROM search WHERE search MATCH ? AND rowid = ?"
    direct = expression and db.execute(own, (f"own : ({expression})", serial)).fetchall()
    (body,) = db.execute("SELECT body FROM passages WHERE serial = ?", (serial,)).fetchone()
    return Match(serial, score, bool(direct), msgspec.json.decode(body, type=Passage))
