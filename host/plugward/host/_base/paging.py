"""Async iterators that can be dropped midway. An async generator would have to be closed."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Pager(AsyncIterator[T]):
    """Yields what `fetch` returns, until that is `None`."""

    def __init__(self, fetch: Callable[[], Awaitable[T | None]]) -> None:
        self._fetch = fetch

    async def __anext__(self) -> T:
        if (item := await self._fetch()) is None:
            raise StopAsyncIteration
        return item


def mapped(items: AsyncIterator[T], convert: Callable[[T], R]) -> AsyncIterator[R]:
    async def fetch() -> R | None:
        item = await anext(items, None)
        return None if item is None else convert(item)

    return Pager(fetch)


def flatten(fetch_page: Callable[[], Awaitable[Iterable[T] | None]]) -> AsyncIterator[T]:
    """Yield the items of each page. An empty page is skipped, and `None` ends."""
    items: deque[T] = deque()

    async def fetch() -> T | None:
        while not items:
            if (page := await fetch_page()) is None:
                return None
            items.extend(page)
        return items.popleft()

    return Pager(fetch)
