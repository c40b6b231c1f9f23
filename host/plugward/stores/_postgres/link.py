"""The way to the server, through restarts and outages. Everything here blocks."""

import logging
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import psycopg
from psycopg_pool import ConnectionPool

from plugward.sdk import StoreError
from plugward.stores._postgres import schema
from plugward.stores._postgres.address import Address
from plugward.stores._postgres.connection import PATIENCE, Connection, explain

T = TypeVar("T")

logger = logging.getLogger("plugward")

_TRIES = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


def pauses() -> Iterator[float]:
    """Growing and uneven, so that workers do not storm a server that is coming back."""
    pause = _FIRST_PAUSE
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class Link:
    """A pool of connections, which is replaced whole when one of them is lost.

    If the server cannot be reached then, an outage begins: every call fails at once, while one
    thread keeps trying. The pool alone would make each caller wait out a timeout.
    """

    def __init__(self, address: Address, size: int) -> None:
        self.address, self._size = address, size
        self._state: ConnectionPool[Connection] | StoreError = self._not_open()
        self._changing = threading.Lock()
        self._closed = threading.Event()

    def open(self, prepare: Callable[[Connection], T]) -> T:
        """Connect without the pool, which would hide why that failed. Close it even if it fails."""
        try:
            with ExitStack() as on_failure:
                on_failure.callback((connection := Connection.to(self.address)).close)
                result = prepare(connection)
                self._state = pool = self._new_pool(connection)
                pool.wait(PATIENCE)  # a caller that found it empty would make it grow
                on_failure.pop_all()
                return result
        except psycopg.Error as error:
            failure = explain(self.address, error)
        raise failure

    def ask(self, question: Callable[[Connection], T]) -> T:
        """Run something that is safe to repeat. Raises only `StoreError`."""
        for _ in range(_TRIES - 1):
            try:
                return self.attempt(question)
            except Lost:
                continue
        try:
            return self.attempt(question)
        except Lost as lost:
            raise lost.error from None

    def attempt(self, action: Callable[[Connection], T]) -> T:
        """Run something once. Raises `Lost` if another connection may fare better."""
        pool = self._state
        if isinstance(pool, StoreError):
            raise StoreError(str(pool), code=pool.code)
        connection = None
        try:
            connection = pool.getconn(PATIENCE)
            return action(connection)
        except psycopg.Error as error:
            failure = explain(self.address, error)
            # The server's word for a prepared statement whose table an upgrade has reshaped.
            outdated = isinstance(error, psycopg.errors.FeatureNotSupported)
            if lost := connection is None or connection.closed or outdated:
                self._replace(pool)
        finally:
            if connection is not None:
                pool.putconn(connection)
        raise Lost(failure) if lost else failure

    def close(self) -> None:
        self._closed.set()
        with self._changing:
            old, self._state = self._state, self._not_open()
        if not isinstance(old, StoreError):
            old.close()

    def _not_open(self) -> StoreError:
        return StoreError(f"the store {self.address} is not open")

    def _replace(self, broken: "ConnectionPool[Connection]") -> None:
        with self._changing:
            if self._state is not broken:
                return
            # Not here: closing waits for the pool's threads, which may be trying to connect.
            _in_background(broken.close)
            failure = self._probe()
            self._state = failure or self._new_pool()
        if failure:
            logger.warning("%s; reconnecting in the background", failure)
            _in_background(self._recover)

    def _recover(self) -> None:
        for pause in pauses():
            if self._closed.wait(pause):
                return
            failure = self._probe()
            with self._changing:
                if self._closed.is_set():
                    return
                self._state = failure or self._new_pool()
            if not failure:
                logger.warning("the store %s is back", self.address)
                return

    def _probe(self) -> StoreError | None:
        try:
            with Connection.to(self.address) as connection:
                schema.recheck(connection, self.address)
        except psycopg.Error as error:
            return explain(self.address, error)
        except StoreError as error:
            return error
        return None

    def _new_pool(self, *ready: Connection) -> "ConnectionPool[Connection]":
        return ConnectionPool(
            connection_class=Connection,
            kwargs={**Connection.arguments(self.address), "ready": list(ready)},
            configure=partial(Connection.configure, address=self.address),
            min_size=1,
            max_size=self._size,
            num_workers=1,
            reconnect_timeout=PATIENCE,
            name="plugward-postgres-pool",
            open=True,
        )


class Lost(Exception):
    """The connection broke or is of no more use, or none could be had."""

    def __init__(self, error: StoreError) -> None:
        self.error = error


def _in_background(chore: Callable[[], None]) -> None:
    threading.Thread(target=chore, name="plugward-postgres-link", daemon=True).start()
