"""How the memory plugin's backfill grows with its input, and whether the host stays responsive.

    python benchmarks/backfill.py [--messages 10000] [--sessions-of 100]

It backfills a SQLite store of `--messages` and one of ten times as many, each in a fresh process,
while a task makes a budgeted check every 10 ms. Exit status 1 means that a target was missed.
"""

import argparse
import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from plugward.host import Host
from plugward.plugins.memory import Memory

FIRST_DAY = datetime(2020, 1, 1, tzinfo=UTC)
NEW_MESSAGES = 10
MAX_TIME_RATIO = 12
MAX_MEMORY_RATIO = 1.5
MAX_CHECK_SECONDS = 1.0

WORDS = [f"word{n}" for n in range(20_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


class Figures(NamedTuple):
    seconds: float
    cpu_seconds: float
    cpu_reading: float
    cpu_staging: float
    cpu_indexing: float
    peak_mib: float
    checks: int
    check_median_ms: float
    check_p99_ms: float
    check_max_ms: float
    second_run_seconds: float
    second_run_messages: int
    search_ms: float


def open_host(folder: Path) -> Host:
    settings = {
        "memory": {"workspace": folder / "workspace", "timezone": "UTC"},
        "budget": {"limits": [{"calls": 10**9}]},
    }
    return Host(folder / "state.db", plugins=["memory", "budget"], settings=settings)


async def converse(host: Host, session: int, first: int, count: int) -> None:
    """An owner and an assistant take turns, a quarter of an hour apart. All of it is trusted."""
    rng = random.Random(first)
    for number in range(first, first + count):
        await host.sessions.append_message(
            f"agent:main:{session}",
            role=("user", "assistant")[number % 2],
            owner=number % 2 == 0,
            content=" ".join(rng.choices(WORDS, cum_weights=ZIPF, k=rng.randint(5, 35))),
            timestamp=FIRST_DAY + timedelta(minutes=15 * number),
        )


async def fill(folder: Path, messages: int, each: int) -> None:
    async with open_host(folder) as host, anyio.create_task_group() as group:
        for session, first in enumerate(range(0, messages, each)):
            group.start_soon(converse, host, session, first, min(each, messages - first))


async def keep_checking(host: Host, latencies: list[float]) -> None:
    while True:
        due = time.perf_counter() + 0.01
        await anyio.sleep(0.01)
        decision = await host.check("user:checks", "pay", {})
        assert decision.allowed, decision.reason
        latencies.append(time.perf_counter() - due)  # a blocked event loop counts too


async def measure(folder: Path, messages: int) -> Figures:
    latencies: list[float] = []
    phases: dict[str, float] = {}

    @contextmanager
    def timed(phase: str, total: int | None) -> Iterator[Callable[[int], None]]:
        before = time.process_time()
        yield lambda _: None
        phases[phase] = time.process_time() - before

    async with open_host(folder) as host:
        memory = host.facade("memory", Memory)
        async with anyio.create_task_group() as group:
            group.start_soon(keep_checking, host, latencies)
            started, cpu = time.perf_counter(), time.process_time()
            first = await memory.session_backfill(apply=True, progress=timed)
            seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
            group.cancel_scope.cancel()
        assert first.candidate_count == messages
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        await converse(host, 0, messages, NEW_MESSAGES)
        started = time.perf_counter()
        second = await memory.session_backfill(apply=True)
        second_seconds = time.perf_counter() - started

        searches = []
        for rank in range(20, 41):
            started = time.perf_counter()
            assert await memory.search(f"word{rank} word{rank * 10} word{rank * 100}")
            searches.append(time.perf_counter() - started)
    return Figures(
        seconds=seconds,
        cpu_seconds=cpu,
        cpu_reading=phases["Reading messages"],
        cpu_staging=phases["Staging"],
        cpu_indexing=phases["Indexing"],
        peak_mib=peak / (2**20 if sys.platform == "darwin" else 2**10),
        checks=len(latencies),
        check_median_ms=1000 * statistics.median(latencies),
        check_p99_ms=1000 * statistics.quantiles(latencies, n=100, method="inclusive")[-1],
        check_max_ms=1000 * max(latencies),
        second_run_seconds=second_seconds,
        second_run_messages=second.messages_read,
        search_ms=1000 * statistics.median(searches),
    )


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(anyio.run, partial(function, *arguments)).result()


def main() -> int:
    parser = argparse.ArgumentParser(description="Backfill N and 10 N messages, and compare.")
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--sessions-of", type=int, default=100, help="messages in each session")
    options = parser.parse_args()
    sizes = options.messages, 10 * options.messages
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        runs = list(zip(map(Path, (one, other)), sizes, strict=True))
        for folder, size in runs:
            in_fresh_process(fill, folder, size, options.sessions_of)
        small, large = (in_fresh_process(measure, *run) for run in runs)

    print(f"{'messages':22}{sizes[0]:>10,}{sizes[1]:>10,}{'ratio':>8}")
    for name, before, after in zip(Figures._fields, small, large, strict=True):
        print(f"{name:22}{before:10.2f}{after:10.2f}{after / before:8.2f}")
    targets = {
        f"at most {MAX_TIME_RATIO} times as long": large.seconds <= MAX_TIME_RATIO * small.seconds,
        f"at most {MAX_MEMORY_RATIO} times the memory": (
            large.peak_mib <= MAX_MEMORY_RATIO * small.peak_mib
        ),
        f"every check within {MAX_CHECK_SECONDS} s": large.check_max_ms <= 1000 * MAX_CHECK_SECONDS,
        "a second run reads only what is new": large.second_run_messages == NEW_MESSAGES,
    }
    for target, met in targets.items():
        print("met:   " if met else "MISSED:", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
