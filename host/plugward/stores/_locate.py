"""From what an operator writes as `store` to a `Store`."""

import os
import re

from plugward.sdk import ConfigError, MissingExtraError
from plugward.stores import _refusals
from plugward.stores._memory import MemoryStore
from plugward.stores._protocol import Store
from plugward.stores._sqlite import SqliteStore

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
# Taken for a path, one of these would become a new, empty store with a password in its name.
_ALMOST_A_URL = re.compile(
    r"\w\w://|^\W*postgres(?:ql)?:|^\s*(?:host|hostaddr|dbname|user|password|service)\s*=", re.I
)


def is_path(location: str) -> bool:
    """Whether a `store` setting names a SQLite file."""
    return (
        location != ":memory:" and not _URL.match(location) and not _ALMOST_A_URL.search(location)
    )


def store_at(
    location: str | os.PathLike[str] | Store, *, create: bool = True, upgrade: bool = True
) -> Store:
    """The store at a path, a `postgresql://` URL or `":memory:"`, not yet opened.

    A `Store` is returned as it is. Without `create`, a store that does not exist raises
    `unknown_store`, here or when it is opened. Without `upgrade`, one of an earlier format is left
    as it is, and can only be read.
    """
    if isinstance(location, Store):
        return location
    # No error quotes the location: it may hold a password.
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else None
    if not isinstance(text, str) or not text.strip():
        given = "blank" if isinstance(text, str) else type(location).__name__
        raise ConfigError(f'store must be a path, ":memory:", a URL or a Store, not {given}')
    if text == ":memory:":
        return MemoryStore()
    if is_path(text):
        store = SqliteStore(text, upgrade=upgrade)
        if not create and not store.path.exists():
            raise _refusals.no_store(store)
        return store
    url = _URL.match(text.strip())
    if url and url[1].lower() in ("postgresql", "postgres"):
        return _postgres(text.strip(), create, upgrade)
    problem = f"there is no store for {url[1]}:// URLs" if url else "store is not a path or a URL"
    raise ConfigError(
        f"{problem}; give a plain path for SQLite, or postgresql://USER@HOST:PORT/DATABASE"
    )


def _postgres(url: str, create: bool, upgrade: bool) -> Store:
    try:
        from plugward.stores._postgres import PostgresStore
    except ImportError as error:
        raise MissingExtraError.of("postgres", "a PostgreSQL store") from error
    return PostgresStore(url, create=create, upgrade=upgrade)
