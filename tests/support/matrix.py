"""Which runs `make test` takes of a test that has several cases, stores and backends.

The guarantees run each case on every store and both backends, except that a race between processes
takes one backend. The tests of the stores run each case on every store. Any other test runs each
case once, and its file meets every store, both backends, and both ways of running a hook.
"""

import random
from collections import Counter, defaultdict

GUARANTEES = (
    "host/test_approvals.py",
    "host/test_closed_on_fault.py",
    "host/test_durable.py",
    "host/test_erasure.py",
    "host/test_exact.py",
    "host/test_gate.py",
    "host/test_lifetime.py",
    "host/test_records.py",
    "host/test_sessions.py",
    "host/test_stray_callers.py",
)
OF_THE_STORES = ("compatibility/", "stores/")
REPEATED = ("isolation/test_guarantees.py", "stores/test_pgbouncer.py")
"""Tests that run in full elsewhere. Here each takes one of its runs, and one more for every 24."""

_BACKEND = ("anyio_backend",)
_PLACE = ("store", "durable_store", "hook_way")


def file_of(item):
    return item.nodeid.partition("::")[0].removeprefix("tests/")


def spare_runs(items):
    """The runs to leave out. The dice are seeded, so every worker and every run chooses alike."""
    spare = set()
    for file, runs in _grouped(filter(_params, items), file_of).items():
        choose = _a_few if file in REPEATED else _enough
        spare |= set(runs) - choose(runs, random.Random(file))
    return spare


def _enough(runs, dice):
    kept, met = set(), Counter()
    places = {run: [(axis, _params(run)[axis]) for axis in _axes_to_thin(run)] for run in runs}

    def keep_one_of(candidates, key):
        kept.add(run := min(dice.sample(candidates, len(candidates)), key=key))
        met.update(places[run])

    for case in _grouped(runs, _case_of).values():
        keep_one_of(case, lambda run: sum(_spent(place, met) for place in places[run]))
    while new := [run for run in runs if not all(met[place] for place in places[run])]:
        keep_one_of(new, lambda run: sum(met[place] > 0 for place in places[run]))
    return kept


def _spent(place, met):
    """Each store gets a like share of a file's time, and a run on PostgreSQL takes longer."""
    return met[place] * (3 if place[1] == "postgres" else 1)


def _a_few(runs, dice):
    kept = set()
    for test in _grouped(runs, _test_of).values():
        kept.update(dice.sample(test, 1 if _is_a_race(test[0]) else 1 + len(test) // 24))
    return kept


def _axes_to_thin(run):
    if file_of(run) in GUARANTEES:
        axes = _BACKEND if _is_a_race(run) else ()
    else:
        axes = _BACKEND if file_of(run).startswith(OF_THE_STORES) else _BACKEND + _PLACE
    return [axis for axis in axes if axis in _params(run)]


def _is_a_race(run):
    return bool({"race", "spawn"} & set(run.function.__code__.co_names))


def _test_of(run):
    return run.parent.nodeid, run.originalname


def _case_of(run):
    thinned = _axes_to_thin(run)
    return _test_of(run), *(id(v) for name, v in _params(run).items() if name not in thinned)


def _params(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _grouped(runs, key):
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups
