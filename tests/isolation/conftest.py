import os
import random
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _only_where_it_can_be_confined():
    if sys.platform != "linux":
        pytest.skip("confinement needs Linux")


@pytest.fixture
def anyio_backend():
    """Each test starts a process, so only some ask for both backends."""
    return "asyncio"


def pytest_collection_modifyitems(config, items):
    """Of each test of a guarantee, keep a few runs, spread over its cases, stores and backends."""
    if os.environ.get("PLUGWARD_TEST_ALL"):
        return
    tests, dropped = {}, set()
    for item in items:
        if item.path == Path(__file__).with_name("test_guarantees.py"):
            tests.setdefault(item.originalname, []).append(item)
    for name, runs in tests.items():
        count = 1 if "processes" in name else 1 + len(runs) // 24
        dropped |= set(runs) - set(random.Random(name).sample(runs, count))
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
