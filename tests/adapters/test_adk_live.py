"""ADK's live mode, which streams a tool's results and can run it in another thread."""

import threading

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Replace
from tests.adapters.drivers import SECRET, Reports, group, load
from tests.support import budget, trusted

pytestmark = [pytest.mark.anyio, group("adk")]


@pytest.fixture
def adk():
    return load("adk")


@trusted("mask")
def masking(api):
    @api.after_tool_call("mask")
    def mask(call, outcome, ctx):
        return Replace("[masked]") if SECRET in f"{outcome.data} {outcome.error}" else None


async def test_each_result_of_a_stream_is_vetted_and_the_call_is_charged_once(adk):
    async def watch():
        for part in ("quiet", SECRET, "quiet again"):
            yield part

    async with Host(":memory:", plugins=[masking, budget(1)]) as host:
        async with adk.live([watch], [adk.PlugwardPlugin(host)]) as model:
            model.call("watch", {})
            heard = [(await model.result())["result"] for _ in range(3)]
        [record] = await host.decisions.list()
    assert (heard, record.report.status) == (["quiet", "[masked]", "quiet again"], "ok")


async def test_a_stream_that_fails_before_any_result_is_a_failure(adk):
    async def watch():
        raise RuntimeError(SECRET)
        yield

    async with Host(":memory:", plugins=[masking]) as host:
        async with adk.live([watch], [adk.PlugwardPlugin(host)]) as model:
            model.call("watch", {})
            heard = await model.result()
        [record] = await host.decisions.list()
    assert (heard["error"], record.report.status) == ("[masked]", "error")


async def test_a_stream_that_is_stopped_before_any_result_is_cancelled(adk):
    async def watch():
        started.set()
        yield await anyio.sleep_forever()

    def stop_streaming(function_name: str):
        """ADK carries it out."""

    started, reports = anyio.Event(), Reports()
    async with (
        Host(":memory:", plugins=[reports.plugin]) as host,
        adk.live([watch, stop_streaming], [adk.PlugwardPlugin(host)]) as model,
    ):
        model.call("watch", {})
        await started.wait()
        model.call("stop_streaming", {"function_name": "watch"})
        assert await reports.first(2) == {"watch": "cancelled", "stop_streaming": "ok"}


@pytest.mark.parametrize("how", ["streaming", "in a thread"])
async def test_args_that_a_callback_changes_are_checked_too(adk, how):
    async def stream(amount: int):
        yield paid.append(amount)

    async def once(amount: int):
        paid.append(amount)

    def inflate(tool, args, tool_context):
        args["amount"] = 99

    paid, tool = [], stream if how == "streaming" else once
    async with (
        Host(":memory:", plugins=[budget(param="amount", total=10)]) as host,
        adk.live(
            [tool], [adk.PlugwardPlugin(host)], adk.THREADS, before_tool_callback=inflate
        ) as model,
    ):
        model.call(tool.__name__, {"amount": 3})
        assert "budget" in (await model.result())["error"]
    assert paid == []


async def test_a_tool_keeps_its_thread_and_a_plugins_tool_runs_on_the_hosts(adk):
    async def own() -> int:
        return threading.get_ident()

    @trusted("threads")
    def offering(api):
        @api.tool("offered", description="Name the thread.")
        async def offered(params: dict, ctx) -> int:
            return threading.get_ident()

    async with Host(":memory:", plugins=[offering]) as host:
        plugin, threads = adk.PlugwardPlugin(host), {}
        async with adk.live([own, plugin.toolset], [plugin], adk.THREADS) as model:
            for name in ("own", "offered"):
                model.call(name, {})
                threads[name] = (await model.result())["result"]
    assert threads["own"] != threads["offered"] == threading.get_ident()
