"""Small tools that many tests share."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import anyio

from plugward.host import PluginConfig
from plugward.sdk import plugin

ROOT = Path(__file__).parents[2]
KEY = "agent:main:main"


async def gather(*calls):
    """Run the functions at once, and return their results in order."""
    results = [None] * len(calls)

    async def run(index):
        results[index] = await calls[index]()

    async with anyio.create_task_group() as group:
        for index in range(len(calls)):
            group.start_soon(run, index)
    return results


def trusted(id, **config):
    """Like `@plugin(id)`, but gives a trusted `PluginConfig`."""
    return lambda register: PluginConfig(plugin(id)(register), trusted=True, **config)


def after(hook, id="after"):
    """A trusted plugin whose one after-hook, named `hook`, is this one."""
    return trusted(id)(lambda api: api.after_tool_call("hook")(hook))


def policy(fn, id="guard", **options):
    """A trusted plugin whose one policy, named `check`, is `fn`."""

    @trusted(id)
    def register(api):
        api.trusted_tool_policy("check", description="Under test", **options)(fn)

    return register


def budget(calls=None, *, mode="enforce", **limit):
    return PluginConfig("budget", mode=mode, settings={"limits": [{"calls": calls, **limit}]})


class Clock:
    def __init__(self):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)


def cli(*words, cwd, input=None, env=None):
    """Run the real command line in a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "plugward.cli", *map(str, words)],
        cwd=cwd,
        input=input or "",
        env=env,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )


def extension(type=Any, *, id="plug", namespace="state", **options):
    """A plugin with one session extension, and a list whose last item is its live handle."""
    handles = []

    @trusted(id)
    def register(api):
        handles.append(api.session_extension(namespace, type, description="Under test", **options))

    return register, handles
