"""What a limit has counted, and which of it lies within a sliding window.

A clock can be wrong, in either direction. A wrong reading must not stop the window from refilling
once it is corrected, nor erase what was really spent.
"""

import decimal
import math
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import reduce

from msgspec import Struct

_STEPS = 50  # charges within a fiftieth of the window are merged, which keeps the state small
_LEAST_SKEW = 60.0  # seconds by which workers' clocks may differ, even under a shorter window
_NOTICED = " (as noticed)"

add = decimal.Context(prec=decimal.MAX_PREC).add


class Charge(Struct, array_like=True):
    at: float
    amount: Decimal


Spent = dict[str, list[Charge]]
"""What is stored, by the id of the limit."""


class Entry(Struct):
    """A charge, while it is worked on."""

    at: float
    amount: Decimal
    noticed_at: float | None = None
    """Set once `at` was found to lie far in the future. It may then have been made at either time,
    since nobody can tell which of the two readings was wrong."""


def entries_of(spent: Spent, id: str) -> list[Entry]:
    entries = [Entry(charge.at, charge.amount) for charge in spent.get(id, [])]
    for entry, noticed in zip(entries, spent.get(id + _NOTICED, []), strict=False):
        entry.noticed_at = noticed.at
    return entries


def with_entries(spent: Spent, id: str, entries: list[Entry]) -> Spent:
    """The charges that were noticed come first. A second list has them again, at that time."""
    noticed = [Charge(e.noticed_at, e.amount) for e in entries if e.noticed_at is not None]
    entries = sorted(entries, key=lambda entry: entry.noticed_at is None)
    result = spent | {id: [Charge(e.at, e.amount) for e in entries], id + _NOTICED: noticed}
    if not noticed:
        del result[id + _NOTICED]
    return result


def is_over(windows: Mapping[str, float], spent: Spent, now: datetime) -> bool:
    """Whether every charge has left its limit's window.

    What a limit without a window has counted never has. Nor has the count of a limit that this
    host does not know, which another host may be enforcing.
    """
    return all(
        charge.at <= now.timestamp() - windows.get(id.removesuffix(_NOTICED), math.inf)
        for id, charges in spent.items()
        for charge in charges
    )


def total(charges: list[Entry]) -> Decimal:
    return reduce(add, (charge.amount for charge in charges), Decimal(0))


def with_one_more(charges: list[Entry], cost: Decimal, now: float) -> list[Entry]:
    """For a limit without a window."""
    return [Entry(max([now, *(charge.at for charge in charges)]), add(total(charges), cost))]


class Window:
    def __init__(self, seconds: float, started_at: float) -> None:
        self._seconds, self._step = seconds, seconds / _STEPS
        self._skew = max(seconds, _LEAST_SKEW)
        self._started_at = started_at
        self._behind_since: float | None = None

    def counted(self, charges: list[Entry], now: float) -> list[Entry]:
        """A charge from the far future is left out, unless it is `now` that looks wrong."""
        doubt_now = self._is_doubtful(now)
        return [
            charge
            for charge in charges
            if self._holds(charge.at, now)
            or self._holds(charge.noticed_at, now)
            or (doubt_now and self._is_far_ahead(charge, now))
        ]

    def with_one_more(self, charges: list[Entry], cost: Decimal, now: float) -> list[Entry]:
        ahead = [c for c in charges if self._is_far_ahead(c, now) and c.noticed_at is None]
        horizon = self._kept_since(charges, now) - self._seconds
        kept = [
            Entry(c.at, c.amount, now) if c in ahead else c
            for c in charges
            if c in ahead or self._time_of(c, now) > horizon
        ]
        # The new charge expires no sooner than the others, whichever clock is right.
        latest = max([now, *(c.at for c in kept if not self._is_far_ahead(c, now))])
        new = Entry(max(c.at for c in ahead), cost, now) if ahead else Entry(latest, cost)
        return self._merged([*kept, new])

    def _holds(self, moment: float | None, now: float) -> bool:
        return moment is not None and now - self._seconds < moment <= now + self._skew

    def _is_far_ahead(self, charge: Entry, now: float) -> bool:
        return charge.at > now + self._skew

    def _time_of(self, charge: Entry, now: float) -> float:
        if charge.noticed_at is not None and self._is_far_ahead(charge, now):
            return charge.noticed_at
        return charge.at

    def _is_doubtful(self, now: float) -> bool:
        """True for the first window of a run of readings from before this host started."""
        if now >= self._started_at - self._skew:
            self._behind_since = None
            return False
        self._behind_since = min(now, self._behind_since or now)
        return now < self._behind_since + self._seconds

    def _kept_since(self, charges: list[Entry], now: float) -> float:
        """After a gap, the window before it is kept too, in case it was a jump of the clock."""
        times = (self._time_of(charge, now) for charge in charges)
        before = max((at for at in times if at // self._step < now // self._step), default=now)
        return now if now - before < 2 * self._step else before

    def _merged(self, charges: list[Entry]) -> list[Entry]:
        """Merged charges expire with the latest of them, so the window never counts too little."""
        steps: dict[tuple[float, float | None], Entry] = {}
        for charge in charges:
            noticed_at = charge.noticed_at
            step = charge.at // self._step, noticed_at and noticed_at // self._step
            if other := steps.get(step):
                noticed_at = noticed_at and max(noticed_at, other.noticed_at or 0)
                amount = add(other.amount, charge.amount)
                charge = Entry(max(charge.at, other.at), amount, noticed_at)
            steps[step] = charge
        return list(steps.values())
