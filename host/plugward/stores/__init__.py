"""Where state lives: the `Store` protocol and its implementations."""

from plugward.stores._copy import copy_store
from plugward.stores._locate import is_path, store_at
from plugward.stores._memory import MemoryStore
from plugward.stores._protocol import (
    ABSENT,
    Batch,
    Candidates,
    Conflict,
    ErasableStore,
    IndexedStore,
    LogEntry,
    LogQuery,
    Record,
    Store,
)
from plugward.stores._sqlite import SqliteStore, back_up
from plugward.stores._upgrade import needs_upgrade, upgrade_store

__all__ = [
    "ABSENT",
    "Batch",
    "Candidates",
    "Conflict",
    "ErasableStore",
    "IndexedStore",
    "LogEntry",
    "LogQuery",
    "MemoryStore",
    "Record",
    "SqliteStore",
    "Store",
    "back_up",
    "copy_store",
    "is_path",
    "needs_upgrade",
    "store_at",
    "upgrade_store",
]
