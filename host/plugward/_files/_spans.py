"""Lengths of time, as people write them."""

import re
from datetime import timedelta

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def span_of(text: str) -> timedelta | None:
    """Such as `90m`. Raises `OverflowError` if it is absurdly long."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([smhdw])", text.strip())
    return timedelta(**{_UNITS[match[2]]: float(match[1])}) if match else None
