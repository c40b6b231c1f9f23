"""How long one call with 16 MB of params keeps the event loop from every other."""

import asyncio
import itertools
import time
from pathlib import Path

import msgspec

from benchmarks.speed import measure
from benchmarks.speed.measure import Figure, Plan
from plugward.host import Host
from plugward.sdk import plugin

BYTES = 16_000_000


@plugin("reader")
def reader(api):
    api.trusted_tool_policy("read", description="Gets its own copy")(lambda call, ctx: None)
    api.after_tool_call("read")(lambda call, outcome, ctx: None)


SETTINGS = {
    "budget": {"limits": [{"calls": 10**6}, {"param": "amount", "total": 10**6}]},
    "rules": {"rules": [{"when": "params.amount > 100", "action": "deny"}]},
}


def _filled(items):
    """As many of the items as fit."""
    sample = list(itertools.islice(items(), 5000))
    count = BYTES * len(sample) // len(msgspec.json.encode(sample))
    return {"amount": 1, "items": list(itertools.islice(items(), count))}


def _rows():
    return ({"id": 10**6 + n, "name": "abc", "v": 1.5} for n in itertools.count())


def _source_files():
    paths = sorted((Path(__file__).parents[2] / "host").rglob("*.py"))
    files = [(path.name, path.read_text("utf-8")) for path in paths]
    return ({"path": name, "text": f"# {n}\n{text}"} for n in range(999) for name, text in files)


def _numbers():
    return (n % 1000 + (n % 7) / 4 for n in itertools.count())


async def _longest_hold(work):
    async def tick():
        nonlocal longest
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0)
            longest = max(longest, time.perf_counter() - before)

    measure.between_trials()
    longest, ticker = 0.0, asyncio.create_task(tick())
    await asyncio.sleep(0)
    await work()
    await asyncio.sleep(0.001)
    ticker.cancel()
    return longest


async def _figure(host, name, params, rounds):
    async def call():
        decision = await host.check("big", "insert", params)
        assert decision.allowed, decision
        await host.report(decision)

    async def round_trip():
        msgspec.json.decode(msgspec.json.encode(params))

    pairs = [(await _longest_hold(call), await _longest_hold(round_trip)) for _ in range(rounds)]
    ours, plain = (sorted(side)[rounds // 2] for side in zip(*pairs, strict=True))
    return Figure(
        f"Longest hold of the loop, 16 MB of {name}",
        [hold / trip for hold, trip in pairs],
        "a msgspec round trip",
        must=3,
        aim=1.5,
        detail=f"{ours * 1000:,.0f} ms to {plain * 1000:,.0f} ms",
        lower_is_better=True,
        costs=[hold for hold, _ in pairs],
    )


async def large_params(plan: Plan) -> list[Figure]:
    plugins, shapes = ["budget", "rules", reader], (_rows, _source_files, _numbers)
    async with Host(
        plan.folder / "large.db", plugins=plugins, trust=["reader"], settings=SETTINGS
    ) as host:
        return [
            await _figure(host, items.__name__[1:].replace("_", " "), _filled(items), plan.rounds)
            for items in shapes
        ]
