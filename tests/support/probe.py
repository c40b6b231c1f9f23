"""A plugin that hands its `api` and its handles to the test."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio

from plugward.host import Host, PluginConfig
from plugward.sdk import plugin


def probe(declare=lambda api: None, id="probe", *, requires=(), **config):
    """`declare(api)` may return a dict, whose items become attributes of `host.facade(id)`."""

    @plugin(id, requires=requires)
    def register(api):
        declared = declare(api)
        api.expose(SimpleNamespace(api=api, **(declared if isinstance(declared, dict) else {})))

    return PluginConfig(register, **{"trusted": True, **config})


@asynccontextmanager
async def probing(store, declare=lambda api: None, *, grants=(), **options):
    """Run a host with one probe, and yield the probe's attributes and `host`."""
    async with Host(store, plugins=[probe(declare, grants=grants)], **options) as host:
        yield SimpleNamespace(host=host, **vars(host.facade("probe")))


async def until(condition):
    """For what runs in the background and sends no signal. `condition` may be async."""
    with anyio.fail_after(60):
        while True:
            met = condition()
            if met := await met if hasattr(met, "__await__") else met:
                return met
            await anyio.sleep(0.005)


def faults(host):
    return [(diagnostic.plugin_id, diagnostic.code) for diagnostic in host.diagnostics]
