"""Times, as an operator types them."""

import re
from datetime import UTC, datetime, timedelta

import typer

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_moment(text: str | None, option: str) -> datetime | None:
    """An age such as `90m`, or an ISO 8601 time. Without a zone it is UTC, as all shown are."""
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "give an age such as 90m, 12h or 7d, or a time such as 2030-01-31T09:00Z",
            param_hint=option,
        ) from None
