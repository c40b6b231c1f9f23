"""The limit: blocking loops on the database drivers, with no host in between."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec.json import decode, encode

from benchmarks.speed.measure import SESSIONS, bump, key, new_state

SCHEMA = "CREATE TABLE sessions (key TEXT PRIMARY KEY, state BLOB NOT NULL)"
READ = "SELECT state FROM sessions WHERE key = ?"
WRITE = "UPDATE sessions SET state = ? WHERE key = ?"


@contextmanager
def raw_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {SCHEMA}; BEGIN")
        rows = ((key(n), encode(new_state())) for n in range(SESSIONS))
        db.executemany("INSERT INTO sessions VALUES (?, ?)", rows)
        db.execute("COMMIT")
        yield db


async def loop(step: Callable[[], object], weight: int, seconds: float) -> float:
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        step()
        count += weight
    return count / elapsed


def read(db: sqlite3.Connection, key: str) -> Any:
    return decode(db.execute(READ, (key,)).fetchall()[0][0])


def update(db: sqlite3.Connection, keys: Callable[[], str], rows: int) -> None:
    db.execute("BEGIN IMMEDIATE")
    for _ in range(rows):
        name = keys()
        db.execute(WRITE, (encode(bump(read(db, name))), name))
    db.execute("COMMIT")


@contextmanager
def raw_postgres(url: str) -> Iterator[Any]:
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        db.execute(SCHEMA.replace("BLOB", "bytea"))
        rows = [(key(n), encode(new_state())) for n in range(SESSIONS)]
        db.cursor().executemany("INSERT INTO sessions VALUES (%s, %s)", rows)
        yield db


def update_postgres(db: Any, keys: Callable[[], str], rows: int) -> None:
    """One statement to read the batch and one to write it, which is the fastest way."""
    names = [keys() for _ in range(rows)]
    found = db.execute("SELECT key, state FROM sessions WHERE key = ANY(%b)", [names], binary=True)
    states = {name: encode(bump(decode(state))) for name, state in found}
    db.execute(
        "UPDATE sessions SET state = new.state FROM unnest(%b::text[], %b::bytea[])"
        " AS new (key, state) WHERE sessions.key = new.key",
        [list(states), list(states.values())],
    )
