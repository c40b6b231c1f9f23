"""A large log: upgrading it from format 1, searching it, and erasing from it.

    python -m benchmarks.history [--sizes 10000 100000 1000000] [--stores sqlite postgres]

Each store is filled in format 1 with copies of one real record, with a new session for every ten
calls and a random id for each call. The upgrade and the erasure are the real command line, each in
a process of its own. The exit status is 1 if a query at the largest size takes over twice its time
at the smallest, or if a peak of memory grows by more than a fifth between the two largest sizes.
"""

import argparse
import json
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import anyio

from benchmarks.records_memory import MOST_GROWTH, measure
from plugward.host import Host
from plugward.stores import is_path
from tests.compatibility import pins
from tests.support import postgres

MOST_SLOWDOWN = 2.0
ROUNDS = 41
END = datetime(2030, 1, 1, tzinfo=UTC)
STEP = timedelta(seconds=6)
RARE = 20  # of the oldest decisions, this many have a principal, tool and outcome of their own


def queries(size: int) -> dict[str, dict[str, Any]]:
    """Each has as many matches at every size."""
    start = END - size * STEP
    return {
        "an old session": {"session_key": "session-7"},
        "a rare principal": {"principal": "rare"},
        "a rare tool": {"tool": "rare_tool"},
        "a tool pattern": {"tool": "rare_*"},
        "an old call id": {"call_id": "call-15"},
        "a rare outcome": {"outcome": "pending"},
        "the last ten minutes": {"since": END - 100 * STEP, "limit": 1000},
        "ten old minutes": {"since": start + 2000 * STEP, "until": start + 2100 * STEP},
        "a common tool, rarely pending": {"tool": "read", "outcome": "pending"},
        "an unknown session": {"session_key": "nobody"},
    }


def rows(size: int, template: dict[str, Any]) -> Iterator[tuple[str, Any, bytes]]:
    """Each is the name of a table, a key or an id, and a value."""
    dice = random.Random(1)
    for number in range(size):
        at = END - (size - number) * STEP
        id, session = f"{int(at.timestamp() * 1000):011x}{number:012x}", number // 10
        if number % 10 == 0:
            uid = id
            record = {"uid": uid, "session_id": uid, "updated_at": at.isoformat()}
            yield "records", f"session/session-{session}", json.dumps(record).encode()
        rare = number < RARE
        fields = {
            "id": id,
            "at": at.isoformat(),
            "session_key": f"session-{session}",
            "session_uid": uid,
            "principal": "rare" if rare else f"user-{session % 10}",
            "tool": "rare_tool" if rare else dice.choice(["read", "pay", "exec"]),
            "outcome": "pending" if rare else dice.choice(["allow", "deny"]),
            "call_id": f"call-{number if rare else dice.getrandbits(64)}",
        }
        yield "log", id, json.dumps(template | fields, separators=(",", ":")).encode()


def fill(location: str, size: int) -> None:
    """Runs in a child: a process's peak counts its parent's, so the parent must stay small."""
    pins.load(1, location)
    [(body,)] = postgres.any_sql(
        location, "SELECT body FROM {schema}.log ORDER BY position LIMIT 1"
    )
    for table in ("records", "log"):
        postgres.any_sql(location, f"DELETE FROM {{schema}}.{table}")
    for table, columns in (("records", "key, value, revision"), ("log", "id, body")):
        values = (
            (name, value, 1)[: columns.count(",") + 1]
            for kind, name, value in rows(size, json.loads(body))
            if kind == table
        )
        if is_path(location):
            marks = ",".join("?" * len(columns.split()))
            with closing(sqlite3.connect(location)) as db, db:
                db.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", values)
        else:
            statement = f"COPY {postgres.schema_of(location)}.{table} ({columns}) FROM STDIN"
            with postgres.connect(location) as db, db.cursor().copy(statement) as copy:
                for row in values:
                    copy.write_row(row)


async def time_queries(locations: dict[int, str]) -> bool:
    """The sizes take turns, so that a noisy moment hits them alike."""
    quick = True
    async with AsyncExitStack() as stack:
        hosts = {
            size: await stack.enter_async_context(Host(location, background=False))
            for size, location in locations.items()
        }
        for name in queries(0):
            times: dict[int, list[float]] = {size: [] for size in hosts}
            matches = set()
            for size, host in [*hosts.items()] * ROUNDS:
                started = time.perf_counter()
                matches.add(len(await host.decisions.list(**queries(size)[name])))
                times[size].append(time.perf_counter() - started)
            [count] = matches
            medians = [statistics.median(each) * 1000 for each in times.values()]
            quick &= (ratio := medians[-1] / medians[0]) <= MOST_SLOWDOWN
            cells = "".join(f"{median:9.2f}" for median in medians)
            print(f"{name:32}{count:5} found{cells} ms{ratio:7.2f}", flush=True)
        await time_checks(hosts[max(hosts)])
    return quick


async def time_checks(host: Host) -> None:
    """No index serves `code`, so each of these searches reads the whole log."""

    async def latencies() -> list[float]:
        found = []
        for _ in range(500):
            due = time.perf_counter() + 0.002
            await anyio.sleep(0.002)
            await host.check("busy", "read", {})
            found.append(time.perf_counter() - due)
        return found

    alone = await latencies()
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(lambda: host.decisions.list(code="none"))
        beside = await latencies()
        group.cancel_scope.cancel()
    for name, average in (("median", statistics.median), ("mean", statistics.mean)):
        print(f"a check beside ten scans, {name}: {average(beside) / average(alone):.2f} of alone")


def time_command(name: str, words: list[str], locations: dict[int, str]) -> bool:
    peaks = []
    for size, location in locations.items():
        started = time.monotonic()
        peak, _, _ = measure(Path(tempfile.gettempdir()), [*words, "--store", location])
        peaks.append(peak)
        print(f"{name:32}{size:11,}{time.monotonic() - started:8.1f} s{peak:8.1f} MiB", flush=True)
    return peaks[-1] / peaks[-2] <= MOST_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--stores", nargs="+", default=["sqlite", "postgres"])
    parser.add_argument("--fill", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fill:
        fill(options.fill, options.sizes[0])
        return
    passed = True
    for kind in options.stores:
        with ExitStack() as stack:
            print(kind)
            if kind == "sqlite":
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                locations = {size: f"{folder}/{size}.db" for size in options.sizes}
            else:
                url = stack.enter_context(postgres.Cluster(settings={})).url
                locations = {size: postgres.fresh_store(url) for size in options.sizes}
            for size, location in locations.items():
                child = ["-m", "benchmarks.history", "--fill", location, "--sizes", str(size)]
                subprocess.run([sys.executable, *child], check=True)
            passed &= time_command("upgrade", ["store", "upgrade"], locations)
            passed &= anyio.run(time_queries, locations)
            passed &= time_command("erase a tenth", ["erase", "--principal", "user-3"], locations)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
