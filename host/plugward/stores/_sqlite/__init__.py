"""The SQLite store.

`store` is the `Store`, and `file` creates the database and connects to it. `schema`, `commits` and
`space` hold the statements.

A `handle` is one use of the file, kept safe from the rest of the process: `locks` stand in for
those that SQLite can lose, `watch` notices a file that was deleted or replaced, and `forks` keeps
a child out of it.
"""

from plugward.stores._sqlite.backup import back_up
from plugward.stores._sqlite.store import SqliteStore

__all__ = ["SqliteStore", "back_up"]
