"""From a table's rows to records and log entries, each checked against its checksum.

A row is `(key, revision, value, checksum)` or `(position, id, body, checksum)`. In format 1 it has
no fourth column, and until the upgrade reaches it that column is NULL.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn
from zlib import crc32

from plugward.sdk import StoreError
from plugward.stores._protocol import LogEntry, Record

Row = Sequence[Any]


def checksum(name: str, value: bytes) -> int:
    """It covers the key or id too, so that a value under the wrong name is damage as well."""
    return crc32(value, crc32(name.encode()))


def is_sound(name: object, value: object, expected: int | None) -> bool:
    if not (isinstance(name, str) and isinstance(value, bytes)):
        return False  # in SQLite a flipped bit can change a column's type
    return expected is None or checksum(name, value) == expected


def records(rows: Iterable[Row]) -> dict[str, Record]:
    return {
        row[0]: Record(row[1], row[2])
        if is_sound(row[0], row[2], row[3] if len(row) > 3 else None)
        else _DamagedRecord.of(row[0], row[1])
        for row in rows
    }


def entries(rows: Iterable[Row]) -> list[LogEntry]:
    return [
        LogEntry(row[0], row[1], row[2])
        if is_sound(row[1], row[2], row[3] if len(row) > 3 else None)
        else _DamagedEntry(row[0], row[1], b"")
        for row in rows
    ]


def mismatch(what: str, name: object) -> str:
    return f"the {what} {name!r} does not match its checksum"


def _refuse(what: str, name: object) -> NoReturn:
    message = f"the store is damaged ({mismatch(what, name)}); restore a backup"
    raise StoreError(message, code="store_damaged")


# These raise when their content is used, and not when they are read. One read often serves many
# callers, and a damaged record must fail only those that need it.


class _DamagedRecord(Record):
    key: str

    @classmethod
    def of(cls, key: str, revision: int) -> Record:
        record = cls(revision, b"")
        record.key = key
        return record

    @property
    def value(self) -> bytes:
        _refuse("record", self.key)

    def __iter__(self) -> Iterator[Any]:
        _refuse("record", self.key)


class _DamagedEntry(LogEntry):
    @property
    def body(self) -> bytes:
        _refuse("log entry", self.id)

    def __iter__(self) -> Iterator[Any]:
        _refuse("log entry", self.id)
