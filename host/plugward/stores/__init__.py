"""Where state lives: the `Store` protocol and its implementations."""

from plugward.stores._locate import is_path, store_at
from plugward.stores._memory import MemoryStore
from plugward.stores._protocol import ABSENT, Batch, Conflict, LogEntry, Record, Store
from plugward.stores._sqlite import SqliteStore

__all__ = [
    "ABSENT",
    "Batch",
    "Conflict",
    "LogEntry",
    "MemoryStore",
    "Record",
    "SqliteStore",
    "Store",
    "is_path",
    "store_at",
]
