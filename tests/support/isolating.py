"""Running a test as it is written, with each of its plugins in a confined process.

Tests declare their plugins as closures, which no process could import. So each is pickled into a
source file that loads it again. That is the test's way of shipping its own code to the child; the
host itself never unpickles anything. A test that shares memory with its plugin cannot run so.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path

import cloudpickle

from plugward.host import PluginConfig
from plugward.host._plugins import loader
from plugward.sdk import Plugin

VARIABLE = "PLUGWARD_TEST_ISOLATED"
"""Tells the processes that a test starts to do the same."""

_BUNDLED = ("mask", "provenance", "rules", "taint", "workflow")  # the others have commands


def isolate_plugins(monkeypatch):
    """Return a list that collects the ids of the plugins that did run isolated."""
    start, isolated = loader.start, []

    async def start_isolated(runtime, keeper, selection, hookspecs):
        with tempfile.TemporaryDirectory() as folder:
            plugins = [
                _isolated(p, Path(folder, f"{n}.py")) for n, p in enumerate(selection.plugins)
            ]
            selection = dataclasses.replace(selection, plugins=plugins)
            generation = await start(runtime, keeper, selection, hookspecs)
        isolated.extend(id for id, plugin in generation.plugins.items() if plugin.isolation)
        return generation

    monkeypatch.setattr(loader, "start", start_isolated)
    monkeypatch.setenv(VARIABLE, "1")
    return isolated


def _isolated(item, file):
    config = item if isinstance(item, PluginConfig) else PluginConfig(item)
    if isinstance(plugin := config.plugin, Plugin):
        for name, module in list(sys.modules.items()):
            if name.startswith("tests."):
                cloudpickle.register_pickle_by_value(module)
        file.write_text(f"import pickle\nplugin = pickle.loads({cloudpickle.dumps(plugin)!r})\n")
        config = dataclasses.replace(config, plugin=plugin.id, source=file)
    elif plugin not in _BUNDLED:
        return item
    grants = (*config.grants, "rewrite", "results")
    return dataclasses.replace(config, isolated=True, grants=grants, allow={"tools": ["*"]})
