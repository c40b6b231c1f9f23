"""A few threads for blocking queries, apart from the application's own thread pool."""

import threading
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from plugward._concurrency import Promise, new_promise
from plugward.sdk import StoreError
from plugward.stores._protocol import Record

T = TypeVar("T")
Fetch = Callable[[list[str]], dict[str, Record]]

_KEYS_A_TRIP = 1024


class Readers:
    """Point reads that wait together share one trip, which starts after the last was asked for.

    A caller that is cancelled leaves the queue, so it never holds more than there are callers.
    """

    def __init__(self, size: int, fetch: Fetch) -> None:
        self._size, self._fetch = size, fetch
        self._queue: dict[Promise[Any], Callable[[], Any] | Collection[str]] = {}
        self._changed = threading.Condition(threading.Lock())
        self._threads = self._idle = 0
        self._closed = False

    async def read(self, keys: Collection[str]) -> dict[str, Record]:
        found: dict[str, Record] = await self._submit(tuple(keys))
        return {key: found[key] for key in keys if key in found}

    async def run(self, query: Callable[[], T]) -> T:
        result: T = await self._submit(query)
        return result

    def close(self) -> None:
        """End the threads after the calls that are already queued."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    async def _submit(self, call: Callable[[], Any] | Collection[str]) -> Any:
        promise: Promise[Any] = new_promise()
        with self._changed:
            self._queue[promise] = call
            if len(self._queue) == 1:  # or a thread is already on its way
                self._summon()
        try:
            return await promise.wait()
        except BaseException:
            with self._changed:
                self._queue.pop(promise, None)
            raise

    def _summon(self) -> None:
        if self._idle:
            self._changed.notify()
        elif self._threads < self._size:
            threading.Thread(target=self._serve, name="plugward-postgres-read", daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        while work := self._take():
            promises, call = work
            try:
                value = call()
            except BaseException as error:
                for promise in promises:
                    promise.settle_from_thread(None, _own_copy(error))
            else:
                for promise in promises:
                    promise.settle_from_thread(value, None)

    def _take(self) -> tuple[list[Promise[Any]], Callable[[], Any]] | None:
        with self._changed:
            while not self._queue:
                if self._closed:
                    return None
                self._idle += 1
                self._changed.wait()
                self._idle -= 1
            first, call = next(iter(self._queue.items()))
            promises, call = ([first], call) if callable(call) else self._gather_reads()
            for promise in promises:
                del self._queue[promise]
            if self._queue:
                self._summon()
            return promises, call

    def _gather_reads(self) -> tuple[list[Promise[Any]], Callable[[], Any]]:
        promises, keys = [], set[str]()
        for promise, wanted in self._queue.items():
            if not callable(wanted):
                promises.append(promise)
                keys.update(wanted)
                if len(keys) >= _KEYS_A_TRIP:
                    break
        return promises, lambda: self._fetch(list(keys))


def _own_copy(error: BaseException) -> BaseException:
    """One exception raised in many tasks would collect all their tracebacks."""
    return StoreError(str(error), code=error.code) if isinstance(error, StoreError) else error
