"""The PostgreSQL store. Importing anything here needs the `postgres` extra.

`store` is the `Store`. It runs blocking psycopg on `threads`, which serves asyncio and trio alike,
over a `link` that outlives its connections. `format2.sql` holds the locking, `commits` settles a
lost answer, and `signals` listens for approvals.
"""

from plugward.stores._postgres.store import PostgresStore

__all__ = ["PostgresStore"]
