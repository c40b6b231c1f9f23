import os
import textwrap
from pathlib import Path

import pytest

from plugward.host import PluginConfig
from tests.support import forked_plugins

both_backends = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])

_HEAD = """\
import os, socket, sys, time
import anyio
from msgspec import Struct
from plugward.sdk import *
from plugward.sdk import events

@plugin({id!r})
def register(api):
"""


def written(folder, body, id="far", **config):
    """A trusted and isolated plugin, whose `register` has this body."""
    path = folder / f"{id}.py"
    path.write_text(_HEAD.format(id=id) + textwrap.indent(textwrap.dedent(body), "    "))
    return PluginConfig(id, source=path, **{"trusted": True, "isolated": True, **config})


def evaluator(folder, more="", **config):
    """Its policy runs `params.code`, and denies with what that leaves in `said`, if anything."""
    body = """
        scope = dict(globals(), api=api)

        @api.trusted_tool_policy("run", description="Runs code", tools="run", timeout=TIMEOUT)
        def run(call, ctx):
            scope.update(call=call, ctx=ctx, said=None)
            exec(call.params["code"], scope)
            return None if scope["said"] is None else Deny(str(scope["said"]))
    """.replace("TIMEOUT", str(config.pop("timeout", 30)))
    return written(folder, textwrap.dedent(body) + textwrap.dedent(more), **config)


async def run(host, code, key="s"):
    return await host.check(key, "run", {"code": textwrap.dedent(code)})


async def pid_of(host):
    return int((await run(host, "said = os.getpid()")).reason)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def children():
    """The processes of isolated plugins that this one has started."""
    lists = (path.read_text() for path in Path(f"/proc/{os.getpid()}/task").glob("*/children"))
    pids = [int(pid) for listed in lists for pid in listed.split()]
    real = [pid for pid in pids if b"isolation" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    return real + forked_plugins.running()
