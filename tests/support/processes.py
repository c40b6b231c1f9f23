"""Running a test module's own async function in other processes, all starting at one moment."""

import importlib
import json
import os
import sys
from contextlib import ExitStack, contextmanager

import anyio

from tests.support import FOR_ANY_HOST, ROOT, forks

_IMPORTS = [*FOR_ANY_HOST, "anyio._backends._trio"]


@contextmanager
def spawn(function, *arguments, backend="asyncio", framework=()):
    """Start `function(*arguments)`. It talks through `print`, and its result is printed as JSON.

    `framework` names modules that are slow to import, and that other workers should not have.
    """
    target = [function.__module__, function.__name__, backend, json.dumps(arguments)]
    family, imports = "frameworks" if framework else "workers", [*_IMPORTS, target[0], *framework]
    with forks.start(
        __name__, *target, family=family, imports=imports, cwd=ROOT, unbuffered=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_the_others():
    """In a worker: block until every worker of the `race` has got here."""
    print("ready")
    sys.stdin.readline()


def race(function, argument_lists, **options):
    """Run one process for each list of arguments, and return their results."""
    with ExitStack() as stack:
        workers = [
            stack.enter_context(spawn(function, *arguments, **options))
            for arguments in argument_lists
        ]
        for worker in workers:
            assert worker.stdout.readline() == "ready\n"
        for worker in workers:
            worker.stdin.write("go\n")
            worker.stdin.flush()
        results = [json.loads(worker.stdout.readline()) for worker in workers]
        assert [worker.wait() for worker in workers] == [0] * len(workers)
        return results


def main():
    module, name, backend, arguments = sys.argv[1:]
    if "PLUGWARD_TEST_ISOLATED" in os.environ:
        import pytest

        from tests.support.isolating import isolate_plugins

        isolate_plugins(pytest.MonkeyPatch())
    function = getattr(importlib.import_module(module), name)
    print(json.dumps(anyio.run(function, *json.loads(arguments), backend=backend)))


if __name__ == "__main__":
    main()
