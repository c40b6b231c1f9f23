"""The vectors in an agent's index: adding what is missing, and finding the nearest. It all blocks.

A search cannot afford to read every vector. It reads their sketches, which keep only the sign of
each number, and then the vectors of the few that come out on top. Sketches are added in the order
of the serials, so the last block also says how far the embedding has come.
"""

import sqlite3
from collections.abc import Iterable
from itertools import groupby

import msgspec
import numpy as np
from numpy.typing import NDArray

from plugward.plugins.memory._index import Index, among
from plugward.plugins.memory._model import Model, Vector
from plugward.plugins.memory._records import Passage

_BLOCK = 1024  # serials whose sketches share a row
_SHORTLIST = 2000

_PENDING = """
    SELECT passages.serial, passages.gist, vectors.body, passages.body
    FROM passages LEFT JOIN vectors ON vectors.serial = passages.serial AND model = ?
    WHERE passages.serial > ? ORDER BY passages.serial LIMIT ?
"""


class Vectors:
    """What one model does to any agent's index."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def query(self, text: str) -> "Query":
        return Query(self._model, text)

    def is_complete(self, index: Index) -> bool:
        with index.transaction("DEFERRED") as db:
            return not _pending(db, self._model, 1)

    def extend(self, index: Index, most: int) -> int:
        """Embed up to `most` passages, and return how many.

        The index is free while the model runs. The result is kept only if its passages are still
        the next ones, so a passage that is forgotten meanwhile leaves no vector.
        """
        model, rows, embedded = self._model, [], 0
        with index.transaction("DEFERRED") as db:
            pending = _pending(db, model, _BLOCK)
        for serial, gist, vector, body in pending:
            if vector is None:
                if embedded == most:
                    break
                text = msgspec.json.decode(body, type=Passage).attributed
                vector, embedded = model.embed(text).astype("<f2").tobytes(), embedded + 1
            rows.append((serial, gist, model.id, vector))
        with index.transaction("IMMEDIATE") as db:
            if [row[:2] for row in _pending(db, model, len(rows))] == [row[:2] for row in rows]:
                if db.execute("DELETE FROM sketches WHERE model != ?", (model.id,)).rowcount:
                    db.execute("DELETE FROM vectors WHERE model != ?", (model.id,))
                db.executemany("INSERT OR REPLACE INTO vectors VALUES (?,?,?,?)", rows)
                _sketch(db, model, {serial: vector for serial, _, _, vector in rows})
        return embedded


class Query:
    """The `Meaning` of a query."""

    def __init__(self, model: Model, text: str) -> None:
        self._model, self._vector = model, model.embed(text)

    def nearest(self, db: sqlite3.Connection, count: int) -> list[int]:
        """Of passages with the same sketch, such as repeats, only the latest."""
        asked = _signs(self._vector[np.newaxis])
        blocks = db.execute("SELECT body FROM sketches WHERE model = ?", (self._model.id,))
        sketches = np.frombuffer(b"".join(body for (body,) in blocks), "<u8")
        sketches = sketches.reshape(-1, 1 + asked.shape[1])[::-1]
        differing = np.zeros(len(sketches), np.uint16)
        for column, word in enumerate(asked[0], 1):
            differing += np.bitwise_count(sketches[:, column] ^ word)
        shortlist = sketches[np.argsort(differing, kind="stable")[:_SHORTLIST]]

        # The query's own numbers tell more than its signs did.
        bits = np.ascontiguousarray(shortlist[:, 1:]).view(np.uint8)
        signs = np.unpackbits(bits, axis=1, count=len(self._vector))
        _, firsts = np.unique(-np.einsum("ij,j", signs, self._vector), return_index=True)
        return [int(serial) for serial in shortlist[firsts[:count], 0]]

    def cosines(self, db: sqlite3.Connection, serials: Iterable[int]) -> dict[int, float]:
        query = f"SELECT serial, body FROM vectors WHERE model = ? AND serial IN {among(serials)}"
        if not (found := dict(db.execute(query, (self._model.id,)))):
            return {}
        cosines = np.einsum("ij,j", _matrix(list(found.values())), self._vector)
        return dict(zip(found, cosines.tolist(), strict=True))


def _pending(
    db: sqlite3.Connection, model: Model, limit: int
) -> list[tuple[int, str, bytes | None, bytes]]:
    """The next passages that lack a sketch from this model, each with its vector if it has one."""
    last = db.execute("SELECT model, reach FROM sketches ORDER BY block DESC LIMIT 1").fetchone()
    reach = last[1] if last and last[0] == model.id else 0
    return db.execute(_PENDING, (model.id, reach, limit)).fetchall()


def _sketch(db: sqlite3.Connection, model: Model, vectors: dict[int, bytes]) -> None:
    """A sketch is a row of 64-bit words: the serial, and then the signs."""
    for block, group in groupby(vectors, lambda serial: serial // _BLOCK):
        serials = list(group)
        signs = _signs(_matrix([vectors[serial] for serial in serials]))
        added = np.column_stack((np.array(serials, "<u8"), signs)).tobytes()
        before = db.execute("SELECT body FROM sketches WHERE block = ?", (block,)).fetchone()
        row = block, model.id, serials[-1], (before[0] if before else b"") + added
        db.execute("INSERT OR REPLACE INTO sketches VALUES (?,?,?,?)", row)


def _matrix(vectors: list[bytes]) -> Vector:
    return np.frombuffer(b"".join(vectors), "<f2").reshape(len(vectors), -1).astype(np.float32)


def _signs(matrix: Vector) -> NDArray[np.uint64]:
    whole_words = np.pad(matrix > 0, ((0, 0), (0, -matrix.shape[1] % 64)))
    return np.packbits(whole_words, axis=1).view("<u8")
