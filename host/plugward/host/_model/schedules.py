"""Cron schedules. No I/O."""

from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, takewhile

from plugward.sdk import MissingExtraError, PluginError


class Schedule:
    """Five fields, or six with seconds first, and then a time zone. Without one it is in UTC."""

    def __init__(self, text: object, what: str) -> None:
        from zoneinfo import ZoneInfo  # slow to import, and most hosts have no schedule

        try:
            from cronsim import CronSim, CronSimError
        except ImportError as error:
            raise MissingExtraError.of("cron", f"`every` of {what}") from error
        words = text.split() if isinstance(text, str) else []
        has_zone = len(words) > 5 and _is_a_name(words[-1])
        try:
            self._zone = ZoneInfo(words.pop()) if has_zone else UTC
            self._times = partial(CronSim, " ".join(words))
            next(self._times(datetime.now(UTC), False))
        except (CronSimError, KeyError, ValueError, OSError, StopIteration) as error:
            example = 'write a cron expression and a time zone, such as "0 9 * * 1-5 Europe/Paris"'
            raise PluginError(f"`every` of {what} is {text!r}: {error}; {example}") from None

    def latest(self, after: datetime, now: datetime) -> datetime | None:
        """The last tick between the two. Those that were missed before it are left out."""
        ticks = (tick.astimezone(UTC) for tick in self._times(after.astimezone(self._zone), False))
        due = list(islice(takewhile(lambda tick: tick <= now, (t for t in ticks if t > after)), 2))
        if len(due) < 2:
            return due[0] if due else None
        start = (now + timedelta(seconds=1)).astimezone(self._zone)
        earlier = (tick.astimezone(UTC) for tick in self._times(start, True))
        return max(due[1], next(tick for tick in earlier if tick <= now))


def _is_a_name(word: str) -> bool:
    """And not the last of six fields, which is a day of the week."""
    days = "sun", "mon", "tue", "wed", "thu", "fri", "sat"
    return word[0].isalpha() and not (word[:3].lower() in days and not word[3:5].isalpha())
