"""What a limit has counted, and which of it lies within a sliding window.

A clock can be wrong, in either direction. A wrong reading must not stop the window from refilling
once it is corrected, nor erase what was really spent.
"""

import decimal
from decimal import Decimal
from functools import reduce

from msgspec import Struct, convert

_STEPS = 50  # charges within a fiftieth of the window are merged, which keeps the state small
_LEAST_SKEW = 60.0  # seconds by which workers' clocks may differ, even under a shorter window

add = decimal.Context(prec=decimal.MAX_PREC).add


class Charge(Struct, array_like=True):
    at: float
    amount: Decimal
    noticed_at: float | None = None
    """Set once `at` was found to lie far in the future. It may then have been made at either time,
    since nobody can tell which of the two readings was wrong."""


Row = tuple[float | str, ...]
"""A charge as it is stored: a pair, or three items once it has a `noticed_at`."""


def from_rows(rows: list[Row]) -> list[Charge]:
    return convert(rows, list[Charge])


def to_rows(charges: list[Charge]) -> list[Row]:
    return [
        (c.at, str(c.amount)) if c.noticed_at is None else (c.at, str(c.amount), c.noticed_at)
        for c in charges
    ]


def total(charges: list[Charge]) -> Decimal:
    return reduce(add, (charge.amount for charge in charges), Decimal(0))


def with_one_more(charges: list[Charge], cost: Decimal, now: float) -> list[Charge]:
    """For a limit without a window."""
    return [Charge(max([now, *(charge.at for charge in charges)]), add(total(charges), cost))]


class Window:
    def __init__(self, seconds: float, started_at: float) -> None:
        self._seconds, self._step = seconds, seconds / _STEPS
        self._skew = max(seconds, _LEAST_SKEW)
        self._earliest = started_at
        self._stepped_back = False

    def counted(self, charges: list[Charge], now: float) -> list[Charge]:
        """A charge from the far future is left out, unless it is `now` that looks wrong."""
        doubt_now = self._is_doubtful(now)
        return [
            charge
            for charge in charges
            if self._holds(charge.at, now)
            or self._holds(charge.noticed_at, now)
            or (doubt_now and self._is_far_ahead(charge, now))
        ]

    def with_one_more(self, charges: list[Charge], cost: Decimal, now: float) -> list[Charge]:
        ahead = [c for c in charges if self._is_far_ahead(c, now) and c.noticed_at is None]
        horizon = self._kept_since(charges, now) - self._seconds
        kept = [
            Charge(c.at, c.amount, now) if c in ahead else c
            for c in charges
            if c in ahead or self._time_of(c, now) > horizon
        ]
        # The new charge expires no sooner than the others, whichever clock is right.
        latest = max([now, *(c.at for c in kept if not self._is_far_ahead(c, now))])
        new = Charge(max(c.at for c in ahead), cost, now) if ahead else Charge(latest, cost)
        return self._merged([*kept, new])

    def _holds(self, moment: float | None, now: float) -> bool:
        return moment is not None and now - self._seconds < moment <= now + self._skew

    def _is_far_ahead(self, charge: Charge, now: float) -> bool:
        return charge.at > now + self._skew

    def _time_of(self, charge: Charge, now: float) -> float:
        if charge.noticed_at is not None and self._is_far_ahead(charge, now):
            return charge.noticed_at
        return charge.at

    def _is_doubtful(self, now: float) -> bool:
        """True for one window after the clock has stepped back beyond all its earlier readings."""
        if now < self._earliest - self._skew:
            self._earliest, self._stepped_back = now, True
        return self._stepped_back and now < self._earliest + self._seconds

    def _kept_since(self, charges: list[Charge], now: float) -> float:
        """After a gap, the window before it is kept too, in case it was a jump of the clock."""
        times = (self._time_of(charge, now) for charge in charges)
        before = max((at for at in times if at // self._step < now // self._step), default=now)
        return now if now - before < 2 * self._step else before

    def _merged(self, charges: list[Charge]) -> list[Charge]:
        """Merged charges expire with the latest of them, so the window never counts too little."""
        steps: dict[tuple[float, float | None], Charge] = {}
        for charge in charges:
            noticed_at = charge.noticed_at
            step = charge.at // self._step, noticed_at and noticed_at // self._step
            if other := steps.get(step):
                noticed_at = noticed_at and max(noticed_at, other.noticed_at or 0)
                amount = add(other.amount, charge.amount)
                charge = Charge(max(charge.at, other.at), amount, noticed_at)
            steps[step] = charge
        return list(steps.values())
