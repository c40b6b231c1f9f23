"""Reading the decision log: through the store's index if it has one, and otherwise all of it."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from plugward.host._model.records import DecisionRecord, decode_entry
from plugward.host._storage.reader import PAGE, Reader
from plugward.sdk import StoreError
from plugward.stores import ErasableStore, IndexedStore, LogEntry, LogQuery

EVERYTHING = LogQuery()


async def entries_of(reader: Reader, ids: Sequence[str]) -> list[LogEntry]:
    return await reader.ask(lambda store: store.find_log(ids)) if ids else []


async def logged_as(reader: Reader, decision_id: str) -> list[DecisionRecord]:
    """Its records in the store. After a commit with an unknown outcome there can be two."""
    entries = map(decode_entry, await entries_of(reader, [decision_id]))
    return [item for item in entries if isinstance(item, DecisionRecord)]


async def remove(reader: Reader, ids: Sequence[str]) -> None:
    store = reader.store
    assert isinstance(store, ErasableStore)
    await reader.ask_until_free(lambda: store.remove_log(ids))


async def update_index(reader: Reader) -> None:
    """Index all but the last few entries, which a search reads as quickly without."""
    if isinstance(store := reader.store, IndexedStore):
        began = time.monotonic()
        while await reader.ask(lambda _: store.index_log(at_least=PAGE)):
            await reader.pace.rest(began)
            began = time.monotonic()


class Search(AsyncIterator[list[LogEntry]]):
    """Pages of the entries that may match a query, for the caller to test. A page may be empty.

    Each step is short, and the search gives way to calls between steps. Once it has ended, it can
    be asked again for what has been logged since.
    """

    def __init__(
        self,
        reader: Reader,
        query: LogQuery = EVERYTHING,
        *,
        after: int | None = None,
        newest_first: bool = False,
        first_page: int = PAGE,
    ) -> None:
        self._reader, self._query, self._after = reader, query, after
        self._newest_first, self._limit = newest_first, min(first_page, PAGE)
        store = reader.store
        self._index = store if query != EVERYTHING and isinstance(store, IndexedStore) else None
        self._steps, self._began, self._ended = 0, 0.0, False

    async def __anext__(self) -> list[LogEntry]:
        if self._ended:
            self._steps, self._ended = 0, False
            raise StopAsyncIteration
        if self._steps:
            await self._reader.pace.rest(self._began)
            self._limit = min(2 * self._limit, PAGE)
        if self._steps == 1 and self._index is not None:  # a longer search is worth indexing for
            with suppress(StoreError):  # a store that takes no writes can still be searched
                await update_index(self._reader)
        self._steps, self._began = self._steps + 1, time.monotonic()
        return await (self._scan() if self._index is None else self._look_up(self._index))

    async def _scan(self) -> list[LogEntry]:
        page = await self._reader.ask(
            lambda store: store.read_log(
                after=self._after, limit=self._limit, newest_first=self._newest_first
            )
        )
        self._after, self._ended = page[-1].position if page else self._after, not page
        return page

    async def _look_up(self, index: IndexedStore) -> list[LogEntry]:
        ids, self._after, self._ended = await self._reader.ask(
            lambda _: index.search_log(
                self._query, after=self._after, limit=self._limit, newest_first=self._newest_first
            )
        )
        entries = await entries_of(self._reader, list(ids.values()))
        page = [entry for entry in entries if entry.position in ids]
        return page[::-1] if self._newest_first else page
