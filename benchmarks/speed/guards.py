"""What the bundled guards cost: together, and as results and conversations grow."""

import itertools
import random
import time
from functools import partial

import msgspec

from benchmarks.speed.measure import (
    Figure,
    Keys,
    Plan,
    cost_figure,
    for_each,
    interleave,
    millis,
    per_second,
    rate,
    ratios,
)
from benchmarks.speed.ours import PARAMS
from plugward.host import Host, PluginConfig, Withheld

_NOTE = "the order was shipped on Monday and has not arrived, so please look into it today"
_WORDS = _NOTE.split()
_STACK = {
    "budget": {"limits": [{"tools": "pay", "calls": 10**12}]},
    "rules": {"rules": [{"tools": "pay", "when": "params.amount > 100", "action": "deny"}]},
    "provenance": {
        "sources": "read",
        "sinks": [{"tools": "pay", "params": {"recipient": "exact"}}],
    },
    "mask": {},
}


async def stacked(plan: Plan) -> list[Figure]:
    """Every session is tainted, so `provenance` has to find the recipient in the owner's words."""

    async def prepare(host, key):
        assert await host.check(key, "read", {})
        said = f"Please pay the March invoice to {PARAMS['recipient']}"
        await host.sessions.append_message(key, role="user", content=said, owner=True)

    async def check(host, key):
        decision = await host.check(key, "pay", PARAMS)
        assert decision.allowed, decision
        return decision

    async def call(host, key):
        await host.report(await check(host, key), result={"paid": True, "note": _NOTE})

    alone = {"budget": _STACK["budget"]}
    async with (
        Host(plan.folder / "all.db", plugins=list(_STACK), settings=_STACK) as stack,
        Host(plan.folder / "one.db", plugins=["budget"], settings=alone) as budget,
    ):
        trials = {}
        for name, host in (("all", stack), ("one", budget)):
            await for_each(partial(prepare, host), range(1000))
            for work in (check, call):
                timed = partial(rate, partial(work, host), Keys(), 1, plan.seconds, host.flush)
                trials[f"{work.__name__} {name}"] = timed
        rates = await interleave(trials, plan.rounds)
    titles = {
        "check": "A check with `budget`, `rules`, `provenance` and `mask`",
        "call": "The same, and the report of its result",
    }
    return [
        cost_figure(title, rates[f"{n} all"], rates[f"{n} one"], "`budget` alone", 3, 1.5)
        for n, title in titles.items()
    ]


def _orders(size):
    """As a shop's API gives them. One in twenty has something to mask."""
    dice = random.Random(1)

    def order(n):
        return {
            "id": f"ord_{dice.getrandbits(48):012x}",
            "number": str(dice.randrange(10**9, 10**10)),
            "created_at": f"2030-01-{n % 28 + 1:02}T12:{n % 60:02}:00Z",
            "total": dice.randrange(10**5) / 100,
            "paid": n % 3 > 0,
            "url": f"https://shop.example/orders/{n}",
            "customer": {"name": f"Customer {n}", "contact": f"c{n}@example.com" * (n % 20 == 0)},
            "note": " ".join(dice.choices(_WORDS, k=20)),
        }

    return [order(n) for n in range(size // len(msgspec.json.encode(order(1))))]


async def masking(plan: Plan) -> list[Figure]:
    small, large = _orders(10**6), _orders(16 * 10**6)

    async def round_trip():
        started = time.perf_counter()
        msgspec.json.decode(msgspec.json.encode(small))
        return time.perf_counter() - started

    async def mask(result):
        decision, started = await host.check("s", "orders", {}), time.perf_counter()
        shown = await host.report(decision, result=result)
        elapsed = time.perf_counter() - started
        assert not isinstance(shown, Withheld) and shown[0]["customer"]["contact"] == "[email]"
        return elapsed

    async with Host(":memory:", plugins=["mask"]) as host:
        trials = {"raw": round_trip, "1": partial(mask, small), "16": partial(mask, large)}
        times = await interleave(trials, plan.rounds)
    raw, one, sixteen = times.values()
    return [
        Figure(
            "`mask` on 1 MB of orders, cost",
            *(ratios(one, raw), "a msgspec round trip", 10, 5),
            f"{millis(one)}; {millis(raw)}",
            lower_is_better=True,
        ),
        Figure(
            "`mask` on 16 MB, cost for each byte",
            *([each / 16 for each in ratios(sixteen, one)], "1 MB", 1.5, 1),
            millis(sixteen),
            lower_is_better=True,
        ),
    ]


async def long_conversation(plan: Plan) -> list[Figure]:
    """Every other message is the owner's, and the first one names the recipient."""
    settings = {"sources": "read", "sinks": [{"tools": "send", "params": {"to": "email"}}]}
    plugin, dice = PluginConfig("provenance", settings=settings), random.Random(1)

    async def send(key):
        assert await host.check(key, "send", {"to": "bob@example.com"})

    async with Host(plan.folder / "guards.db", plugins=[plugin]) as host:
        for count in (20, 2000):
            say = partial(host.sessions.append_message, str(count), role="user")
            await say(content="Write to bob@example.com", owner=True)
            for n in range(1, count):
                await say(content=" ".join(dice.choices(_WORDS, k=20)), owner=n % 2 == 0)
            await host.check(str(count), "read", {})
        trials = {
            key: partial(rate, send, itertools.repeat(key).__next__, 1, plan.seconds, host.flush)
            for key in ("20", "2000")
        }
        short, long = (await interleave(trials, plan.rounds)).values()
    return [
        Figure(
            "A `provenance` check after 2,000 messages, cost",
            *(ratios(short, long), "after 20", 1.25, 1.05),
            f"{per_second(long)}; {per_second(short)}",
            lower_is_better=True,
        )
    ]
