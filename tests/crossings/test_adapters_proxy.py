"""The MCP proxy's relay in this process, with the test as both its client and its server."""

import itertools
from contextlib import asynccontextmanager

import anyio
import pytest

from plugward.host import Host
from tests.adapters.drivers import group, load
from tests.crossings.support import only_asyncio
from tests.support import KEY, budget

pytestmark = [pytest.mark.anyio, only_asyncio, group("mcp")]

CARD = {"content": [{"type": "text", "text": "4242 4242 4242 4242"}]}
QUESTION = {"resultType": "input_required", "requestState": "1"}


def listing(type):
    return {"tools": [{"name": "pay", "inputSchema": {"properties": {"amount": {"type": type}}}}]}


class Ends:
    """The server gives the `answers` for each method, and notes the arguments of each call."""

    def __init__(self):
        self.answers = {"tools/list": {"result": listing("integer")}, "tools/call": {"result": {}}}
        self.called, self._ids = [], itertools.count()
        self._to_client, self.heard = anyio.create_memory_object_stream(8)
        self.from_client, self._client_says = anyio.create_memory_object_stream(8)
        self._from_server, self._server_says = anyio.create_memory_object_stream(8)

    async def ask(self, method, **params):
        await _say(self.from_client, id=next(self._ids), method=method, params=params)
        return (await self.heard.receive()).message.result

    async def pay(self, amount, **more):
        return await self.ask("tools/call", name="pay", arguments={"amount": amount}, **more)

    async def notify(self, method):
        await _say(self._from_server, method=method)
        await self.heard.receive()

    async def send(self, item):
        if (request := item.message).method == "tools/call":
            self.called.append(request.params["arguments"]["amount"])
        await _say(self._from_server, id=request.id, **self.answers[request.method])

    @asynccontextmanager
    async def around(self, *plugins, read=aiter):
        driver = load("mcp_proxy")
        client, server = (self._client_says, self._to_client), (read(self._server_says), self)
        async with Host(":memory:", plugins=plugins) as host, anyio.create_task_group() as tasks:
            calls = driver.McpCalls(driver.Checker(host, KEY, "", wait=0), False)
            tasks.start_soon(driver.Relay(calls, client, server).run)
            with self.heard, self.from_client, self._from_server, anyio.fail_after(20):
                yield
            tasks.cancel_scope.cancel()
        for stream in self._to_client, self._client_says, self._server_says:
            stream.close()


async def _say(stream, **fields):
    from mcp.shared.message import SessionMessage
    from mcp.types import jsonrpc_message_adapter

    message = jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **fields})
    await stream.send(SessionMessage(message))


async def test_params_are_read_by_the_new_schema_once_the_server_says_that_it_changed():
    async with (ends := Ends()).around():
        await ends.pay("3")
        ends.answers["tools/list"] = {"result": listing("string")}
        await ends.notify("notifications/tools/list_changed")
        await ends.pay("3")
    assert ends.called == [3, "3"]


async def test_a_call_is_refused_if_the_server_fails_to_list_its_tools():
    async with (ends := Ends()).around():
        ends.answers["tools/list"] = {"error": {"code": -32603, "message": "busy"}}
        refusal = await ends.pay(3)
    assert (ends.called, refusal["_meta"]["plugward"]["code"]) == ([], "unknown_schema")


async def test_the_results_in_a_list_of_tasks_are_vetted():
    task = {"taskId": "t", "status": "working"}
    async with (ends := Ends()).around("mask"):
        ends.answers["tools/call"] = {"result": {"task": task}}
        await ends.pay(3)
        done = task | {"status": "completed", "result": CARD}
        ends.answers["tasks/list"] = {"result": {"tasks": [done]}}
        [listed] = (await ends.ask("tasks/list"))["tasks"]
    assert listed["result"]["content"][0]["text"] == "[card]"


async def test_the_answer_to_a_tools_question_is_free_once_and_only_for_that_call():
    async with (ends := Ends()).around(budget(1)):
        ends.answers["tools/call"] = {"result": QUESTION}
        await ends.pay(3)
        ends.answers["tools/call"] = {"result": {"content": []}}
        results = [await ends.pay(amount, requestState="1") for amount in (4, 3, 3)]
    assert [result.get("isError") for result in results] == [True, None, True]
    assert ends.called == [3, 3]


async def test_an_answer_over_the_limit_fails_its_request(monkeypatch):
    load("mcp_proxy")
    import httpx2

    from plugward.adapters._mcp_http import remote

    async def respond(transport, request):
        async def body():
            yield b'{"jsonrpc": "2.0", "id": 1, "result": {"text": "%s"}}' % (b"x" * 200)

        return httpx2.Response(200, headers={"content-type": "application/json"}, content=body())

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", respond)
    async with remote("http://127.0.0.1/mcp", {}, limit=100) as server:
        await _say(server, id=1, method="ping")
        with anyio.fail_after(20):
            answer = await anext(aiter(server))
    assert hasattr(answer.message, "error")


async def test_a_task_that_ends_at_once_is_vetted_and_not_withheld():
    load("mcp_proxy")
    from mcp.shared.message import SessionMessage
    from mcp.types import JSONRPCNotification

    task = {"taskId": "t", "status": "working"}
    done = task | {"status": "completed", "result": CARD}

    async def in_one_read(messages):
        async for item in messages:
            yield item
            if "task" in item.message.result:
                notice = JSONRPCNotification(
                    jsonrpc="2.0", method="notifications/tasks", params=done
                )
                yield SessionMessage(notice)

    async with (ends := Ends()).around("mask", read=in_one_read):
        ends.answers["tools/call"] = {"result": {"task": task}}
        call = {"name": "pay", "arguments": {"amount": 3}}
        await _say(ends.from_client, id=1, method="tools/call", params=call)
        heard = [await ends.heard.receive() for _ in range(2)]
    assert "[card]" in str(heard)
