"""This checkout beside the first release, which is taken from git and runs in its own processes."""

import asyncio
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import PIPE

from benchmarks.speed import measure
from benchmarks.speed.measure import (
    Figure,
    Plan,
    Trial,
    interleave,
    millis,
    p99,
    rate_figure,
    ratios,
)
from benchmarks.speed.ours import PARAMS
from plugward.host import Host

_ROOT = Path(__file__).parents[2]
_ROUND_TRIP = 0.005
_SHARED_SCENARIOS = (
    *("throughput.updates", "throughput.hot_session", "throughput.read_only", "latency.fairness"),
    *("scale.many_sessions", "latency.loop_lag", "latency.saturated_loop", "throughput.postgres"),
    *("scale.memory", "latency.cold_start", "large.large_params"),
)


async def shared_budget(plan: Plan) -> list[Figure]:
    from tests.support.postgres import Cluster

    tails: dict[str, list[float]] = defaultdict(list)

    async def race(name: str, env: Mapping[str, str]) -> float:
        start, seconds = time.time() + 4, 8 * plan.seconds
        store = f"{url}?schema={name}"
        workers = [_start(env, "_spend", store, start, seconds) for _ in range(4)]
        outputs = [await asyncio.to_thread(worker.communicate) for worker in workers]
        calls = [call for output, _ in outputs for call in json.loads(output)]
        tails[name].append(p99([ended - began for began, ended in calls]))
        return len(calls) / (max(ended for _, ended in calls) - start)

    with Cluster(settings={}) as cluster:
        async with _far_away(cluster.port) as port:
            url = cluster.url.replace(f":{cluster.port}/", f":{port}/")
            envs = _environments(plan.folder)
            trials: dict[str, Trial] = {n: partial(race, n, env) for n, env in envs.items()}
            rates = await interleave(trials, plan.rounds)
    work = "One shared budget, 4 workers of 16 tasks, PostgreSQL 5 ms away"
    now, first = tails["now"][1:], tails["first"][1:]
    detail = f"{millis(now)} to {millis(first)}"
    return [
        rate_figure(work, rates["now"], rates["first"], "the first release", 8, 20),
        Figure("The same, p99", ratios(now, first), "the first release", 1 / 3, 0.1, detail, True),
    ]


async def first_release(plan: Plan) -> list[Figure]:
    """Each row that both can run, by our own absolute cost and not by its ratio."""
    envs, figures = _environments(plan.folder).values(), []
    for name in _SHARED_SCENARIOS:
        arguments = name, str(plan.folder), plan.rounds, plan.seconds, plan.largest
        now, first = _in_turns([_start(env, "_costs", *arguments) for env in envs])
        for work, costs in now.items():
            detail = " to ".join(_shown(median(each)) for each in (costs, first[work]))
            against = "the first release's cost"
            figures.append(Figure(work, ratios(costs, first[work]), against, 1.1, 1, detail, True))
    return figures


def _in_turns(processes: list[subprocess.Popen]) -> list[dict[str, list[float]]]:
    """Only one runs at a time, for one trial, so that the machine's drift meets both alike."""
    results = {}
    while len(results) < len(processes):
        for process in (process for process in processes if process not in results):
            print(file=process.stdin, flush=True)
            if (answer := json.loads(process.stdout.readline())) is not None:
                results[process] = answer
                process.communicate()
    return [results[process] for process in processes]


def _shown(cost: float) -> str:
    return f"{cost / 2**20:.1f} MiB" if cost > 2**20 else f"{cost * 1e6:,.0f} µs"


def _environments(folder: Path) -> dict[str, Mapping[str, str]]:
    from tests.compatibility.pins import unpack_first_release

    return {"now": os.environ, "first": unpack_first_release(folder / "first")}


def _start(env: Mapping[str, str], function: str, *arguments: object) -> subprocess.Popen:
    """Run a function of this module in a new process, whose `env` chooses the release."""
    command = sys.executable, "-m", __name__, function, json.dumps(arguments)
    return subprocess.Popen(command, cwd=_ROOT, env=env, stdin=PIPE, stdout=PIPE, text=True)


@asynccontextmanager
async def _far_away(port: int) -> AsyncIterator[int]:
    """A port that leads to `port`, and adds half a round trip in each direction."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float):
        try:
            while data := await reader.read(2**20):
                await asyncio.sleep(delay)
                writer.write(data)
        except OSError:
            pass
        writer.close()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            relay(reader, requests, _ROUND_TRIP / 2), relay(answers, writer, _ROUND_TRIP / 2)
        )

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


async def _spend(store: str, start: float, seconds: float) -> list[tuple[float, float]]:
    calls = []

    async def task(number: int) -> None:
        while (began := time.time()) < start + seconds:
            session = f"{os.getpid()}:{number}"
            if await host.check(session, "pay", PARAMS, principal="acme"):
                calls.append((began, time.time()))

    settings = {"budget": {"limits": [{"calls": 10**9, "per": "principal"}]}}
    async with Host(store, plugins=["budget"], settings=settings) as host:
        await asyncio.sleep(start - time.time())
        await asyncio.gather(*map(task, range(16)))
    return calls


async def _costs(name: str, parent: str, *sizes) -> dict[str, Sequence[float]]:
    module, _, scenario = name.partition(".")
    run = getattr(importlib.import_module(f"benchmarks.speed.{module}"), scenario)
    measure.between_trials = partial(input, "null\n")
    input()  # noqa: ASYNC250
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        return {figure.work: figure.costs for figure in await run(Plan(Path(folder), *sizes))}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](*json.loads(sys.argv[2])))))
