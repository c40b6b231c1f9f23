"""A host that is used from the wrong place, or loses its tasks, works or says why it cannot."""

import asyncio
import os
import subprocess
import sys
import traceback
from functools import partial

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import PlugwardError
from plugward.sdk.events import SessionCreated
from plugward.stores import Batch, store_at
from tests.support import KEY, budget, gather, trusted
from tests.support.processes import spawn
from tests.support.stores import Meddled, raising


async def code_of(call):
    try:
        result = await call()
    except PlugwardError as error:
        return error.code
    return getattr(result, "code", None)


async def codes_of_every_verb(host):
    verbs = [
        partial(host.check, KEY, "pay", {}),
        partial(host.check, KEY, "read", {}),
        partial(host.call_tool, KEY, "pay", {}, run=print),
        partial(host.sessions.upsert, KEY),
        partial(host.sessions.get, KEY),
        partial(host.keyed_state("budget", "principals").set, "ada", {}),
        host.sessions.list,
        host.approvals.pending,
        partial(host.approvals.wait, "none"),
        host.decisions.list,
        host.flush,
        host.reload,
        host.__aenter__,
    ]
    return sorted({str(await code_of(verb)) for verb in verbs})


@pytest.mark.anyio
@pytest.mark.parametrize("other", ["asyncio", "trio"])
async def test_another_threads_loop_is_refused_at_once(store, other):
    async with Host(store, plugins=[budget(1, tools="pay")]) as host:
        elsewhere = partial(anyio.run, codes_of_every_verb, host, backend=other)
        assert await anyio.to_thread.run_sync(elsewhere) == ["wrong_loop"]
        assert await host.check(KEY, "pay", {})


async def use_after_a_fork(location):
    async def child():
        codes = await codes_of_every_verb(host)
        commit = partial(host.store.commit, Batch(revision=1, writes={"key": b"1"}))
        await host.__aexit__(None, None, None)
        print(*codes, await code_of(commit))

    def fork():
        if (pid := os.fork()) == 0:
            try:
                asyncio.run(child())
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        os.waitpid(pid, 0)

    async with Host(location, plugins=[budget(1, tools="pay")]) as host:
        await asyncio.to_thread(fork)
        return (await host.check(KEY, "pay", {})).outcome


def test_a_forked_child_is_refused_at_once_and_leaves_its_parent_unharmed(durable_store):
    with spawn(use_after_a_fork, durable_store) as process:
        assert process.stdout.read() == 'forked_host store_unavailable\n"allow"\n'


EXIT = """
import asyncio, sys
from plugward.host import Host

async def hold(ready):
    async with Host(sys.argv[1], plugins=["budget"], settings=SETTINGS) as host:
        await host.check("s", "pay", {})
        busy = [asyncio.create_task(host.check("s", "pay", {})) for _ in range(20)]
        for _ in range(int(sys.argv[2])):
            await asyncio.sleep(0)
        print((await host.check("s", "read", {})).id)
        ready.set()
        await asyncio.Event().wait()

async def main():
    task = asyncio.create_task(hold(ready := asyncio.Event()))
    await ready.wait()

SETTINGS = {"budget": {"limits": [{"tools": "pay", "calls": 50}]}}
asyncio.run(main())
"""


@pytest.mark.parametrize("steps", [0, 2, 5])
def test_a_host_that_asyncio_run_cancels_at_exit_stops_and_flushes(durable_store, steps):
    command = [sys.executable, "-c", EXIT, durable_store, str(steps)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stderr) == (0, "")

    async def recorded():
        async with Host(durable_store) as host:
            return await host.decisions.get(run.stdout.strip())

    assert anyio.run(recorded).tool == "read"


async def cancel_the_others(*spared):
    others = asyncio.all_tasks() - {asyncio.current_task(), *spared}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


@pytest.mark.asyncio
@pytest.mark.parametrize("started", [True, False])
async def test_it_goes_on_after_a_shutdown_handler_has_cancelled_every_task(store, started):
    heard = []
    listener = trusted("listener")(lambda api: api.on(SessionCreated)(heard.append))
    async with Host(store, plugins=[budget(2), listener]) as host:
        assert await host.check(KEY, "pay", {}) if started else True
        await cancel_the_others()
        allowed = [(await host.check(KEY, "pay", {})).allowed for _ in range(3)]
        assert sum(allowed) == 2 - started
        await host.sessions.upsert("later")
        await host.flush()
        assert heard[-1].session_key == "later"


@pytest.mark.asyncio
async def test_a_writer_that_is_cancelled_in_a_commit_says_so_and_the_queue_goes_on(store):
    meddled = Meddled(store)
    async with Host(meddled, plugins=[budget(5)]) as host:
        begun, _ = meddled.hold_next_commit()
        first = asyncio.create_task(host.check(KEY, "pay", {}))
        await begun.wait()
        queued = asyncio.create_task(host.sessions.upsert("queued"))
        await asyncio.sleep(0)
        await cancel_the_others(first, queued)
        assert (await first).code == "commit_unknown"
        assert "writer was cancelled" in (await first).reason
        assert (await queued).key == "queued"


class Fatal(BaseException):
    pass


@pytest.mark.anyio
async def test_a_writer_that_dies_is_named_and_replaced(store, caplog):
    meddled = Meddled(store_at(store))
    async with Host(meddled, plugins=[budget(5)]) as host:
        meddled.before_commit = raising(Fatal())
        decision = await host.check(KEY, "pay", {})
        assert (decision.code, "died of Fatal" in decision.reason) == ("commit_unknown", True)
        meddled.before_commit = None
        assert sum(map(bool, await gather(*[partial(host.check, KEY, "pay", {})] * 9))) == 5
    assert "the writer died of Fatal" in caplog.text
