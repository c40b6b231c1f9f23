"""Waiting: for the event loop, for a busy process, for other processes, and for the start."""

import asyncio
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.speed import measure
from benchmarks.speed.measure import (
    Figure,
    Keys,
    Plan,
    Trial,
    interleave,
    key,
    millis,
    p99,
    rate,
    ratios,
)
from benchmarks.speed.ours import ours


async def _timed(call: Callable[[], Awaitable[object]], seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        await call()
        times.append(time.perf_counter() - started)
    return times


async def loop_lag(plan: Plan) -> list[Figure]:
    lags, batches = [], []
    async with ours(plan.folder / "p.db") as host:
        for _ in range(plan.rounds):
            measure.between_trials()
            commits = host.host.statistics().commits
            naps, _ = await asyncio.gather(
                _timed(partial(asyncio.sleep, 0.001), plan.seconds),
                rate(host.update, Keys(), 64, plan.seconds),
            )
            lags.append(p99(naps) - 0.001)
            batches.append(plan.seconds / (host.host.statistics().commits - commits))
    work, detail = "Event-loop lag with 64 writers, p99", f"{millis(lags)} to {millis(batches)}"
    return [Figure(work, ratios(lags, batches), "the time of a batch", 2, 1, detail, True, lags)]


async def saturated_loop(plan: Plan) -> list[Figure]:
    async def burn() -> None:
        """A server with no idle time: handler after handler, each 100 µs of Python."""
        until = time.perf_counter() + 0.0001
        while time.perf_counter() < until:
            pass
        await asyncio.sleep(0)

    async with ours(plan.folder / "p.db") as host:
        keys = Keys()

        async def write_p99(*, busy: bool) -> float:
            writes = _timed(lambda: host.update(keys()), 2 * plan.seconds)
            times, _ = await asyncio.gather(writes, _timed(burn, 2 * plan.seconds * busy))
            return p99(times)

        trials: dict[str, Trial] = {
            n: partial(write_p99, busy=n == "busy") for n in ("idle", "busy")
        }
        times = await interleave(trials, plan.rounds)
    busy, idle = times["busy"], times["idle"]
    work, detail = "Write p99 on a CPU-saturated loop", f"{millis(busy)} to {millis(idle)}"
    return [Figure(work, ratios(busy, idle), "the idle p99", 10, 3, detail, True, busy)]


async def fairness(plan: Plan) -> list[Figure]:
    async with ours(store := plan.folder / "p.db", 1):
        pass
    shares, totals = [], []
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        for turn in range(plan.rounds + 1):
            measure.between_trials()
            start = time.time() + (0.3 if turn else 3)
            futures = [pool.submit(_contend, store, start, 4 * plan.seconds) for _ in range(4)]
            rates = await asyncio.gather(*map(asyncio.wrap_future, futures))
            shares.append(min(rates) / max(rates))
            totals.append(sum(rates))
    work = "The slowest of 4 processes on one session"
    total, against = median(totals[1:]), "the share of the fastest"
    detail = f"{total:,.0f}/s together, and no check failed"
    return [
        Figure(
            work, shares[1:], against, 0.7, 0.95, detail, costs=[1 / each for each in totals[1:]]
        )
    ]


def _contend(store: Path, start: float, seconds: float) -> float:
    async def run() -> float:
        async with ours(store, 0) as host:
            await asyncio.sleep(start - time.time())
            return await rate(partial(host.check, "pay"), partial(key, 0), 16, seconds)

    return asyncio.run(run())


async def cold_start(plan: Plan) -> list[Figure]:
    plugward = str(Path(sys.executable).with_name("plugward"))
    (plan.folder / "plugward.toml").write_text("plugins.budget.settings.limits = [{calls = 9999}]")

    def run(*command: str) -> float:
        started = time.perf_counter()
        subprocess.run(command, cwd=plan.folder, check=True, capture_output=True)
        return time.perf_counter() - started

    commands = {
        "check": (plugward, "check", "pay", "{}", "--session", "s"),
        "import": (sys.executable, "-c", "import anyio, pluggy, msgspec, aiofiles"),
    }
    trials: dict[str, Trial] = {n: partial(asyncio.to_thread, run, *c) for n, c in commands.items()}
    times = await interleave(trials, 3 * plan.rounds)
    check, imports = times["check"], times["import"]
    work, against = "`plugward check` from a cold start", "importing the four core dependencies"
    detail = f"{millis(check)} to {millis(imports)}"
    return [Figure(work, ratios(check, imports), against, 2.2, 1.5, detail, True, check)]
