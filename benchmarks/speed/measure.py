"""Timing contestants in turn, so that a ratio compares them under the same conditions."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

SESSIONS = 1000
STATE_BYTES = 473

Operation = Callable[[str], Awaitable[object]]
Trial = Callable[[], Awaitable[float]]


@dataclass(frozen=True)
class Plan:
    folder: Path
    rounds: int
    seconds: float
    largest: int


@dataclass(frozen=True)
class Figure:
    """One row of the table: a ratio for each round, and the bar that it has to clear."""

    work: str
    ratios: Sequence[float]
    against: str
    must: float
    aim: float
    detail: str
    lower_is_better: bool = False
    costs: Sequence[float] = ()
    """Our own side of each ratio, in seconds or bytes, for a comparison between releases."""

    @property
    def median(self) -> float:
        return statistics.median(self.ratios)

    @property
    def verdict(self) -> str:
        sign = -1 if self.lower_is_better else 1
        if sign * self.median >= sign * self.aim:
            return "aim met"
        return "met" if sign * self.median >= sign * self.must else "short"


def new_state() -> dict[str, Any]:
    steps = [{"tool": f"step_{n}", "done": n < 3, "at": 1790000000 + n} for n in range(5)]
    state = {"count": 0, "state": "waiting", "title": "Deploy approval", "steps": steps, "note": ""}
    return state | {"note": "n" * (STATE_BYTES - len(msgspec.json.encode(state)))}


def bump(state: dict[str, Any]) -> dict[str, Any]:
    state["count"] += 1
    return state


def key(number: int) -> str:
    return f"agent:main:direct:{number}"


class Keys:
    """Visits all sessions in a scattered order, with no repeat among the calls in flight."""

    def __init__(self, count: int = SESSIONS) -> None:
        self._count, self._at = count, 0

    def __call__(self) -> str:
        self._at = (self._at + 611_953) % self._count
        return key(self._at)


async def rate(
    operation: Operation,
    keys: Callable[[], str],
    tasks: int,
    seconds: float,
    finish: Callable[[], Awaitable[None]] | None = None,
) -> float:
    """Operations a second. `finish` counts too, so deferred work is paid for."""
    count, started = 0, time.perf_counter()

    async def work() -> None:
        nonlocal count
        while time.perf_counter() - started < seconds:
            await operation(keys())
            count += 1

    await asyncio.gather(*(work() for _ in range(tasks)))
    if finish is not None:
        await finish()
    return count / (time.perf_counter() - started)


async def for_each(operation: Operation, numbers: range, tasks: int = 256) -> None:
    remaining = iter(numbers)

    async def work() -> None:
        for number in remaining:
            await operation(key(number))

    await asyncio.gather(*(work() for _ in range(tasks)))


def between_trials() -> None:
    """Where `releases` lets the other release have its turn, by replacing this."""


async def interleave(trials: Mapping[str, Trial], rounds: int) -> dict[str, list[float]]:
    """One round to warm up, then `rounds` that count, each starting with another contestant."""
    names = list(trials)
    results: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds + 1):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            between_trials()
            results[name].append(await trials[name]())
    return {name: values[1:] for name, values in results.items()}


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def per_second(values: Sequence[float]) -> str:
    return f"{statistics.median(values):,.0f}/s"


def millis(values: Sequence[float]) -> str:
    return f"{statistics.median(values) * 1000:.1f} ms"


def p99(values: Sequence[float]) -> float:
    return sorted(values)[int(len(values) * 0.99)]


def rate_figure(
    work: str, ours: list[float], theirs: list[float], against: str, must: float, aim: float
) -> Figure:
    detail, costs = f"{per_second(ours)} to {per_second(theirs)}", [1 / each for each in ours]
    against = f"the rate of {against}"
    return Figure(work, ratios(ours, theirs), against, must, aim, detail, False, costs)


def cost_figure(
    work: str, ours: list[float], theirs: list[float], against: str, must: float, aim: float
) -> Figure:
    """It takes rates too."""
    cost, other = (1 / statistics.median(rates) for rates in (ours, theirs))
    detail, against = f"{cost * 1e6:.1f} µs to {other * 1e6:.1f} µs", f"the cost of {against}"
    return Figure(
        work, ratios(theirs, ours), against, must, aim, detail, True, [1 / each for each in ours]
    )
