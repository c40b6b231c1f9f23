"""Committing a batch at most once, and finding out whether it was when the answer is lost."""

import time
import uuid
from contextlib import suppress
from typing import Any

from psycopg import errors

from plugward.sdk import StoreError
from plugward.stores._postgres import signals
from plugward.stores._postgres.connection import Connection
from plugward.stores._postgres.link import Link, Lost
from plugward.stores._protocol import Batch, Conflict
from plugward.stores._sql.rows import checksum

SETTLE_PATIENCE = 5.0
"""Seconds to keep asking about a commit whose answer was lost."""

_TRIES = 3
_CALL = """
    CALL {schema}.commit_batch(
        %b, %b::bigint, %b::bigint, %b::text[], %b::bigint[], %b::text[], %b::bytea[],
        %b::bigint[], %b::text[], %b::text[], %b::bytea[], %b::bigint[], %b::bigint, NULL
    )
"""
_SETTLE = "SELECT {schema}.settle(%b, %b::bigint)"
_REFUSALS = (
    errors.LockNotAvailable,
    errors.DeadlockDetected,
    errors.DiskFull,
    errors.ReadOnlySqlTransaction,
    errors.ProgrammingError,
    errors.IntegrityError,
    errors.DataError,
    errors.DataCorrupted,
    errors.IndexCorrupted,
)
"""What can only be raised before the procedure's COMMIT. A cancellation, say, can come after it."""


class Committer:
    """Numbers its attempts, and the server keeps a receipt for the latest. One at a time."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._client = uuid.uuid4()
        self._attempt = 0
        self._in_doubt = False

    def commit(self, batch: Batch) -> None:
        for tries_left in reversed(range(_TRIES)):
            self._in_doubt = False
            try:
                self._link.attempt(lambda connection: self._send(connection, batch))
                break
            except Lost as lost:
                failure, worth_a_retry = lost.error, tries_left > 0
            except StoreError as error:
                failure, worth_a_retry = error, False
            if self._in_doubt and self._was_applied(failure):
                break
            if not worth_a_retry:
                raise failure
        if batch.signal:
            with suppress(StoreError):  # waiters also poll
                self._link.ask(lambda connection: signals.send(connection, self._link.address))

    def _send(self, connection: Connection, batch: Batch) -> None:
        connection.require_alive()  # what was never sent cannot be in doubt
        self._attempt += 1
        self._in_doubt = bool(batch.writes or batch.log or batch.trim_log)
        values = [self._client, self._attempt, *_columns(batch)]
        try:
            [(changed,)] = connection.run(_CALL, values, extra_time=_time_needed(batch))
        except _REFUSALS:
            self._in_doubt = False
            raise
        if changed:
            expected = list(batch.expect)
            raise Conflict([expected[place - 1] for place in changed])

    def _was_applied(self, failure: StoreError) -> bool:
        give_up, receipt = time.monotonic() + SETTLE_PATIENCE, [self._client, self._attempt]
        while time.monotonic() < give_up:
            with suppress(StoreError):
                [(applied,)] = self._link.ask(lambda connection: connection.run(_SETTLE, receipt))
                return bool(applied)
            time.sleep(0.02)  # during an outage, this asks the link and not the network
        message = f"a commit got no answer, and may have been applied: {failure}"
        raise StoreError(message, code="commit_unknown")


def _columns(batch: Batch) -> list[Any]:
    written = {key: value for key, value in batch.writes.items() if value is not None}
    return [
        batch.revision,
        list(batch.expect),
        list(batch.expect.values()),
        list(written),
        list(written.values()),
        [checksum(key, value) for key, value in written.items()],
        [key for key in batch.writes if key not in written],
        [id for id, _ in batch.log],
        [body for _, body in batch.log],
        [checksum(id, body) for id, body in batch.log],
        batch.trim_log,
    ]


def _time_needed(batch: Batch) -> float:
    """A generous guess, so that a large batch is not taken for a dead server."""
    size = sum(len(value) for value in batch.writes.values() if value)
    size += sum(len(body) for _, body in batch.log)
    return size / 2e6 + (len(batch.expect) + len(batch.writes) + len(batch.log)) / 2000
