"""Where state lives: the `Store` protocol and its implementations."""

from plugward.stores._copy import copy_store
from plugward.stores._locate import is_path, store_at
from plugward.stores._memory import MemoryStore
from plugward.stores._protocol import ABSENT, Batch, Conflict, LogEntry, Record, Store
from plugward.stores._sqlite import SqliteStore, back_up

__all__ = [
    "ABSENT",
    "Batch",
    "Conflict",
    "LogEntry",
    "MemoryStore",
    "Record",
    "SqliteStore",
    "Store",
    "back_up",
    "copy_store",
    "is_path",
    "store_at",
]
