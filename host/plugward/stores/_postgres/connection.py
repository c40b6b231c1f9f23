"""One connection, which never waits for ever, and the names for what goes wrong on it."""

import time
from typing import Any, Self, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Params, PQGen

from plugward.sdk import StoreError
from plugward.stores._postgres.address import Address

T = TypeVar("T")

PATIENCE = 5.0
"""Seconds of silence after which a server counts as gone."""

_UPKEEP_TIME = 25.0

# Every statement of ours goes by an index. Left to choose, the planner would scan tables that are
# new and small, and keep that plan while they grow.
_SETTINGS = """
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '2s';
    SET statement_timeout = '60s';
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off;
    SET plan_cache_mode = force_generic_plan;
"""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """In autocommit: every statement stands alone, so the server never waits for us."""

    _schema = ""
    _patience = PATIENCE

    @classmethod
    def to(cls, address: Address) -> Self:
        connection = cls.connect(**cls.arguments(address))
        try:
            connection.configure(address)
        except BaseException:
            connection.close()
            raise
        return connection

    @staticmethod
    def arguments(address: Address) -> dict[str, Any]:
        return {**address.parameters, "autocommit": True, "prepare_threshold": 2}

    def configure(self, address: Address) -> None:
        self._schema = f'"{address.schema}"'  # an Address admits no quote
        self.run(_SETTINGS)

    def run(
        self, query: str, values: Params | None = None, *, extra_time: float = 0
    ) -> list[tuple[Any, ...]]:
        """The rows of a query, in which `{schema}` stands for the store's."""
        cursor = self._execute(query, values, extra_time)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else []

    def change(self, statement: str, values: Params) -> int:
        """Like `run`, for upkeep that may take a while. Counts the rows that it changed."""
        return self._execute(statement, values, _UPKEEP_TIME).rowcount

    def _execute(self, query: str, values: Params | None, extra_time: float) -> psycopg.Cursor[Any]:
        self._patience = PATIENCE + extra_time
        statement = query.replace("{schema}", self._schema).encode()
        return self.execute(statement, values, binary=values is not None)

    def require_alive(self) -> None:
        """Raise if the server hung up while we were idle. This sends nothing and never waits."""
        self.pgconn.consume_input()  # its last words, if any
        self.pgconn.consume_input()  # the end of the stream

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._until_silence(gen), *args, **kwargs)

    def _until_silence(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg resumes `steps` ten times a second, with a false value if nothing has moved.

        TCP's own timeouts would not do: the kernel of a frozen server still acknowledges.
        """
        heard = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self._patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError("the server stopped answering")
                wanted = steps.send(ready)
        except StopIteration as stop:
            result: T = stop.value
            return result


def explain(address: Address, error: psycopg.Error) -> StoreError:
    """Never chain `error` to the result: its `pgconn` holds the password."""
    cause = error.diag.message_primary or str(error).strip().split("\n")[0]
    # The third is what a full lock table raises.
    if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected | errors.OutOfMemory):
        return StoreError(f"the store {address} is busy ({cause}); try again", code="busy")
    if isinstance(error, errors.InsufficientPrivilege):
        return StoreError(f"the store {address} cannot be used ({cause}); check the role's rights")
    # Our statements are fixed, so one that the server cannot follow means that the schema is hurt.
    hurt = (
        errors.DataCorrupted | errors.IndexCorrupted | errors.UndefinedFile | errors.IntegrityError
    )
    if isinstance(error, hurt) or (error.sqlstate or "").startswith(("42", "3F")):
        return damaged(address, cause)
    return StoreError(f"the store {address} is unavailable ({' '.join(cause.split())})")


def damaged(address: Address, cause: str) -> StoreError:
    message = f"the store {address} is damaged ({cause}); restore a backup"
    return StoreError(message, code="store_damaged")
