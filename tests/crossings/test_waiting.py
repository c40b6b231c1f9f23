"""A call that waits for an approval while its session ends."""

from contextlib import suppress
from functools import partial

import anyio
import pytest

from plugward.host import Host, PluginConfig
from tests.adapters.drivers import group
from tests.crossings.support import only_asyncio, rules
from tests.server.support import check, client_for
from tests.support import KEY, gather, trusted

pytestmark = pytest.mark.anyio


TAINT = PluginConfig("taint", settings={"sources": ["fetch"], "sinks": ["send"]})
ENDS = {
    "reset": lambda host: host.sessions.reset(KEY),
    "delete": lambda host: host.sessions.delete(KEY),
    "erase": lambda host: host.erase("zelda"),
}


def once_it_waits(host, act):
    """Do `act` when somebody has begun to wait for an approval."""
    waiting, wait = anyio.Event(), host.approvals.wait

    async def noting(id, **options):
        waiting.set()
        return await wait(id, **options)

    async def then():
        await waiting.wait()
        return await act(host)

    host.approvals.wait = noting
    return then


async def send_while(end, store, guard):
    """Wait over HTTP while the session ends. Returns the answer, and the sessions that are left."""
    answered = anyio.Event()

    @trusted("slow")
    def slow(api):  # an erasure of a real store takes longer than a check does
        @api.on_erase
        async def erase(subject):
            await answered.wait()

    async def send():
        answer = await check(client, "send", {"to": "eve"}, principal="zelda", call_id="c", wait=20)
        answered.set()
        return answer

    async with Host(store, plugins=[guard, slow]) as host, client_for(host) as client:
        await check(client, "fetch", principal="zelda")
        answer, _ = await gather(send, once_it_waits(host, ENDS[end]))
        return answer, await host.sessions.list()


@pytest.mark.parametrize("end", ENDS)
async def test_over_http_a_held_call_is_not_let_through_by_the_end_of_its_session(store, end):
    answer, _ = await send_while(end, store, TAINT)
    assert answer["outcome"] != "allow"


@only_asyncio
@group("fastmcp")
async def test_nor_under_an_adapter():
    from fastmcp import Client, FastMCP
    from fastmcp.exceptions import ToolError

    from plugward.adapters.mcp import PlugwardMiddleware

    server, sent = FastMCP("mail"), []

    @server.tool
    def send(to: str) -> str:
        sent.append(to)
        return "sent"

    async with Host(":memory:", plugins=[TAINT]) as host:
        server.add_middleware(PlugwardMiddleware(host, caller=KEY))
        await host.check(KEY, "fetch", {})
        async with Client(server) as client:

            async def call():
                with suppress(ToolError):
                    await client.call_tool("send", {"to": "eve"})

            await gather(call, once_it_waits(host, ENDS["reset"]))
    assert sent == []


async def test_a_waiting_check_does_not_bring_an_erased_session_back(store):
    _, sessions = await send_while("erase", store, rules({"tools": "send", "action": "ask"}))
    assert sessions == []


@pytest.mark.parametrize("end", ENDS)
async def test_a_retry_that_names_its_session_id_is_denied_after_a_refusal_and_an_end(store, end):
    async with Host(store, plugins=[TAINT]) as host:
        await host.check(KEY, "fetch", {}, principal="zelda")
        send = partial(host.check, KEY, "send", {}, principal="zelda")
        held = await send()
        assert (await send(session_id=held.session_id)).approval_id == held.approval_id
        await host.approvals.resolve(held.approval_id, allow=False, by="ada")
        await ENDS[end](host)
        denied = await send(session_id=held.session_id)
        recorded = [record.id for record in await host.decisions.list()]
        assert (denied.code, denied.id in recorded) == ("session_ended", end == "reset")
