"""What it costs to wait for approvals on SQLite, and how soon an answer is heard."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.speed.measure import Figure, Plan, key, millis
from plugward.host import Host

WAITERS = 1000
_IDLE = 5.0  # seconds, so that each round has one of the watcher's full looks
_ANSWERS = 10


async def waiting(plan: Plan) -> list[Figure]:
    async def wait(id: str) -> float:
        await host.approvals.wait(id)
        return time.monotonic()

    store, settings = plan.folder / "p.db", {"rules": {"default": "ask"}}
    loads, delays, loop = [], [], asyncio.get_running_loop()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        async with Host(store, plugins=["rules"], settings=settings) as host:
            calls = (host.check(key(n), "pay", {}) for n in range(WAITERS + _ANSWERS * plan.rounds))
            ids = [decision.approval_id or "" for decision in await asyncio.gather(*calls)]
            waiters = {id: asyncio.create_task(wait(id)) for id in ids}
            await asyncio.sleep(2)
            for _ in range(plan.rounds):
                before = time.process_time()
                await asyncio.sleep(_IDLE)
                loads.append((time.process_time() - before) / _IDLE)
                own = []
                for id in (ids.pop() for _ in range(_ANSWERS)):
                    answered = await loop.run_in_executor(pool, _answer, store, id)
                    own.append(await waiters.pop(id) - answered)
                delays.append(max(own))
            for waiter in waiters.values():
                waiter.cancel()
    idle, woken = (
        f"{WAITERS:,} idle waiters",
        f"Waking one from another process, worst of {_ANSWERS}",
    )
    return [
        Figure(idle, [load / 0.05 for load in loads], "5% of a core", 1, 0.2, _share(loads), True),
        Figure(woken, [delay / 0.1 for delay in delays], "100 ms", 1, 0.5, millis(delays), True),
    ]


def _share(loads: list[float]) -> str:
    return f"{sorted(loads)[len(loads) // 2]:.1%} of a core"


def _answer(store: Path, id: str) -> float:
    """Returns when the answer was begun, so that its commit counts too."""

    async def answer() -> float:
        async with Host(store, background=False) as host:
            began = time.monotonic()
            await host.approvals.resolve(id, allow=True, by="ada")
            return began

    return asyncio.run(answer())
