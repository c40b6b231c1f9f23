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
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

_STEPS = 50  # charges within a fiftieth of the window are merged, which keeps the state small
_LEAST_SKEW = 60.0  # seconds by which workers' clocks may differ, even under a shorter window
_NOTICED = " (as noticed)"
_MARKS = " (marks)"

_EXACT = decimal.Context(prec=decimal.MAX_PREC)
add, subtract = _EXACT.add, _EXACT.subtract
ZERO = Decimal(0)
_amount = attrgetter("amount")


class Charge(Struct, array_like=True):
    at: float
    amount: Decimal


Spent = dict[str, list[Charge | str]]
"""The charges, by the id of the limit. If they have marks, a list of those lies beside them."""


class Entry(Struct):
    """A charge, while it is worked on."""

    at: float
    amount: Decimal
    mark: str | None = None
    """By which a report finds the entry that holds its charge, or a repeated call its row."""
    noticed_at: float | None = None
    """Set once `at` was found to lie far in the future. It may then have been made at either time,
    since nobody can tell which of the two readings was wrong."""


def entries_of(spent: Spent, id: str) -> list[Entry]:
    entries = [Entry(c.at, c.amount) for c in spent.get(id, ()) if isinstance(c, Charge)]
    if marks := spent.get(id + _MARKS):
        for entry, mark in zip(entries, marks, strict=False):
            entry.mark = str(mark) or None
    if id + _NOTICED in spent:
        for entry, noticed in zip(entries, _charges(spent, id + _NOTICED), strict=False):
            entry.noticed_at = noticed.at
    return entries


def with_entries(spent: Spent, id: str, entries: list[Entry]) -> Spent:
    """The charges that were noticed come first. A second list has them again, at that time."""
    charges: list[Charge | str] = []
    noticed: list[Charge | str] = []
    marks: list[Charge | str] = []
    for entry in entries:
        place = len(charges) if entry.noticed_at is None else len(noticed)
        charges.insert(place, Charge(entry.at, entry.amount))
        marks.insert(place, entry.mark or "")
        if entry.noticed_at is not None:
            noticed.append(Charge(entry.noticed_at, entry.amount))
    spent = spent | {id: charges, id + _NOTICED: noticed, id + _MARKS: marks if any(marks) else []}
    return {name: listed for name, listed in spent.items() if listed}


def is_over(windows: Mapping[str, float], spent: Spent, now: datetime) -> bool:
    """Whether every charge has left its limit's window.

    What a limit without a window has counted never has. Nor has the count of a limit that this
    host does not know, which another host may be enforcing.
    """
    return all(
        charge.at <= now.timestamp() - windows.get(id.removesuffix(_NOTICED), math.inf)
        for id in spent
        for charge in _charges(spent, id)
    )


def _charges(spent: Spent, id: str) -> list[Charge]:
    return [charge for charge in spent.get(id, []) if isinstance(charge, Charge)]


def total(charges: list[Entry]) -> Decimal:
    return reduce(add, map(_amount, charges), ZERO)


def adjusted(charges: list[Entry], mark: str, change: Decimal) -> list[Entry]:
    """With `change` added to the entry of that mark, which goes if nothing is left of it."""
    changed = (replace(c, amount=add(c.amount, change)) if c.mark == mark else c for c in charges)
    return [charge for charge in changed if charge.amount > 0 or charge.mark != mark]


def _merged(old: Entry, new: Entry) -> Entry:
    """It expires with the later of the two, so a window never counts too little."""
    noticed_at = new.noticed_at and max(new.noticed_at, old.noticed_at or 0)
    return Entry(max(old.at, new.at), add(old.amount, new.amount), old.mark or new.mark, noticed_at)


class Forever:
    """In place of a `Window`, for a limit that has none."""

    def counted(self, charges: list[Entry], now: float) -> list[Entry]:
        return charges

    def with_one_more(self, charges: list[Entry], new: Entry) -> list[Entry]:
        return [reduce(_merged, [*charges, new])]

    def releases(self, charges: list[Entry], now: float) -> list[tuple[float, Decimal]]:
        return []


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

    def with_one_more(self, charges: list[Entry], new: Entry) -> list[Entry]:
        """`new` is dated now. The entry that holds it comes last."""
        now = new.at
        ahead = [c for c in charges if self._is_far_ahead(c, now) and c.noticed_at is None]
        horizon = self._kept_since(charges, now) - self._seconds
        kept = [
            replace(c, noticed_at=now) if c in ahead else c
            for c in charges
            if c in ahead or self._time_of(c, now) > horizon
        ]
        # The new charge expires no sooner than the others, whichever clock is right.
        if ahead:
            new = replace(new, at=max(c.at for c in ahead), noticed_at=now)
        else:
            new = replace(
                new, at=max([now, *(c.at for c in kept if not self._is_far_ahead(c, now))])
            )
        step = self._step_of(new)
        for index, charge in enumerate(kept):
            if self._step_of(charge) == step:
                return [*kept[:index], *kept[index + 1 :], _merged(charge, new)]
        return [*kept, new]

    def releases(self, charges: list[Entry], now: float) -> list[tuple[float, Decimal]]:
        """When each charge that counts now stops counting, the soonest first."""
        counted = self.counted(charges, now)
        return sorted((self._time_of(c, now) + self._seconds, c.amount) for c in counted)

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

    def _step_of(self, charge: Entry) -> tuple[float, float | None]:
        return charge.at // self._step, charge.noticed_at and charge.noticed_at // self._step
