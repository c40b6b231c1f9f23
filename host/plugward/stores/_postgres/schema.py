"""The store's tables: creating and reshaping them, and refusing what is not ours or too new."""

from importlib import resources
from typing import Any

from psycopg import errors

from plugward.sdk import StoreError
from plugward.stores import _refusals
from plugward.stores._postgres.address import Address
from plugward.stores._postgres.connection import Connection, damaged
from plugward.stores._protocol import FORMAT_VERSION
from plugward.stores._sql import rows

_PARTS = {"store_format", "records", "log", "receipts", "commit_batch", "settle", "await_appends"}
_PARTS_OF_FORMAT_2 = {"log_labels", "log_spans", "upkeep"}
_COLUMNS = {"records": ("key", "key", "value"), "log": ("position", "id", "body")}
"""For each table: its primary key, and the name and the value that a checksum covers."""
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


def prepare(connection: Connection, address: Address, *, create: bool) -> int:
    """Make sure that there is a store, and return its format. Many may do this at once."""
    _check_server(connection, address)
    found = _contents(connection, address)
    if not found and not create:
        raise _refusals.no_store(address)
    for tries_left in reversed(range(_CREATION_TRIES)):
        if found:
            break
        script = _script("schema.sql") + _script("format2.sql")
        script += "UPDATE {schema}.upkeep SET upgrading = false"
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
    version = _check_format(connection, address, found or set())
    if connection.run("SELECT FROM {schema}.records WHERE key = %s", [_refusals.COPY_MARK]):
        raise _refusals.unfinished_copy(address, f"drop the schema {address.schema}")
    return version


def reshape(connection: Connection, address: Address) -> None:
    try:
        connection.run(_script("format2.sql"))
    except errors.UndefinedColumn:  # another process has renamed it, and so done the rest too
        connection.run("UPDATE {schema}.store_format SET version = 2 WHERE version < 2")
        recheck(connection, address)


def add_checksums(connection: Connection, table: str, after: object) -> tuple[object, int]:
    key, name, value = _COLUMNS[table]
    # Of a row that another process has done, the value need not travel.
    page = _page(connection, table, after, f"CASE WHEN checksum IS NULL THEN {value} END")
    sums = {row[0]: rows.checksum(row[1], row[2]) for row in page if row[2] is not None}
    if sums:
        statement = f"""
            UPDATE {{schema}}.{table} AS old SET checksum = given.checksum
            FROM unnest(%b::{"text" if key == name else "bigint"}[], %b::bigint[])
                AS given (name, checksum)
            WHERE old.{key} = given.name AND old.checksum IS NULL
        """
        connection.run(statement, [list(sums), list(sums.values())])
    return page[-1][0] if page else None, len(sums)


def recheck(connection: Connection, address: Address) -> None:
    """After an outage. A store that has vanished is not made again: it would read as empty."""
    _check_format(connection, address, _contents(connection, address) or set())


def verify(connection: Connection, address: Address) -> None:
    """Read every row, and compare each value with its checksum."""
    version = _check_format(connection, address, _contents(connection, address) or set())
    for table, what in (("records", "record"), ("log", "log entry")):
        after, content = None, f"{_COLUMNS[table][2]}, {'NULL' if version == 1 else 'checksum'}"
        while page := _page(connection, table, after, content):
            after = page[-1][0]
            for _, name, value, checksum in page:
                if not rows.is_sound(name, value, checksum):
                    raise damaged(address, rows.mismatch(what, name))
    if connection.run("""
        SELECT FROM {schema}.log_position_seq WHERE (SELECT max(position) FROM {schema}.log)
            > last_value - (NOT is_called)::integer
    """):
        raise damaged(address, "the log's sequence is behind the log")


def _page(connection: Connection, table: str, after: object, content: str) -> list[tuple[Any, ...]]:
    key, name, _ = _COLUMNS[table]
    where, values = ("true", []) if after is None else (f"{key} > %s", [after])
    query = f"SELECT {key}, {name}, {content} FROM {{schema}}.{table} WHERE {where} ORDER BY 1"
    return connection.run(f"{query} LIMIT {_PAGE}", values)


def _script(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _check_server(connection: Connection, address: Address) -> None:
    if (version := connection.info.server_version // 10_000) < _OLDEST_SERVER:
        message = f"{address} runs PostgreSQL {version}; Plugward needs {_OLDEST_SERVER} or newer"
        raise StoreError(message)
    encoding = connection.info.parameter_status("server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):  # the second keeps UTF-8 as it is
        raise StoreError(f"{address} is encoded in {encoding}; create the database as UTF8")


def _contents(connection: Connection, address: Address) -> set[str] | None:
    """Which parts of a store the schema holds, or `None` if there is no such schema."""
    rows = connection.run(
        _CONTENTS, {"schema": address.schema, "parts": [*_PARTS, *_PARTS_OF_FORMAT_2]}
    )
    return set(rows[0][0]) if rows else None


def _check_format(connection: Connection, address: Address, found: set[str]) -> int:
    version: int | None = FORMAT_VERSION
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
    missing = (_PARTS if version == 1 else _PARTS | _PARTS_OF_FORMAT_2) - found
    # A second look, since another process may have upgraded the store after the first.
    if missing and (missing := missing - (_contents(connection, address) or set())):
        raise damaged(address, f"missing: {', '.join(sorted(missing))}")
    return version or FORMAT_VERSION
