"""Upgrading a store ahead of time. A host would do the same when it opens the store."""

import os
from collections.abc import Callable

from plugward.stores._locate import store_at
from plugward.stores._protocol import Store
from plugward.stores._sql.store import SqlStore


def needs_upgrade(store: Store) -> bool:
    """Whether a store that was opened with `upgrade=False` has an earlier format."""
    return isinstance(store, SqlStore) and store._needs_upgrade


async def upgrade_store(
    location: str | os.PathLike[str], *, progress: Callable[[int], object] = lambda rows: None
) -> bool:
    """Bring a store to the current format, and say whether any of that was still to do.

    Workers of an earlier release deny every call from then on. `progress` is told of each further
    number of rows.
    """
    store = store_at(location, create=False, upgrade=False)
    await store.open()
    try:
        return isinstance(store, SqlStore) and await store._upgrade(progress)
    finally:
        await store.close()
