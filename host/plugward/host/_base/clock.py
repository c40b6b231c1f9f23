"""The host's time, and ids that sort by it."""

import itertools
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from plugward.sdk import UsageError

TimeSource = Callable[[], datetime | float]

SKEW = timedelta(minutes=1)
"""By which another worker's clock may be ahead without being wrong."""

_DOUBT_A_JUMP_FOR = 3600.0  # seconds


class Clock:
    def __init__(self, source: TimeSource | None) -> None:
        self.now: Callable[[], datetime] = (
            partial(datetime.now, UTC) if source is None else lambda: as_utc(source(), "the clock")
        )
        self.is_systems = source is None
        self._trusted: tuple[datetime, float] | None = None
        self._doubted_since: float | None = None
        self.reseed()

    def steady_now(self) -> datetime:
        """The time by which to remove things: a jump ahead counts only once it has lasted an hour.

        Until then this goes on from the last reading that agreed with the time that had passed. A
        clock that the embedder supplies is believed, since it may be meant to jump.
        """
        now, ticks = self.now(), time.monotonic()
        if self.is_systems and self._trusted is not None:
            expected = self._trusted[0] + timedelta(seconds=ticks - self._trusted[1])
            if now > expected + SKEW:
                self._doubted_since = self._doubted_since or ticks
                if ticks < self._doubted_since + _DOUBT_A_JUMP_FOR:
                    return expected
        self._trusted, self._doubted_since = (now, ticks), None
        return now

    def reseed(self) -> None:
        """Called at each start, since workers may have been forked from one constructed host."""
        self._serials = itertools.count(secrets.randbits(47))

    def new_id(self, now: datetime) -> str:
        """A unique id that sorts by time."""
        return f"{id_floor(now)}{next(self._serials):012x}"


def id_floor(moment: datetime) -> str:
    """Sorts after every id made before `moment`, and before the rest."""
    return f"{max(0, int(moment.timestamp() * 1000)):011x}"


def time_of(id: str) -> datetime:
    """When an id was made."""
    return datetime.fromtimestamp(int(id[:-12], 16) / 1000, UTC)


def as_utc(moment: object, what: str) -> datetime:
    if isinstance(moment, datetime) and moment.tzinfo is not None:
        with suppress(OverflowError):  # on the calendar's first or last day
            return moment.astimezone(UTC)
    if isinstance(moment, int | float) and 0 <= moment < 1e11:
        return datetime.fromtimestamp(moment, UTC)
    raise UsageError(f"{what} must be a datetime with a time zone, or epoch seconds: {moment!r}")
