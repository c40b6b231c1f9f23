"""LISTEN and NOTIFY, with polling behind them."""

import threading
from contextlib import suppress

import anyio
import psycopg

from plugward._concurrency import Promise, new_promise
from plugward.stores._postgres.address import Address
from plugward.stores._postgres.connection import PATIENCE, Connection
from plugward.stores._postgres.link import pauses

POLL_WHILE_LISTENING = 1.0
POLL_WHILE_DEAF = 0.1


def send(connection: Connection, address: Address) -> None:
    """Call this after the commit. Inside it, NOTIFY would hold a server-wide lock over a flush."""
    connection.run("SELECT pg_notify('plugward', %s)", [address.schema])


class Signals:
    """Counts the signals heard. The first waiter starts the thread and connection that listen."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._count = 0
        self._listening = False
        self._waiters: set[Promise[None]] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    async def wait(self, seen: int | None) -> int:
        if self._thread is None:
            name = "plugward-postgres-listener"
            self._thread = threading.Thread(target=self._listen_forever, name=name, daemon=True)
            self._thread.start()
        promise: Promise[None] = new_promise()
        with self._lock:
            if seen != self._count:
                return self._count
            self._waiters.add(promise)
        try:
            with anyio.move_on_after(POLL_WHILE_LISTENING if self._listening else POLL_WHILE_DEAF):
                await promise.wait()
        finally:
            with self._lock:
                self._waiters.discard(promise)
        return self._count

    def close(self) -> None:
        """Blocks."""
        self._closed.set()
        if self._thread is not None:
            self._thread.join(PATIENCE)

    def _listen_forever(self) -> None:
        waits = pauses()
        while True:
            with suppress(psycopg.Error), Connection.to(self._address) as connection:
                if connection.is_pooled:
                    return  # and waiters go on polling
                connection.run("LISTEN plugward")
                waits = pauses()
                self._wake(listening=True)  # for whatever was sent before now
                while not self._closed.is_set():
                    for notice in connection.notifies(timeout=0.1):
                        if notice.payload == self._address.schema:
                            self._wake(listening=True)
            self._wake(listening=False)
            if self._closed.wait(next(waits)):
                return

    def _wake(self, *, listening: bool) -> None:
        with self._lock:
            self._count += 1
            self._listening = listening
            waiters, self._waiters = self._waiters, set()
        for promise in waiters:
            promise.settle_from_thread(None, None)
