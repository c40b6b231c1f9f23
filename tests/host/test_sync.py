"""`SyncHost`: the same verbs without `await`, from any thread and in each forked child."""

import contextvars
import inspect
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from plugward.host import ApprovalPending, Host, LoadError, SyncHost, ToolDenied, ToolFailed
from plugward.sdk import Ask, PlugwardError, Replace, UsageError
from tests.support import KEY, ROOT, after, budget, policy

ASKER = policy(lambda call, ctx: Ask("sure?"), tools="deploy")
GIVE_ASYNC_RESULTS = {"facade", "session_extension", "keyed_state", "replay"}


def verbs(thing):
    return {name for name in dir(type(thing)) if name[0] != "_"} - GIVE_ASYNC_RESULTS


def test_it_has_every_verb_with_the_same_parameters():
    def parameters(thing, name):
        member = getattr(type(thing), name)
        return list(inspect.signature(member).parameters) if inspect.isfunction(member) else None

    theirs, ours = Host(":memory:"), SyncHost(":memory:")
    parts = ("sessions", "approvals", "decisions", "actions", "jobs", "operators")
    for one, other in [(theirs, ours), *((getattr(theirs, p), getattr(ours, p)) for p in parts)]:
        for name in verbs(one):
            assert parameters(one, name) == parameters(other, name), name
            assert not inspect.iscoroutinefunction(getattr(type(other), name))
    for one, other in [
        (Host.__init__, SyncHost.__init__),
        (Host.from_config, SyncHost.from_config),
    ]:
        *given, rest = inspect.signature(other).parameters.values()
        names = {p.name for p in given} | set(rest.annotation.__args__[0].__annotations__)
        assert names == set(inspect.signature(one).parameters)


def test_a_budget_of_five_allows_five_from_many_threads(store):
    host, start = SyncHost(store, plugins=[budget(5)]), threading.Barrier(16)

    def work(_):
        start.wait()  # so they also race to start the host
        return sum(bool(host.check(KEY, "pay", {})) for _ in range(5))

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(work, range(16))) == 5
    assert len(list(host.decisions.stream())) == 80
    host.close()
    assert "plugward host" not in [thread.name for thread in threading.enumerate()]


def test_a_tool_runs_in_the_calling_thread_and_is_reported():
    def crash(params):
        raise OSError("the code is 4711")

    async def later(params):
        return "awaited"

    hide = after(lambda call, outcome, ctx: Replace("hidden") if outcome.error else None)
    with SyncHost(":memory:", plugins=[budget(3), hide]) as host:
        here = host.call_tool(KEY, "t", {}, run=lambda _: threading.get_ident())
        assert (here, host.call_tool(KEY, "t", {}, run=later)) == (threading.get_ident(), "awaited")
        with pytest.raises(ToolFailed, match="hidden") as raised:
            host.call_tool(KEY, "t", {}, run=crash)
        assert isinstance(raised.value, OSError)
        with pytest.raises(ToolDenied):
            host.call_tool(KEY, "t", {}, run=crash)
        reports = [record.report and record.report.status for record in host.decisions.stream()]
        assert reports == ["ok", "ok", "error", None]


def test_an_approval_is_answered_from_another_thread():
    with SyncHost(":memory:", plugins=[ASKER]) as host, ThreadPoolExecutor() as pool:
        with pytest.raises(ApprovalPending) as held:
            host.call_tool(KEY, "deploy", {}, run=repr)
        waiting = pool.submit(host.approvals.wait, id := held.value.decision.approval_id)
        host.approvals.resolve(id, allow=True, by="ada")
        assert waiting.result().status == "granted"
        assert host.call_tool(KEY, "deploy", {}, run=repr) == "{}"


def test_ctrl_c_in_a_tool_is_reported_as_a_cancellation():
    with SyncHost(":memory:") as host:
        decision = host.check(KEY, "t", {})
        with pytest.raises(KeyboardInterrupt), host.running(decision):
            raise KeyboardInterrupt
        assert host.decisions.get(decision.id).report.status == "cancelled"


def test_a_signal_that_ends_the_wait_cancels_the_check_and_charges_nothing(request):
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)  # SIGINT may be ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, before))
    cancelled = threading.Event()

    async def slow(call, ctx):
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    with SyncHost(":memory:", plugins=[budget(1), policy(slow, tools="slow")]) as host:
        with pytest.raises(KeyboardInterrupt):
            host.check(KEY, "slow", {})
        assert cancelled.wait(20)
        assert host.check(KEY, "pay", {})


def test_closing_ends_a_wait_and_later_calls_until_the_next_start(sqlite_location):
    async def forever(call, ctx):
        waits.set()
        await anyio.sleep_forever()

    plugins, waits = [budget(1), policy(forever, tools="slow")], threading.Event()
    host = SyncHost(sqlite_location, plugins=plugins, policy_timeout=600, check_timeout=600)
    assert host.check(KEY, "pay", {}).allowed
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(host.check, "other", "slow", {})
        assert waits.wait(20)
        host.close()
        assert waiting.exception().code == "not_running"
    with pytest.raises(UsageError, match="closed"):
        host.check(KEY, "pay", {})
    with host:
        assert host.check(KEY, "pay", {}).plugin_id == "budget"


def test_a_failed_start_raises_and_is_tried_again(tmp_path):
    source = tmp_path / "mine.py"
    source.write_text("1 / 0")
    host = SyncHost(":memory:", plugins=[source])
    with pytest.raises(LoadError):
        host.check(KEY, "t", {})
    source.write_text("from plugward.sdk import plugin\nmine = plugin('mine')(lambda api: None)")
    with host:
        assert [plugin.id for plugin in host.plugins] == ["mine"]


def test_plugins_see_the_callers_variables_and_cannot_wait_for_their_own_host():
    request, seen = contextvars.ContextVar("request", default=None), []

    def look(call, ctx):
        seen.append(request.get())
        if call.tool == "again":
            host.flush()

    host = SyncHost(":memory:", plugins=[policy(look)])
    for name in ("first", "second"):
        request.set(name)
        assert host.check(KEY, "t", {})
    assert host.check(KEY, "again", {}).code == "wrong_loop"
    host.close()
    assert seen == ["first", "second", "second"]


def test_threads_that_are_patched_too_late_are_an_error_and_no_hang(monkeypatch):
    monkeypatch.setattr(threading, "Lock", lambda real=threading.Lock: real())
    with pytest.raises(UsageError, match="patch first"):
        SyncHost(":memory:").start()


def test_submit_reaches_what_is_async():
    with SyncHost(":memory:", plugins=[budget(2)]) as host:
        host.check(KEY, "pay", {})
        spent = host.submit(lambda inner: inner.session_extension("budget", "spent").get(KEY))
        assert [charge.amount for [charge] in spent.result().values()] == [1]


def in_a_process(*arguments):
    command = [sys.executable, "-m", __name__, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def pre_fork(store, started):
    host = SyncHost(store, plugins=iter([budget(30, tools="pay")]))
    if started == "started":
        host.reload(plugins=[budget(20, tools="pay")])
    fork = multiprocessing.get_context("fork")
    start, results = fork.Barrier(4), fork.Queue()

    def work():
        start.wait(60)
        try:
            results.put(sum(bool(host.check(KEY, "pay", {})) for _ in range(15)))
        except PlugwardError as error:
            results.put(error.code)

    os.chdir("/")  # as a daemon does
    children = [fork.Process(target=work) for _ in range(3)]
    for child in children:
        child.start()
    work()
    print(json.dumps([results.get(timeout=60) for _ in range(4)]))
    for child in children:
        child.join()
    host.check("last", "read", {})  # its record is buffered, and nobody calls `close`


@pytest.mark.parametrize(("started", "allowed"), [("started", 20), ("only built", 30)])
def test_the_children_of_a_pre_forking_server_share_a_budget(durable_store, started, allowed):
    assert sum(in_a_process(durable_store, started)) == allowed
    with SyncHost(durable_store) as host:
        assert len(host.decisions.list(session_key="last")) == 1


def test_a_child_gets_no_fresh_budget_from_a_store_in_memory():
    assert sorted(map(str, in_a_process(":memory:", "started"))) == ["15", *["forked_host"] * 3]


if __name__ == "__main__":
    pre_fork(*sys.argv[1:])
