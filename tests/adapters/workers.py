"""Agents that race, each in a process of its own."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from plugward.host import Host
from plugward.sdk import Ask
from tests.adapters import drivers
from tests.support import budget, policy, processes


def plugins(ask):
    asker = policy(lambda call, ctx: Ask("a payment"))
    return [budget(5), asker] if ask else [budget(5)]


def race(store, jobs, ask=False):
    """A job is a driver, `run` or `resume`, and its input."""
    for name, *_ in jobs:
        drivers.require(drivers.PACKAGES[name])
    framework = [module for name, *_ in jobs for module in drivers.imports_of(name)]
    return processes.race(work, [(store, ask, *job) for job in jobs], framework=framework)


async def work(store, ask, name, verb, argument):
    driver, tools = drivers.load(name), drivers.Tools()
    options = {"wait": 0} if verb == "run" else {}
    async with Host(store, plugins=plugins(ask)) as host:
        processes.wait_for_the_others()
        with redirect_stdout(sys.stderr):
            run = await getattr(driver, verb)(host, tools, argument, **options)
    return asdict(run) | {"paid": tools.paid}
