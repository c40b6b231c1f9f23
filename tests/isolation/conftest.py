import os
import sys

import pytest

_PLACES = ("anyio_backend", "store", "durable_store")


@pytest.fixture(autouse=True)
def _only_where_it_can_be_confined():
    if sys.platform != "linux":
        pytest.skip("confinement needs Linux")


@pytest.fixture
def anyio_backend():
    """Each test starts a process, so only some ask for both backends."""
    return "asyncio"


def pytest_collection_modifyitems(config, items):
    """Keep one store and backend for each case of the guarantees, a different pair in turn."""
    cases = {}
    for item in items:
        if item.path.name == "test_guarantees.py" and not os.environ.get("PLUGWARD_ISOLATE_ALL"):
            own = sorted(each for each in item.callspec.indices.items() if each[0] not in _PLACES)
            params = (id(item.callspec.params[name]) for name, _ in own)
            cases.setdefault((item.originalname, *params), []).append(item)
    kept = {each[turn % len(each)] for turn, each in enumerate(cases.values())}
    if dropped := {item for each in cases.values() for item in each} - kept:
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]
