"""Times, as an operator types them."""

from contextlib import suppress
from datetime import UTC, datetime

import click

from plugward._files import span_of


def parse_moment(text: str | None, option: str) -> datetime | None:
    """An age such as `90m`, or an ISO 8601 time. Without a zone it is UTC, as all shown are."""
    if text is None:
        return None
    try:
        if (age := span_of(text)) is not None:
            return datetime.now(UTC) - age
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give an age such as 90m, 12h or 7d, or a time such as 2030-01-31T09:00Z",
            param_hint=option,
        ) from None


def parse_seconds(text: str, option: str) -> float:
    with suppress(OverflowError):
        if span := span_of(text):
            return span.total_seconds()
    raise click.BadParameter("give a length of time such as 90s, 30m or 8h", param_hint=option)
