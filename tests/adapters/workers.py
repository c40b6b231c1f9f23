"""Races between processes, without importing a framework in each: one parent does, and forks."""

import json
import multiprocessing
import os
import subprocess
import sys
import traceback
from contextlib import contextmanager
from dataclasses import asdict

import anyio

from plugward.host import Host
from plugward.sdk import Ask
from tests.adapters.drivers import Tools, load
from tests.support import ROOT, budget, policy


def plugins(ask):
    asker = policy(lambda call, ctx: Ask("a payment"))
    return [budget(5), asker] if ask else [budget(5)]


@contextmanager
def forker():
    """Yield `race(store, jobs, ask)`. A job is a driver, `run` or `resume`, and its input."""
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as parent:

        def race(store, jobs, ask=False):
            order = [os.environ["XDG_STATE_HOME"], store, jobs, ask]
            print(json.dumps(order), file=parent.stdin, flush=True)
            results = json.loads(parent.stdout.readline())
            assert not [result for result in results if isinstance(result, str)], results
            return results

        try:
            yield race
        finally:
            parent.kill()


def _work(store, job, ask, barrier, results):
    async def main():
        name, verb, argument = job
        tools, options = Tools(), {"wait": 0} if verb == "run" else {}
        async with Host(store, plugins=plugins(ask)) as host:
            barrier.wait(60)
            run = await getattr(load(name), verb)(host, tools, argument, **options)
        return asdict(run) | {"paid": tools.paid}

    try:
        results.put(anyio.run(main))
    except BaseException:
        results.put(traceback.format_exc())


def _serve(answers):
    fork = multiprocessing.get_context("fork")
    for line in sys.stdin:
        os.environ["XDG_STATE_HOME"], store, jobs, ask = json.loads(line)
        for name, *_ in jobs:
            load(name)
        barrier, results = fork.Barrier(len(jobs)), fork.Queue()
        workers = [fork.Process(target=_work, args=(store, j, ask, barrier, results)) for j in jobs]
        for worker in workers:
            worker.start()
        print(json.dumps([results.get(timeout=150) for _ in workers]), file=answers, flush=True)
        for worker in workers:
            worker.join()


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    _serve(answers)
