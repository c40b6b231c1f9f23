"""JSON as JavaScript writes it: with lone surrogates, and times in several forms."""

import hashlib
import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

Object = dict[str, Any]

OURS = "__plugward"
"""In an exported entry or event: what OpenClaw has no field for. No slot can take this name."""

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_COUNT = re.compile(r"\s*\d{9,13}(?:\.\d+)?\s*")  # eight digits are a day of ISO 8601
_SURROGATE = re.compile("[\ud800-\udfff]")


def loads(text: str) -> Any:
    """Raises `ValueError`."""
    try:
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(text, parse_float=finite, parse_constant=finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def dumps(value: object, *, sort: bool = False) -> str:
    try:
        return msgspec.json.encode(value, order="sorted" if sort else None).decode()
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), sort_keys=sort)


def pretty(value: object) -> str:
    try:
        return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    except UnicodeEncodeError:
        return json.dumps(value, indent=2)


def digest(*values: object) -> str:
    return hashlib.sha256(dumps(values, sort=True).encode()).hexdigest()[:24]


def mended(value: Any) -> Any:
    """`value` itself, or a copy with U+FFFD for each lone surrogate, which no store can hold."""
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    return value


def as_object(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str | None:
    return value if isinstance(value, str) and value.strip() else None


def time_of(*candidates: object) -> datetime | None:
    """The first valid time: epoch seconds or milliseconds, or ISO 8601 (UTC if it has no zone)."""
    for value in candidates:
        with suppress(ValueError, OverflowError):
            if isinstance(value, str) and _COUNT.fullmatch(value):
                value = float(value)
            if isinstance(value, str):
                moment = datetime.fromisoformat(value.strip().upper().removesuffix("UTC").rstrip())
                moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
            elif isinstance(value, int | float) and not isinstance(value, bool):
                moment = EPOCH + timedelta(milliseconds=value * 1000 if value < 1e11 else value)
            else:
                continue
            if moment > EPOCH:
                return moment
    return None


def from_milliseconds(value: object) -> datetime | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        with suppress(OverflowError):
            return EPOCH + timedelta(milliseconds=value)
    return None


def milliseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(milliseconds=1)


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
