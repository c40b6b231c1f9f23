"""The store's tables: creating them once, and refusing what is not ours or is too new."""

from importlib import resources

from psycopg import errors

from plugward.sdk import StoreError
from plugward.stores import _refusals
from plugward.stores._postgres.address import Address
from plugward.stores._postgres.connection import Connection, damaged
from plugward.stores._protocol import FORMAT_VERSION

_PARTS = {"store_format", "records", "log", "receipts", "commit_batch", "settle", "await_appends"}
_OLDEST_SERVER = 14
_CREATION_TRIES = 5
_PAGE = 256

_CONTENTS = """
    SELECT array(
        SELECT relname::text FROM pg_class
        WHERE relname = ANY (%(parts)s::name[]) AND relnamespace = schema.oid
        UNION ALL
        SELECT proname::text FROM pg_proc
        WHERE proname = ANY (%(parts)s::name[]) AND pronamespace = schema.oid
    ) FROM pg_namespace AS schema WHERE nspname = %(schema)s
"""


def prepare(connection: Connection, address: Address, *, create: bool) -> None:
    """Make sure that there is a store to use. Any number of processes may do this at once."""
    _check_server(connection, address)
    found = _contents(connection, address)
    if not found and not create:
        raise _refusals.no_store(address)
    for tries_left in reversed(range(_CREATION_TRIES)):
        if found:
            break
        script = resources.files(__package__).joinpath("schema.sql").read_text("utf-8")
        try:
            # Even with IF NOT EXISTS, this would need a right that a schema's owner may lack.
            connection.run("CREATE SCHEMA {schema};" * (found is None) + script)
        except (
            errors.UniqueViolation,
            errors.DuplicateSchema,
            errors.DuplicateTable,
            errors.DuplicateObject,
            errors.LockNotAvailable,
        ):  # another process is ahead, and its tables appear all at once
            if not tries_left:
                raise
        found = _contents(connection, address)
    _check_format(connection, address, found or set())
    if connection.run("SELECT FROM {schema}.records WHERE key = %s", [_refusals.COPY_MARK]):
        raise _refusals.unfinished_copy(address, f"drop the schema {address.schema}")


def recheck(connection: Connection, address: Address) -> None:
    """After an outage. A store that has vanished is not made again: it would read as empty."""
    _check_format(connection, address, _contents(connection, address) or set())


def verify(connection: Connection, address: Address) -> None:
    """Have the server read every row and value, a page to a statement."""
    recheck(connection, address)
    for table, column, content, start in (
        ("records", "key", "value", ""),
        ("log", "position", "body", 0),
    ):
        query = f"""
            SELECT max({column}), count(sha256({content})) FROM (
                SELECT * FROM {{schema}}.{table} WHERE {column} > %s ORDER BY {column} LIMIT {_PAGE}
            ) AS page
        """
        while start is not None:
            [(start, _)] = connection.run(query, [start])
    if connection.run("""
        SELECT FROM {schema}.log_position_seq WHERE (SELECT max(position) FROM {schema}.log)
            > last_value - (NOT is_called)::integer
    """):
        raise damaged(address, "the log's sequence is behind the log")


def _check_server(connection: Connection, address: Address) -> None:
    if (version := connection.info.server_version // 10_000) < _OLDEST_SERVER:
        message = f"{address} runs PostgreSQL {version}; Plugward needs {_OLDEST_SERVER} or newer"
        raise StoreError(message)
    encoding = connection.info.parameter_status("server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):  # the second keeps UTF-8 as it is
        raise StoreError(f"{address} is encoded in {encoding}; create the database as UTF8")


def _contents(connection: Connection, address: Address) -> set[str] | None:
    """Which parts of a store the schema holds, or `None` if there is no such schema."""
    rows = connection.run(_CONTENTS, {"schema": address.schema, "parts": list(_PARTS)})
    return set(rows[0][0]) if rows else None


def _check_format(connection: Connection, address: Address, found: set[str]) -> None:
    if found and "store_format" not in found:
        raise StoreError(
            f"{address} is not a Plugward store, or is damaged: it has {', '.join(sorted(found))}"
            " but no store_format; name another schema with ?schema=NAME, or restore a backup",
            code="store_damaged",
        )
    if found:
        [(version,)] = connection.run("SELECT max(version) FROM {schema}.store_format")
        if version is None:
            raise damaged(address, "store_format is empty")
        if version > FORMAT_VERSION:  # first, since a later format may have other parts
            raise _refusals.too_new(address, version)
    if missing := _PARTS - found:
        raise damaged(address, f"missing: {', '.join(sorted(missing))}")
