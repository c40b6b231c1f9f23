from plugward.host import Host, PluginConfig
from tests.support import KEY

ACME = {"tenant": "acme"}


def host_with(*limits, store=":memory:", others=(), prices=None, **options):
    settings = {"limits": list(limits), "prices": prices or {}}
    return Host(store, plugins=[PluginConfig("budget", settings=settings), *others], **options)


async def used(host, key=KEY, **whose):
    """What each limit has counted."""
    return [usage.used for usage in await host.facade("budget").status(key, **whose)]


def ask_model(host, input_tokens=100, most=100, model="gpt-4o", key=KEY, **caller):
    params = {"input_tokens": input_tokens, "max_output_tokens": most}
    return host.check(key, model, params, kind="model", **caller)
