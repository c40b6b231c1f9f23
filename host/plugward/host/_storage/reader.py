"""Reads from the store that end by a deadline, and fail only as a `StoreError`."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import TypeVar

import anyio
import anyio.lowlevel

from plugward._concurrency import GilValve, Home
from plugward.host._base.paging import Pager
from plugward.host._base.values import check_page
from plugward.sdk import StoreError, UsageError
from plugward.stores import Record, Store

T = TypeVar("T")

PAGE = 256


def store_error(error: BaseException) -> StoreError:
    """A third-party store may raise anything. Its text could hold a password, so keep it out."""
    if isinstance(error, StoreError):
        return error
    wrapped = StoreError(f"the store raised {type(error).__name__}")
    wrapped.__cause__ = error
    return wrapped


def not_running() -> UsageError:
    return UsageError("the host is not running; use it inside `async with`", code="not_running")


class Reader:
    def __init__(self, store: Store, timeout: float) -> None:
        self.store = store
        self.timeout = timeout
        self.valve: GilValve | None = None
        self.home: Home | None = None
        """Both are set while the store is open."""

    def require_home(self) -> None:
        if self.home is not None:
            self.home.require()

    async def read(self, keys: Collection[str], deadline: float) -> dict[str, Record]:
        try:
            found = self.store.read_nowait(keys) if self.valve else None
        except Exception as error:
            raise store_error(error) from error.__cause__
        if found is None:
            return await self.ask(lambda store: store.read(keys), deadline)
        return found

    async def scan(self, prefix: str, after: str, limit: int) -> dict[str, Record]:
        await anyio.lowlevel.checkpoint()  # a local store answers at once, page after page
        return await self.ask(lambda store: store.scan(prefix, after=after, limit=limit))

    async def collect(self, prefix: str, after: str, limit: int | None) -> dict[str, Record]:
        """One page of `limit` records, or all of them."""
        if limit is not None:
            return await self.scan(prefix, after, check_page(limit))
        return {
            key: record async for page in self.pages(prefix, after) for key, record in page.items()
        }

    def pages(self, prefix: str, after: str = "") -> AsyncIterator[dict[str, Record]]:
        async def fetch() -> dict[str, Record] | None:
            nonlocal after
            page = await self.scan(prefix, after, PAGE)
            after = next(reversed(page), after)
            return page or None

        return Pager(fetch)

    async def ask(
        self, question: Callable[[Store], Awaitable[T]], deadline: float | None = None
    ) -> T:
        if (valve := self.valve) is None:
            raise not_running()
        self.require_home()
        with anyio.move_on_after(self.timeout if deadline is None else deadline - time.monotonic()):
            wait = valve.begin()
            try:
                return await question(self.store)
            except Exception as error:
                raise store_error(error) from error.__cause__
            finally:
                valve.end(wait)
        raise StoreError("the store did not answer in time; try again")
