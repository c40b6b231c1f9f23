"""Whatever a child does, it costs the calls in flight, and the host and other plugins go on."""

import os
import signal
from functools import partial
from pathlib import Path

import anyio
import pytest

from plugward.host import Host, LoadError, SyncHost
from plugward.sdk import PluginError
from tests.isolation.support import (
    both_backends,
    children,
    evaluator,
    is_alive,
    pid_of,
    run,
    written,
)
from tests.support import budget, gather
from tests.support.probe import faults, until
from tests.support.processes import spawn

pytestmark = pytest.mark.anyio

CHANNEL = """
import gc, json
link = next(o for o in gc.get_objects() if type(o).__name__ == "Link")
def raw(data):
    link._channel._socket.setblocking(True)
    link._channel._socket.sendall(data)
def send(*message):
    data = json.dumps(message).encode()
    raw(len(data).to_bytes(4) + data)
"""
ENDS = {
    "exits": ("os._exit(3)", "crashed (exit status 3)"),
    "segfaults": ("import ctypes; ctypes.string_at(0)", "crashed (signal 11)"),
    "hogs memory": ("hoard = []\nwhile True: hoard.append(bytes(2**24))", "reached its cap"),
    "floods its output": ("while True: print('x' * 1000)", "printed more than"),
    "sends a pickle": (
        CHANNEL + "import pickle; data = pickle.dumps(print); raw(len(data).to_bytes(4) + data)",
        "no message",
    ),
    "sends too much": (CHANNEL + "raw((2**31).to_bytes(4))", "over the limit"),
    "nests without end": (
        CHANNEL + "raw((10**6).to_bytes(4) + b'[\"Answer\",1,' + b'[' * 10**6)",
        "no message",
    ),
    "answers another call": (CHANNEL + "send('Answer', 10**6, {}, None)", "not in flight"),
    "floods with requests": (
        CHANNEL + 'd = b\'["Request",1,0,["OwnerSaid"]]\'; raw((len(d).to_bytes(4) + d) * 10**5)',
        "too many requests",
    ),
}


async def test_each_way_to_end_denies_one_call_and_names_the_plugin(tmp_path):
    plugins = [budget(len(ENDS) + 1), evaluator(tmp_path, allow={"memory_mb": 256})]
    async with Host(":memory:", plugins=plugins) as host:
        for name, (code, cause) in ENDS.items():
            decision = await run(host, code + "\ntime.sleep(60)")
            assert (decision.code, decision.plugin_id) == ("plugin_crashed", "far"), name
            assert "far/run failed when its process" in decision.reason
            assert await run(host, "pass"), name
            assert any(cause in each.message for each in host.diagnostics), name
        assert await host.check("s", "other", {})  # no denial was charged
    assert children() == []


@both_backends
@pytest.mark.usefixtures("forked_plugins")
async def test_an_endless_loop_costs_one_denial_while_other_calls_go_on(tmp_path, caplog):
    other = written(
        tmp_path, "api.before_tool_call('h', tools='pay')(lambda c, x: None)", id="other"
    )
    plugins = [budget(100, tools="pay"), other, evaluator(tmp_path, timeout=2)]
    async with Host(":memory:", plugins=plugins) as host:
        pid, ended = await pid_of(host), []

        async def loop():
            ended.append(await run(host, "print('looping')\nwhile True: pass"))

        async def meanwhile():
            await until(lambda: "plugin far printed: looping" in caplog.text)
            assert await host.check("s", "pay", {})
            assert not ended

        await gather(loop, meanwhile)
        [denied] = ended
        assert (denied.code, denied.plugin_id, denied.policy_id) == ("plugin_timeout", "far", "run")
        assert await pid_of(host) != pid
        assert not is_alive(pid)


@pytest.mark.usefixtures("forked_plugins")
async def test_a_plugin_cannot_choose_a_timeout_that_outlasts_the_check(tmp_path):
    plugins = [evaluator(tmp_path, timeout=3600)]
    async with Host(":memory:", plugins=plugins, check_timeout=0.2, policy_timeout=0.2) as host:
        [pid] = children()
        assert not await run(host, "time.sleep(3600)")
        with anyio.fail_after(20):
            await until(lambda: not is_alive(pid))


WAITS = """
@api.trusted_tool_policy("wait", description="Waits", tools="wait", timeout=TIMEOUT)
async def wait(call, ctx):
    print("waiting")
    while "go" not in scope:
        await anyio.sleep(0.005)
    return Deny(f"{os.getpid()}")
"""


def waiter(folder, timeout=30, **config):
    return evaluator(folder, WAITS.replace("TIMEOUT", str(timeout)), **config)


@pytest.mark.usefixtures("forked_plugins")
async def test_a_crash_denies_the_other_calls_in_flight(tmp_path, caplog):
    async with Host(":memory:", plugins=[waiter(tmp_path)]) as host:

        async def crash():
            await until(lambda: "waiting" in caplog.text)
            return await run(host, "os._exit(1)", "t")

        decisions = await gather(partial(host.check, "s", "wait", {}), crash)
        assert [decision.code for decision in decisions] == ["plugin_crashed"] * 2


@both_backends
@pytest.mark.usefixtures("forked_plugins")
async def test_a_caller_that_leaves_costs_no_restart(tmp_path, caplog):
    async with Host(":memory:", plugins=[waiter(tmp_path)]) as host:
        pid = await pid_of(host)
        async with anyio.create_task_group() as group:
            group.start_soon(host.check, "s", "wait", {})
            await until(lambda: "waiting" in caplog.text)
            group.cancel_scope.cancel()
        assert await pid_of(host) == pid


@pytest.mark.usefixtures("forked_plugins")
async def test_a_new_process_runs_the_same_code_and_has_heard_of_the_start(tmp_path):
    more = """
        @api.on(events.HostStarted)
        async def prepare(event):
            await anyio.sleep(0.05)
            scope["blocked"] = "known"
    """
    async with Host(":memory:", plugins=[evaluator(tmp_path, more)]) as host:
        (tmp_path / "far.py").write_text("half saved (")
        await run(host, "os._exit(1)")
        assert (await run(host, "said = blocked")).reason == "known"


@pytest.mark.usefixtures("forked_plugins")
async def test_one_that_cannot_start_again_denies_and_is_tried_ever_later(tmp_path, caplog):
    (state := tmp_path / "state").write_text("sound")
    more = f"""
        if (state := open({str(state)!r}).read()) == "broken":
            os._exit(9)
        api.keyed_state(state, int)
    """
    plugin = evaluator(tmp_path, more, allow={"read": [state]})
    async with Host(":memory:", plugins=[plugin], check_timeout=600) as host:
        state.write_text("other")
        await run(host, "os._exit(1)")
        await until(lambda: "now declares other things" in caplog.text)
        state.write_text("broken")
        # A call waits for each attempt until the pause has grown past a second.
        assert (await run(host, "pass")).code == "plugin_unavailable"
        assert caplog.text.count("could not be started again") >= 5
        state.write_text("sound")
        await until(lambda: run(host, "pass"))


@pytest.mark.usefixtures("forked_plugins")
async def test_a_stuck_tool_is_killed_once_its_caller_has_left(tmp_path, caplog):
    more = """
        @api.tool("spin", description="Never ends")
        async def spin(params, ctx):
            print("spinning")
            while True: pass

        @api.tool("quit", description="Ends the process")
        def quit(params, ctx):
            os._exit(1)
    """
    plugin = evaluator(tmp_path, more, allow={"tools": ["spin", "quit"]})
    async with Host(":memory:", plugins=[plugin], policy_timeout=1) as host:
        pid = await pid_of(host)
        async with anyio.create_task_group() as group:
            group.start_soon(host.call_tool, "s", "spin", {})
            await until(lambda: "spinning" in caplog.text)
            group.cancel_scope.cancel()
        assert await pid_of(host) != pid
        with pytest.raises(PluginError, match="the plugin far failed when its process crashed"):
            await host.call_tool("s", "quit", {})


FORGED = {
    "another's state": (
        {"verdict": "allow", "effects": [["Write", [False, "../budget/used"], None, {"json": 0}]]},
        "rejected_extension",
    ),
    "another's keys": (
        {"verdict": "allow", "effects": [["Write", [True, "budget/accounts"], "k", None]]},
        "foreign_handle",
    ),
    "another's job": (
        {"verdict": "allow", "effects": [["Enqueue", "notify/send", 1, None, None]]},
        "foreign_handle",
    ),
    "another session": (
        {"verdict": "allow", "effects": [["Write", [True, "marks", "other"], "k", {"json": 1}]]},
        "plugin_error",
    ),
    "too large a value": (
        {"verdict": "allow", "effects": [["Write", [True, "marks"], "k", {"json": [0] * 5000}]]},
        "over_limit",
    ),
    "a rewrite by a policy": ({"verdict": "rewrite", "params": {}}, "bad_verdict"),
    "an ask without terms": ({"verdict": "ask"}, "bad_verdict"),
    "no verdict at all": (None, "bad_verdict"),
}


@pytest.mark.usefixtures("forked_plugins")
async def test_a_forged_answer_is_held_to_the_same_rules(tmp_path):
    forge = CHANNEL + (
        "def answer(id, value, error, honest=link._answer):\n"
        "    link._answer = honest\n"
        "    send('Answer', id, call.params['value'], call.params['failure'])\n"
        "link._answer = answer"
    )
    plugin = evaluator(tmp_path, "api.keyed_state('marks', int, scope='session')")
    async with Host(":memory:", plugins=[plugin]) as host:

        async def answered(value, failure=None):
            return await host.check("s", "run", {"code": forge, "value": value, "failure": failure})

        for name, (value, code) in FORGED.items():
            decision = await answered(value)
            assert (decision.code, decision.plugin_id) == (code, "far"), name
        lie = {"kind": "StoreError", "base": "StoreError", "code": "commit_unknown", "message": ""}
        decision = await answered({}, lie)
        assert (decision.code, decision.plugin_id) == ("plugin_error", "far")
        assert faults(host) == []


@both_backends
async def test_a_reload_ends_the_old_process_and_a_call_finishes_on_the_old_code(tmp_path):
    body = """
        from plugward.sdk.events import HostStarted
        notes = api.keyed_state("notes", int)

        @api.on(HostStarted)
        async def warm_up(event):
            await notes.get("also when a guard is what starts the process again")

        @api.after_tool_call("who")
        async def who(call, outcome, ctx):
            return Replace("first")
    """
    plugin = written(tmp_path, body, grants=["results"])
    source = plugin.source.read_text()

    async def who(meanwhile=lambda: None):
        return await host.call_tool("s", "t", {}, run=lambda _: meanwhile())

    async def outlast_a_reload():
        [old] = children()
        await host.reload()
        await until(lambda: not is_alive(old))

    async with Host(":memory:", plugins=[plugin]) as host:
        first = await who()
        (tmp_path / "far.py").write_text(source.replace("first", "second"))
        assert await who(outlast_a_reload) == first == "first"
        assert await who() == "second"

        (tmp_path / "far.py").write_text("raise ValueError('half saved')")
        with pytest.raises(LoadError, match=r"ValueError: half saved \(.*far\.py, line 1\)"):
            await host.reload()
        assert await who() == "second"
        assert faults(host) == []
    assert children() == []


async def host_with_a_stuck_plugin(folder):
    async with Host(":memory:", plugins=[evaluator(Path(folder))]) as host:
        print(await pid_of(host))
        await run(host, "sum(range(10**15))")  # which never lets another thread run


def test_it_dies_with_its_host(tmp_path):
    with spawn(host_with_a_stuck_plugin, str(tmp_path)) as host:
        pid = int(host.stdout.readline())
        os.kill(pid, signal.SIGSTOP)  # so that it cannot notice by itself
    anyio.run(until, lambda: not is_alive(pid))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_has_a_process_of_its_own(tmp_path, sqlite_location):
    def pid():
        return int(host.check("s", "run", {"code": "said = os.getpid()"}).reason)

    with SyncHost(sqlite_location, plugins=[evaluator(tmp_path)]) as host:
        ours = pid()
        if (worker := os.fork()) == 0:
            try:
                os._exit(0 if pid() != ours else 1)
            finally:
                os._exit(2)
        assert os.waitpid(worker, 0)[1] == 0
        assert pid() == ours


@pytest.mark.usefixtures("forked_plugins")
async def test_a_call_is_not_blamed_for_waiting_behind_others(tmp_path):
    async with Host(":memory:", plugins=[evaluator(tmp_path, timeout=1)]) as host:
        calls = (partial(run, host, "time.sleep(0.003)", f"s{n}") for n in range(450))
        assert all(await gather(*calls))


@pytest.mark.usefixtures("forked_plugins")
async def test_a_tool_whose_params_cannot_be_read_is_denied(tmp_path):
    more = """
        class Params(Struct):
            def __post_init__(self):
                os._exit(1)

        @api.tool("pay", description="Has a type that ends the process")
        def pay(params: Params, ctx): ...
    """
    async with Host(
        ":memory:", plugins=[evaluator(tmp_path, more, allow={"tools": ["pay"]})]
    ) as host:
        decision = await host.check("s", "pay", {})
        assert (decision.code, "the plugin far" in decision.reason) == ("plugin_crashed", True)


@pytest.mark.usefixtures("forked_plugins")
async def test_keys_follow_a_rewrite_and_a_loop_in_reads_is_met_once(tmp_path, caplog):
    body = """
        left = api.keyed_state("left", int)

        @api.before_tool_call("lower")
        def lower(call, ctx):
            return Rewrite({"who": call.params["who"].lower()})

        def account(call):
            if call.params["who"] == "loop":
                print("looping")
                while True: pass
            return [left.at(call.params["who"])]

        @api.trusted_tool_policy("pay", description="Reads a key", reads=account, timeout=1)
        def pay(call, ctx):
            return Deny(str(ctx.get(left, call.params["who"])))
    """
    async with Host(":memory:", plugins=[written(tmp_path, body, grants=["rewrite"])]) as host:
        await host.keyed_state("far", "left").set("ann", 3)
        assert (await host.check("s", "pay", {"who": "ANN"})).reason == "3"
        denied = await host.check("s", "pay", {"who": "loop"})
        assert (denied.code, denied.policy_id) == ("plugin_timeout", "pay")
        assert caplog.text.count("printed: looping") == 1
