"""What a large store and a long life cost."""

import asyncio
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from benchmarks.speed.measure import (
    SESSIONS,
    Figure,
    Keys,
    Plan,
    Trial,
    cost_figure,
    for_each,
    interleave,
    rate,
)
from benchmarks.speed.ours import ours


async def many_sessions(plan: Plan) -> list[Figure]:
    bars = {plan.largest // 10: 2, plan.largest: 3}
    trials: dict[str, Trial] = {}
    async with AsyncExitStack() as stack:
        for size in (SESSIONS, *bars):
            host = await stack.enter_async_context(ours(plan.folder / f"{size}.db", size))
            check = partial(host.check, "read")
            trials[f"Update {size}"] = partial(rate, host.update, Keys(size), 64, plan.seconds)
            trials[f"Check {size}"] = partial(
                rate, check, Keys(size), 1, plan.seconds, host.host.flush
            )
        rates = await interleave(trials, plan.rounds)
    return [
        cost_figure(
            f"{work} at {size:,} sessions",
            *(rates[f"{work} {size}"], rates[f"{work} {SESSIONS}"]),
            *("the same at 1,000", must, 1.3),
        )
        for size, must in bars.items()
        for work in ("Update", "Check")
    ]


async def memory(plan: Plan) -> list[Figure]:
    # In a process of its own, whose heap the other contestants have not stretched.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        early, late = await asyncio.wrap_future(pool.submit(_resident_sizes, plan))
    work = f"Memory after {plan.largest:,} checks over {plan.largest // 10:,} sessions"
    against = f"that after {plan.largest // 10:,} checks"
    detail = f"{late / 2**20:.1f} MiB to {early / 2**20:.1f} MiB"
    return [Figure(work, [late / early], against, 1.1, 1.01, detail, True, [late])]


def _resident_sizes(plan: Plan) -> tuple[int, int]:
    async def run() -> tuple[int, int]:
        sessions, sizes = plan.largest // 10, []
        async with ours(plan.folder / "p.db", sessions) as host:
            for _ in range(10):
                await for_each(partial(host.check, "read"), range(sessions), tasks=64)
                await host.host.flush()
                sizes.append(_resident_bytes())
        return sizes[0], sizes[-1]

    return asyncio.run(run())


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
