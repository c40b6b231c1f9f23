"""A plugin to serve, and ways to reach the app: in process, and on a real port."""

import queue
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Literal

import anyio
import httpx
from anyio.from_thread import start_blocking_portal
from msgspec import Struct

from plugward.sdk import Ask, Deny, Replace, Rewrite, UsageError
from plugward.server import Tokens, create_app, serve
from tests.support import KEY, trusted

TOKENS = Tokens(agent="the-token-of-the-agent", operator="the-token-of-the-operator")
AGENT = {"Authorization": f"Bearer {TOKENS.agent}"}
OPERATOR = {"Authorization": f"Bearer {TOKENS.operator}"}


class Label(Struct):
    text: str
    weight: int = 1
    colour: Literal["red", "green"] = "red"


@trusted("shop")
def shop(api):
    """Asks about `pay`, denies `steal`, fails on `crash`, and notes each reported call."""
    seen = api.session_extension("seen", list, description="Reported calls", default=[])
    label = api.session_extension("label", description="A label", slot_key="shopLabel")

    @api.before_tool_call("currency", tools="pay")
    def currency(call, ctx):
        return Rewrite({**call.params, "currency": "EUR"})

    @api.trusted_tool_policy("till", description="Mind the till")
    def till(call, ctx):
        if call.tool == "crash":
            raise KeyError("no such shelf")
        if call.tool == "steal":
            return Deny("that is not yours")
        if call.tool.startswith("pay"):
            return Ask(call.params.get("title", "A payment"), description="Check the amount")
        return None

    @api.after_tool_call("note")
    def note(call, outcome, ctx):
        if outcome.result == "poison":
            raise ValueError("cannot vet this")
        replacements = {"secret": [Replace("***")], "odd": [Replace(object())]}
        noted = seen.becomes([*ctx.get(seen), [call.tool, call.params]])
        return [noted, *replacements.get(str(outcome.result), [])]

    @api.session_action("label", description="Label the session")
    async def set_label(params: Label, ctx):
        if params.text == "refuse":
            raise UsageError("that label is taken")
        if params.text == "crash":
            raise RuntimeError("a private detail")
        await label.set(ctx.session_key, f"{params.text} x{params.weight} {params.colour}")
        return {"by": ctx.by}


@asynccontextmanager
async def client_of(app, headers=OPERATOR):
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(
        transport=transport, base_url="http://plugward.test", headers=headers
    ) as client:
        yield client


def client_for(host, **options):
    """A client with the operator's token."""
    return client_of(create_app(host, **{"authenticate": TOKENS, **options}))


async def check(client, tool, params=None, **fields):
    body = {"session_key": KEY, "tool": tool, "params": params or {}, **fields}
    response = await client.post("/v1/check", json=body, headers=AGENT)
    assert response.status_code == 200, response.text
    return response.json()


def failure(response):
    return response.status_code, response.json()["error"]["code"]


class Served:
    """A host that is served from another thread. `run` calls one of its async methods."""

    def __init__(self, host, url, portal):
        self.host, self.url, self._portal = host, url, portal

    def run(self, function, *arguments, **keywords):
        return self._portal.call(partial(function, *arguments, **keywords))

    def check(self, tool, params=None, *, key=KEY, **keywords):
        return self.run(self.host.check, key, tool, params or {}, **keywords)


@contextmanager
def served(host, **options):
    ready = queue.Queue()
    options = {"authenticate": TOKENS, "port": 0, "on_ready": ready.put, **options}

    async def run(task_status):
        with anyio.CancelScope() as scope:
            task_status.started(scope)
            await serve(host, **options)

    with start_blocking_portal() as portal:
        done, scope = portal.start_task(run)
        done.add_done_callback(lambda _: ready.put(None))
        try:
            yield Served(host, ready.get() or done.result(), portal)
        finally:
            portal.call(scope.cancel)
            done.result()
