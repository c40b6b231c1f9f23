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
_SETTINGS = (
    "lock_timeout = '2s'",
    "statement_timeout = '60s'",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "jit = off",
    "plan_cache_mode = force_generic_plan",
)
_FOR_THE_SESSION = "SET default_transaction_isolation = 'read committed';" + "".join(
    f"SET {setting};" for setting in _SETTINGS
)
_FOR_ONE_QUERY = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
    + "".join(f"SET LOCAL {setting};" for setting in _SETTINGS)
    + "SELECT pg_is_in_recovery();"
)
# What the server says when a table, column or procedure of ours is gone, or its files are hurt.
_DAMAGE = (
    errors.UndefinedTable,
    errors.UndefinedColumn,
    errors.UndefinedFunction,
    errors.InvalidSchemaName,
    errors.WrongObjectType,
    errors.DatatypeMismatch,
    errors.InvalidColumnReference,
    errors.IntegrityError,
    errors.DataCorrupted,
    errors.IndexCorrupted,
    errors.UndefinedFile,
)


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """In autocommit: every statement stands alone, so the server never waits for us."""

    is_pooled = False
    """Whether a pooler stands between us and the server. Each statement may then run in another
    session, which others use too, so nothing may be set, prepared or listened for in it."""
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

    @classmethod
    def connect(cls, conninfo: str = "", **kwargs: Any) -> Self:
        """A pool takes no connection from outside, so it gets the `ready` ones through this."""
        ready: list[Self] = kwargs.pop("ready", [])
        return ready.pop() if ready else super().connect(conninfo, **kwargs)

    @staticmethod
    def arguments(address: Address) -> dict[str, Any]:
        return {**address.parameters, "autocommit": True, "prepare_threshold": 2}

    def configure(self, address: Address) -> None:
        if self._schema:  # it was `ready`
            return
        self._schema = f'"{address.schema}"'  # an Address admits no quote
        # A pooler makes up the process id that it gives its client.
        self.is_pooled = self.run("SELECT pg_backend_pid()") != [(self.info.backend_pid,)]
        if self.is_pooled:
            self.prepare_threshold = None
        else:
            self.run(_FOR_THE_SESSION)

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
        if not self.is_pooled or statement.lstrip().startswith(b"CALL"):  # which sets its own
            return self.execute(statement, values, binary=values is not None)
        # Statements in one message are one transaction, and cost one round trip.
        cursor = psycopg.ClientCursor(self).execute(_FOR_ONE_QUERY.encode() + statement, values)
        for _ in range(1 + len(_SETTINGS)):
            cursor.nextset()
        # libpq asks only on connecting, and a pooler keeps its clients when its server changes.
        if cursor.fetchone() != (False,):
            self.pgconn.finish()
            raise psycopg.OperationalError("the pooler leads to a standby")
        while cursor.nextset():
            pass
        return cursor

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
    if isinstance(error, _DAMAGE):
        return damaged(address, cause)
    return StoreError(f"the store {address} is unavailable ({' '.join(cause.split())})")


def damaged(address: Address, cause: str) -> StoreError:
    message = f"the store {address} is damaged ({cause}); restore a backup"
    return StoreError(message, code="store_damaged")
