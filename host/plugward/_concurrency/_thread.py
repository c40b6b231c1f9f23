"""One dedicated thread, so that commits never queue behind the application's thread pool."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from plugward._concurrency._promise import Promise, new_promise

T = TypeVar("T")


class WorkerThread:
    """Runs functions one at a time, in order. Cancelling a caller does not stop its function."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Promise[Any]] | None] = SimpleQueue()
        self._last: Callable[[], object] | None = None
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def run(self, fn: Callable[[], T]) -> T:
        promise: Promise[T] = new_promise()
        self._calls.put((fn, promise))
        return await promise.wait()

    def close(self, last: Callable[[], object] | None = None) -> None:
        """End the thread after the calls that are already queued, and then `last`."""
        self._last = last
        self._calls.put(None)

    def _serve(self) -> None:
        for fn, promise in iter(self._calls.get, None):
            try:
                value = fn()
            except BaseException as error:
                promise.settle_from_thread(None, error)
            else:
                promise.settle_from_thread(value, None)
        if self._last is not None:
            self._last()
