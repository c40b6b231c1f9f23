"""Reads from the store that end by a deadline, and fail only as a `StoreError`."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import TypeVar

import anyio
import anyio.lowlevel

from plugward._concurrency import GilValve, Home
from plugward.host._base.pace import Pace
from plugward.host._base.paging import Pager
from plugward.host._base.values import check_page
from plugward.host._model import layout
from plugward.sdk import StoreError, UsageError
from plugward.stores import Record, Store

T = TypeVar("T")

PAGE = 256

KNOWN_FEATURES: frozenset[str] = frozenset()
"""Of those that a store may require. This release has none beyond its format."""

_FEATURES_HOLD_FOR = 1.0  # seconds, after which the next read fetches them again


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
        self.pace = Pace()
        self.features_hold_until = 0.0
        self.subscriptions: Record | None = None

    def require_home(self) -> None:
        if self.home is not None:
            self.home.require()

    async def read(self, keys: Collection[str], deadline: float) -> dict[str, Record]:
        """Now and then it also fetches the required features and the subscriptions, for free."""
        if renew := (now := time.monotonic()) >= self.features_hold_until:
            keys = [*keys, layout.FEATURES, layout.SUBSCRIPTIONS]
        try:
            found = self.store.read_nowait(keys) if self.valve else None
        except Exception as error:
            raise store_error(error) from error.__cause__
        if found is None:
            found = await self.ask(lambda store: store.read(keys), deadline)
        if renew:
            _require_known(found.get(layout.FEATURES))
            self.subscriptions = found.get(layout.SUBSCRIPTIONS)
            self.features_hold_until = now + _FEATURES_HOLD_FOR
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
        """Every record under a prefix. Between full pages, it gives way to calls."""
        began: float | None = None

        async def fetch() -> dict[str, Record] | None:
            nonlocal after, began
            if began is not None:
                await self.pace.rest(began)
            began = time.monotonic()
            page = await self.scan(prefix, after, PAGE)
            began = began if len(page) == PAGE else None
            after = next(reversed(page), after)
            return page or None

        return Pager(fetch)

    async def ask_until_free(self, request: Callable[[], Awaitable[None]]) -> None:
        """For upkeep that may take long. While the store is locked, it is tried again."""
        give_up = time.monotonic() + self.timeout
        while True:
            try:
                return await self.ask(lambda _: request(), math.inf)
            except StoreError as error:
                if error.code != "busy" or time.monotonic() > give_up:
                    raise
            await anyio.sleep(0.01)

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


def _require_known(record: Record | None) -> None:
    required = (
        layout.decode(layout.FEATURES, record.value, layout.Features).required if record else []
    )
    if unknown := sorted(set(required) - KNOWN_FEATURES):
        message = f"the store requires features that this Plugward lacks ({', '.join(unknown)})"
        raise StoreError(f"{message}; upgrade Plugward", code="store_too_new")
