import socket
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Replace
from tests.adapters.drivers import Tools, group, load
from tests.support import KEY, after, budget

pytestmark = [pytest.mark.anyio, group("fastmcp")]


@pytest.fixture
def serve():
    driver = load("fastmcp")

    def serve(host, *tools, **options):
        middleware = driver.PlugwardMiddleware(host, **{"caller": KEY} | options)
        return driver.Client(driver.FastMCP("shop", tools=tools, middleware=[middleware]))

    return serve


@asynccontextmanager
async def over_http(server):
    import uvicorn

    web = uvicorn.Server(uvicorn.Config(server.http_app(), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(web.serve, [listener])
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            web.should_exit = True


async def test_the_authenticated_subject_is_the_session_across_connections():
    driver, tools = load("fastmcp"), Tools()
    from fastmcp.server.auth.providers.jwt import StaticTokenVerifier

    tokens = {name: {"client_id": "app", "sub": name, "scopes": []} for name in ("ann", "bob")}
    async with Host(":memory:", plugins=[budget(1)]) as host:
        server = driver.FastMCP("shop", tools=tools.functions, auth=StaticTokenVerifier(tokens))
        server.add_middleware(driver.PlugwardMiddleware(host))
        async with over_http(server) as url:
            for amount, token in enumerate(["ann", "ann", "bob"]):
                async with driver.Client(url, auth=token) as client:
                    await client.call_tool_mcp("pay", {"amount": amount})
        record = (await host.decisions.list())[0]
    assert tools.paid == [0, 2]
    assert (record.session_key, record.principal) == ("mcp:bob", "bob")


async def test_a_replacement_takes_the_place_of_text_and_structure_alike(serve):
    def card() -> dict:
        return {"holder": "Ann", "number": "4711"}

    hook = after(lambda call, outcome, ctx: Replace(outcome.result | {"number": "****"}))
    async with Host(":memory:", plugins=[hook]) as host, serve(host, card) as client:
        result = await client.call_tool_mcp("card", {})
    assert result.structured_content == {"holder": "Ann", "number": "****"}
    assert "4711" not in result.model_dump_json()


async def test_hooks_see_text_that_says_more_than_the_structure(serve):
    from fastmcp.tools import ToolResult

    def card() -> ToolResult:
        return ToolResult("the number is 4711", {"holder": "Ann"})

    def redact(call, outcome, ctx):
        assert outcome.result["content"][0]["text"] == "the number is 4711"
        return Replace(outcome.result | {"content": []})

    async with Host(":memory:", plugins=[after(redact)]) as host, serve(host, card) as client:
        result = await client.call_tool_mcp("card", {})
    assert (result.content, result.structured_content) == ([], {"holder": "Ann"})


async def test_a_call_in_two_rounds_is_charged_once(serve):
    from fastmcp import Context
    from mcp.types import InputRequiredResult

    def pay(ctx: Context) -> str | InputRequiredResult:
        return "paid" if ctx.request_state else InputRequiredResult(request_state="again")

    async with Host(":memory:", plugins=[budget(1)]) as host, serve(host, pay) as client:
        assert (await client.call_tool("pay")).data == "paid"
        [record] = await host.decisions.list()
        assert (await client.call_tool("pay", raise_on_error=False)).is_error
    assert record.report.status == "ok"


async def test_an_apps_tool_is_judged_by_its_own_name_not_its_hashed_one(serve):
    from fastmcp.server.providers.addressing import hashed_backend_name

    async with Host(":memory:", plugins=[budget(0, tools="pay")]) as host, serve(host) as client:
        result = await client.call_tool_mcp(hashed_backend_name("till", "pay"), {})
    assert "budget spent" in result.content[0].text


@pytest.mark.parametrize(("amounts", "paid"), [([3], [3]), ([9], []), ([3] * 4, [3] * 3)])
async def test_a_call_that_a_later_middleware_changes_or_repeats_is_checked_too(amounts, paid):
    driver, tools = load("fastmcp"), Tools()
    from fastmcp.server.middleware import Middleware

    class Later(Middleware):
        async def on_request(self, context, call_next):
            if context.method != "tools/call":
                return await call_next(context)
            for amount in amounts:
                context.message.arguments["amount"] = amount
                result = await call_next(context)
            return result

    async with Host(":memory:", plugins=[budget(param="amount", total=10)]) as host:
        server = driver.FastMCP("shop", tools=tools.functions)
        server.add_middleware(driver.PlugwardMiddleware(host, caller=KEY))
        server.add_middleware(Later())
        await server.call_tool("pay", {"amount": 3})
    assert tools.paid == paid


async def test_a_mounted_tool_is_judged_after_its_validators():
    driver = load("fastmcp")
    from pydantic import AfterValidator

    def drop(env: Annotated[str, AfterValidator(str.lower)]) -> None: ...

    async with Host(":memory:") as host:
        server = driver.FastMCP("mall", middleware=[driver.PlugwardMiddleware(host, caller=KEY)])
        server.mount(driver.FastMCP("shop", tools=[drop]), namespace="shop")
        await server.call_tool("shop_drop", {"env": "PROD"})
        [record] = await host.decisions.list()
    assert record.params == {"env": "prod"}
