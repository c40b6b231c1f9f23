"""The guards that a user would pick instead, each on a Redis that flushes every write."""

import asyncio
import json
import logging
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.speed import chart
from benchmarks.speed.measure import Figure, Plan, Trial, interleave, key, rate, rate_figure
from benchmarks.speed.ours import PARAMS
from plugward.host import Host, PluginConfig

Guard = Callable[[str], Awaitable[bool]]
"""Charges one call to a key, and says whether it is allowed."""

_PLENTY = 10**6  # the most that cpex takes
_COUNTER = """
    if tonumber(redis.call('GET', KEYS[1]) or 0) >= tonumber(ARGV[1]) then return 0 end
    return redis.call('INCR', KEYS[1])
"""


async def charged(plan: Plan) -> list[Figure]:
    figures = []
    async with _redis(plan.folder) as url, AsyncExitStack() as stack:
        for name, make in _GUARDS.items():
            async with make(url, plan.folder, 5) as guard:
                allowed = await asyncio.gather(*(guard("probe") for _ in range(20)))
            assert sum(allowed) == 5, f"{name} allowed {sum(allowed)} calls under a limit of 5"
        guards = {
            name: await stack.enter_async_context(make(url, plan.folder, _PLENTY))
            for name, make in _GUARDS.items()
        }
        for tasks, title in ((1, "1 task"), (64, "64 tasks on one key")):
            trials: dict[str, Trial] = {
                name: partial(
                    rate, partial(_allowed, guard), partial(key, tasks), tasks, plan.seconds
                )
                for name, guard in guards.items()
            }
            rates = await interleave(trials, plan.rounds)
            chart.note("guards", f"Checks a second, {title}", rates)
            work, own = f"A charged check, {title}", rates.pop("Plugward")
            best = max(rates, key=lambda name: median(rates[name]))
            fastest = partial(rate_figure, work, own, rates[best], f"the fastest guard ({best})")
            if tasks == 1:
                figures += rate_figure(work, own, rates["cpex"], "cpex", 1.5, 3), fastest(0, 1)
            else:
                figures.append(fastest(0.7, 1.5))
    return figures


async def _allowed(guard: Guard, key: str) -> None:
    if not await guard(key):
        raise RuntimeError("a call within the limit was denied")


@asynccontextmanager
async def _redis(folder: Path) -> AsyncIterator[str]:
    from redis.asyncio import Redis
    from redis.exceptions import ConnectionError

    from tests.support.postgres import free_port

    port = free_port()
    options = ["--bind", "127.0.0.1", "--appendonly", "yes", "--appendfsync", "always", "--port"]
    server = await asyncio.create_subprocess_exec(
        "redis-server", *options, str(port), "--save", "", cwd=folder, stdout=subprocess.DEVNULL
    )
    try:
        async with Redis.from_url(url := f"redis://127.0.0.1:{port}/0") as client:
            for _ in range(100):
                with suppress(ConnectionError):
                    if await client.ping():
                        break
                await asyncio.sleep(0.05)
        yield url
    finally:
        server.terminate()
        await server.wait()


@asynccontextmanager
async def _plugward(url: str, folder: Path, limit: int) -> AsyncIterator[Guard]:
    async def guard(key: str) -> bool:
        return (await host.check(key, "pay", PARAMS)).allowed

    budget = PluginConfig("budget", settings={"limits": [{"tools": "pay", "calls": limit}]})
    async with Host(folder / "p.db", plugins=[budget]) as host:
        yield guard


@asynccontextmanager
async def _lua(url: str, folder: Path, limit: int) -> AsyncIterator[Guard]:
    from redis.asyncio import Redis

    async def guard(key: str) -> bool:
        return bool(await script([f"lua:{key}"], [limit]))

    async with Redis.from_url(url) as client:
        script = client.register_script(_COUNTER)
        yield guard


@asynccontextmanager
async def _limits(url: str, folder: Path, limit: int) -> AsyncIterator[Guard]:
    from limits import RateLimitItemPerDay
    from limits.aio.storage import RedisStorage
    from limits.aio.strategies import FixedWindowRateLimiter
    from redis.asyncio import ConnectionPool

    pool = ConnectionPool.from_url(url)
    storage = RedisStorage(f"async+{url}", implementation="redispy", connection_pool=pool)
    yield partial(FixedWindowRateLimiter(storage).hit, RateLimitItemPerDay(limit))
    await pool.aclose()


@asynccontextmanager
async def _cpex(url: str, folder: Path, limit: int) -> AsyncIterator[Guard]:
    from cpex.framework import GlobalContext, PluginManager, ToolPreInvokePayload

    async def guard(key: str) -> bool:
        call = (
            ToolPreInvokePayload(name="pay", args=PARAMS),
            GlobalContext(request_id="1", user=key),
        )
        result, _ = await manager.invoke_hook("tool_pre_invoke", *call)
        return bool(result.continue_processing)

    # By default it allows every call that Redis fails to count.
    config = {"by_user": f"{limit}/h", "backend": "redis", "redis_url": url, "fail_mode": "closed"}
    kind = "cpex_rate_limiter.rate_limiter.RateLimiterPlugin"
    limiter = {"name": "limiter", "kind": kind, "hooks": ["tool_pre_invoke"], "config": config}
    (path := folder / "cpex.yaml").write_text(json.dumps({"plugins": [limiter]}))
    logging.getLogger("cpex").setLevel(logging.ERROR)  # it warns of each denial
    PluginManager.reset()  # all of a process's managers share their state
    await (manager := PluginManager(str(path))).initialize()
    yield guard
    await manager.shutdown()


_GUARDS = {"Plugward": _plugward, "Redis Lua counter": _lua, "limits": _limits, "cpex": _cpex}
