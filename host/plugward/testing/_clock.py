"""Time that moves only when a test says so."""

from datetime import UTC, datetime, timedelta

from plugward.sdk import UsageError


class Clock:
    """What `ctx.now`, `api.now()` and every expiry read. Deadlines and sleeps use real time."""

    def __init__(self, now: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self.set(now)

    def __call__(self) -> datetime:
        return self.now

    def __repr__(self) -> str:
        return f"<Clock at {self.now.isoformat()}>"

    def set(self, now: datetime) -> None:
        if now.tzinfo is None:
            raise UsageError(f"the clock needs a datetime with a time zone, not {now!r}")
        self.now = now.astimezone(UTC)

    def advance(
        self, seconds: float = 0, *, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        self.now += timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
