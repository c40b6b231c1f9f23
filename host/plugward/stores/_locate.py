"""From what an operator writes as `store` to a `Store`."""

import os
import re

from plugward.sdk import ConfigError
from plugward.stores._memory import MemoryStore
from plugward.stores._protocol import Store
from plugward.stores._sqlite import SqliteStore

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def is_path(location: str) -> bool:
    """Whether a `store` setting names a SQLite file."""
    return location != ":memory:" and not _URL.match(location)


def store_at(location: str | os.PathLike[str] | Store) -> Store:
    """The store at a path or `":memory:"`, not yet opened. A `Store` is returned as it is."""
    if isinstance(location, Store):
        return location
    if not isinstance(location, str | os.PathLike) or not os.fspath(location).strip():
        raise ConfigError(f'store must be a path, ":memory:", a URL or a Store, not {location!r}')
    text = os.fspath(location)
    if text == ":memory:":
        return MemoryStore()
    if url := _URL.match(text):
        # Only the scheme is named: the rest may hold a password.
        raise ConfigError(f"there is no store for {url[1]}:// URLs; for SQLite, give a plain path")
    return SqliteStore(text)
