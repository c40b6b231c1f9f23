"""The settings, and how a limit is named and put into words."""

import hashlib
import re
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from plugward.sdk import ToolPatterns

Globs = str | Annotated[list[str], Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0, le=1e10, description="seconds")]
Measure = Literal["calls", "total", "concurrent", "repeats", "tokens", "usd"]

_MEASURES: tuple[Measure, ...] = ("calls", "total", "concurrent", "repeats", "tokens", "usd")
_PER = re.compile(r"session|principal|all|(?:attrs|params)(?:\.[^.=]{1,100}){1,8}")
_DEFAULT_LEASE = 600.0


class Limit(Struct, frozen=True, kw_only=True, dict=True):
    tools: Globs | None = None
    """Every tool, unless the limit has `models`."""
    models: Globs | None = None
    when: str | None = None
    calls: Count | None = None
    param: str | None = None
    total: Decimal | None = None
    concurrent: Count | None = None
    lease: Seconds | None = None
    """After this long, a call that was never reported no longer counts as running."""
    repeats: Annotated[int, Meta(ge=1)] | None = None
    tokens: Count | None = None
    usd: Decimal | None = None
    window: Seconds | None = None
    """Only what was spent within the last `window` counts."""
    per: str = "session"
    refund_on: tuple[Literal["error", "not_run", "cancelled"], ...] = ()
    name: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    """What the spending is kept under. Set it to keep the count when `tools` change."""

    def __post_init__(self) -> None:
        if self.tools is None and self.models is None:
            structs.force_setattr(self, "tools", "*")
        if problem := _problem_with(self):
            raise ValueError(problem)

    @cached_property
    def measure(self) -> Measure:
        return next(name for name in _MEASURES if getattr(self, name) is not None)

    @cached_property
    def cap(self) -> Decimal:
        return Decimal(getattr(self, self.measure))

    @property
    def counts_for(self) -> float | None:
        """For how long a charge counts. A running call is a charge until its lease ends."""
        return self.window if self.concurrent is None else self.lease or _DEFAULT_LEASE

    @cached_property
    def settles(self) -> bool:
        """Whether a call's report can change its charge."""
        return bool(self.refund_on) or self.measure in ("concurrent", "tokens", "usd")

    @cached_property
    def id(self) -> str:
        """Made of what the limit measures, so that moving or raising it keeps its count."""
        measure = f"sum({self.param})" if self.param else self.measure
        window = f"/{self.window:.15g}s" if self.window else ""
        tools = [_sorted(self.tools)] if self.tools is not None else []
        models = [f"models {_sorted(self.models)}"] if self.models is not None else []
        per = "" if self.per == "session" else f" per {self.per}"
        when = "" if self.when is None else f" when {_short(self.when)}"
        return self.name or f"{measure}{window} of {' and '.join(tools + models)}{per}{when}"

    @cached_property
    def description(self) -> str:
        cap = plain(self.cap)
        calls = "1 call" if self.cap == 1 else f"{cap} calls"
        amount = {
            "calls": calls,
            "total": f"{cap} in {self.param}",
            "concurrent": f"{calls} at once",
            "repeats": f"{calls} in a row with the same params",
            "tokens": f"{cap} tokens",
            "usd": f"{cap} USD",
        }[self.measure]
        window = f" in {self.window:.15g} s" if self.window else ""
        whose = "in all" if self.per == "all" else f"for each {self.holder}"
        return f"at most {amount}{window} {whose}"

    @property
    def holder(self) -> str:
        """What the limit is for each of, such as "tenant"."""
        return self.per.removeprefix("attrs.").replace("params.", "value of ", 1)


class Price(Struct, frozen=True):
    """In US dollars for a million tokens. Cached input costs as other input, unless it is given."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None

    def __post_init__(self) -> None:
        if not all(price is None or _is_amount(price) for price in structs.astuple(self)):
            raise ValueError("a price must be a number, 0 or more")


class Settings(Struct):
    limits: list[Limit]
    prices: dict[str, Price] = {}
    """By a model's name or a pattern. The first that matches wins over the price table."""

    def __post_init__(self) -> None:
        ids = [limit.id for limit in self.limits]
        if twice := next((id for id in ids if ids.count(id) > 1), None):
            raise ValueError(f"two limits count {twice!r}; remove one, or give each its own `name`")


def plain(amount: Decimal) -> str:
    """With no exponent, and no zeros after the point."""
    digits = f"{amount:f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def _problem_with(limit: Limit) -> str | None:
    given = [name for name in _MEASURES if getattr(limit, name) is not None]
    if len(given) != 1 or (limit.total is None) != (not limit.param):
        return (
            "a limit has either `calls`, or both `param` and `total`, or one of `concurrent`,"
            " `repeats`, `tokens` and `usd`"
        )
    if not _is_amount(limit.cap):
        return f"`{limit.measure}` must be a number, 0 or more"
    if not _PER.fullmatch(limit.per):
        return "`per` must be session, principal, all, attrs.NAME or params.NAME"
    if limit.measure in ("tokens", "usd") and limit.tools is not None:
        return f'`{limit.measure}` counts calls to models: give it `models = "*"`, and no `tools`'
    if limit.measure != "concurrent" and limit.lease:
        return "`lease` is only for `concurrent`"
    if limit.measure == "concurrent" and limit.window:
        return "`concurrent` has a `lease`, and no `window`"
    if limit.measure in ("concurrent", "repeats") and limit.refund_on:
        return f"`{limit.measure}` has nothing to refund"
    return None


def _is_amount(number: Decimal) -> bool:
    return number.is_finite() and number >= 0


def _sorted(globs: Globs) -> str:
    return ",".join(sorted(ToolPatterns(globs).patterns))


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 100 else hashlib.sha256(text.encode()).hexdigest()[:12]
