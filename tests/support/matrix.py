"""Choosing the fewest runs of a test that leave out no case, no store and no backend."""

import random
from collections import Counter, defaultdict


def spare_runs(items, axes_of):
    """The runs to leave out. `axes_of(item)` names the parameters that need not multiply."""
    tests = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec"):
            tests[item.parent.nodeid, item.originalname].append(item)
    spare = set()
    for (_, name), runs in tests.items():
        spare |= set(runs) - _enough(runs, axes_of(runs[0]), random.Random(name))
    return spare


def _enough(runs, axes, dice):
    """The dice are seeded, so every worker and every run chooses alike."""
    cases, places = defaultdict(list), {}
    for run in runs:
        params = run.callspec.params
        cases[tuple(id(params[name]) for name in params if name not in axes)].append(run)
        places[run] = [(axis, params[axis]) for axis in axes if axis in params]
    kept, met = set(), Counter()

    def keep_one_of(candidates, key):
        kept.add(run := min(dice.sample(candidates, len(candidates)), key=key))
        met.update(places[run])

    for case in cases.values():
        keep_one_of(case, lambda run: sum(met[place] for place in places[run]))
    while new := [run for run in runs if not all(met[place] for place in places[run])]:
        keep_one_of(new, lambda run: sum(met[place] > 0 for place in places[run]))
    return kept
