"""How many updates and checks a second."""

import statistics
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.speed import chart, raw
from benchmarks.speed.measure import (
    Figure,
    Keys,
    Plan,
    Trial,
    cost_figure,
    interleave,
    key,
    rate,
    rate_figure,
)
from benchmarks.speed.ours import crowd, ours
from benchmarks.speed.peers import PEERS

_UPDATE_BARS = {1: ((1, 1.3), (0.38, 0.5)), 64: ((1.5, 2), (0.45, 0.6))}
"""By the number of tasks: the target and the aim, against the fastest peer and against raw."""


async def updates(plan: Plan) -> list[Figure]:
    figures = []
    async with AsyncExitStack() as stack:
        db = stack.enter_context(raw.raw_sqlite(plan.folder / "raw.db"))
        operations = {
            name: await stack.enter_async_context(peer(plan.folder / f"peer-{index}.db"))
            for index, (name, peer) in enumerate(PEERS.items())
        }
        operations["Plugward"] = (
            await stack.enter_async_context(ours(plan.folder / "p.db"))
        ).update
        for tasks, bars in _UPDATE_BARS.items():
            step = partial(raw.update, db, Keys(), tasks)
            trials: dict[str, Trial] = {"raw sqlite3": partial(raw.loop, step, tasks, plan.seconds)}
            for name, operation in operations.items():
                trials[name] = partial(rate, operation, Keys(), tasks, plan.seconds)
            rates = await interleave(trials, plan.rounds)
            title = f"{tasks} task{'s' * (tasks > 1)}"
            chart.note("updates", f"Updates a second, {title}", rates)
            best = max(PEERS, key=lambda name: statistics.median(rates[name]))
            work = f"Durable update, {title}"
            for rival, (must, aim) in zip((best, "raw sqlite3"), bars, strict=True):
                against = f"the fastest peer ({rival})" if rival in PEERS else rival
                figures.append(
                    rate_figure(work, rates["Plugward"], rates[rival], against, must, aim)
                )
    return figures


async def hot_session(plan: Plan) -> list[Figure]:
    hot = partial(key, 0)
    with raw.raw_sqlite(plan.folder / "raw.db") as db:
        async with ours(plan.folder / "p.db") as host:
            trials: dict[str, Trial] = {
                tool: partial(rate, partial(host.check, tool), hot, 64, plan.seconds)
                for tool in ("pay", "pay_async")
            }
            trials["raw"] = partial(raw.loop, partial(raw.update, db, hot, 1), 1, plan.seconds)
            rates = await interleave(trials, plan.rounds)
    work, against = "Checks that charge a budget, 64 tasks on one session", "one raw commit a call"
    return [
        rate_figure(work, rates["pay"], rates["raw"], against, 4, 10),
        rate_figure(
            "The same with an async policy", rates["pay_async"], rates["raw"], against, 0.25, 2
        ),
    ]


async def read_only(plan: Plan) -> list[Figure]:
    keys = Keys()
    with raw.raw_sqlite(plan.folder / "raw.db") as db:
        async with (
            ours(plan.folder / "p.db") as one,
            ours(plan.folder / "c.db", 1000, crowd) as many,
        ):
            trials: dict[str, Trial] = {
                name: partial(rate, partial(h.check, "read"), keys, 1, plan.seconds, h.host.flush)
                for name, h in (("one", one), ("many", many))
            }
            trials["raw"] = partial(raw.loop, lambda: raw.read(db, keys()), 1, plan.seconds)
            rates = await interleave(trials, plan.rounds)
    return [
        cost_figure(
            "Read-only check, recorded", rates["one"], rates["raw"], "a raw read and decode", 7, 4
        ),
        cost_figure(
            "The same with 200 policies for other tools",
            rates["many"],
            rates["one"],
            "that",
            1.2,
            1,
        ),
    ]


async def postgres(plan: Plan) -> list[Figure]:
    from tests.support.postgres import Cluster

    with Cluster(settings={}) as cluster, raw.raw_postgres(cluster.url) as db:
        async with ours(cluster.url) as host:
            step = partial(raw.update_postgres, db, Keys(), 64)
            trials: dict[str, Trial] = {
                "ours": partial(rate, host.update, Keys(), 64, plan.seconds),
                "raw": partial(raw.loop, step, 64, plan.seconds),
            }
            rates = await interleave(trials, plan.rounds)
    work = "Durable update on PostgreSQL, 64 tasks"
    return [
        rate_figure(work, rates["ours"], rates["raw"], "blocking psycopg, same batches", 0.36, 0.5)
    ]
