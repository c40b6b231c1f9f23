"""Remembering that state was written by something that the log does not hold.

The log holds what checks, after-hooks and operators did, and a replay can rebuild no other state.
Each decision that rests on such state says so in its record. Work names itself once, in
`Draft.author`, and the rest happens here.
"""

import zlib
from collections.abc import Iterable

from plugward.host._model.layout import KeyedEntry, Session, Value


def mark_session(session: Session, author: str | None) -> None:
    session.edited = session.edited or author


def unmark_session(session: Session) -> None:
    session.edited = None


def author_of(session: Session) -> str | None:
    """What first wrote its state outside a check."""
    return session.edited


def marked(value: Value, previous: Value | None, author: str | None) -> KeyedEntry:
    """A keyed value as it is stored. Once a key was written outside a check, it stays marked."""
    edited = author is not None or (previous is not None and previous.edited)
    return KeyedEntry(value.version, value.json, edited)


def author_among(read: Iterable[Value | None]) -> str | None:
    """What wrote any of these keyed values, if no check did."""
    return "a plugin" if any(value and value.edited for value in read) else None


def checksum(value: Value | None) -> int | None:
    return None if value is None else zlib.crc32(value.json)
