"""Small tools that many tests share."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import anyio

from plugward.host import PluginConfig
from plugward.sdk import plugin
from tests.support import forks

ROOT = Path(__file__).parents[2]
KEY = "agent:main:main"

FOR_ANY_HOST = [
    "anyio._backends._asyncio",
    "cel_expr_python.cel",
    "opentelemetry.metrics",
    "opentelemetry.trace",
    "plugward.plugins.budget",
    "plugward.plugins.rules",
    "plugward.stores._postgres.store",
    "plugward.stores._sqlite.store",
]
FOR_ANY_COMMAND = [
    *FOR_ANY_HOST,
    *("plugward._files", "plugward.cli._common", "plugward.cli._main", "rich.table"),
]
_FOR_A_COMMAND = {
    "hook": ["plugward.cli._hook.client", "plugward.cli._hook.worker"],
    "init": ["plugward.plugins.coding"],
    "mcp-proxy": ["plugward.adapters._mcp_proxy"],
    "serve": ["plugward.server", "uvicorn.protocols.http.h11_impl"],
}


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


def start_cli(*words, cwd, env=None, stderr=None):
    """Start the real command line in a process of its own, with pipes of text."""
    # A hook's client has to be a new interpreter if it is to start a server, or be known by one.
    is_served = words[:1] == ("hook",) and (env or os.environ).get("PLUGWARD_HOOK_IDLE") != "0"
    family = None if is_served else "commands"
    imports = [*FOR_ANY_COMMAND, *_FOR_A_COMMAND.get(words[0] if words else None, ())]
    return forks.start(
        "plugward.cli", *words, family=family, imports=imports, cwd=cwd, env=env, stderr=stderr
    )


def cli(*words, cwd, input=None, env=None):
    """Run the command line to its end."""
    if isinstance(input, bytes):
        input = input.decode(errors="surrogateescape")
    process = start_cli(*words, cwd=cwd, env=env, stderr=subprocess.PIPE)
    process.stdin.reconfigure(errors="surrogateescape")
    return forks.finish(process, input or "")


def extension(type=Any, *, id="plug", namespace="state", **options):
    """A plugin with one session extension, and a list whose last item is its live handle."""
    handles = []

    @trusted(id)
    def register(api):
        handles.append(api.session_extension(namespace, type, description="Under test", **options))

    return register, handles
