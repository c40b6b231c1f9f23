"""Durable jobs: queued with a decision, run at least once, on one worker at a time."""

import os
import signal
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import anyio
import pytest
from msgspec import Struct

from plugward.host import Host, LoadError
from plugward.sdk import Allow, Ask, Deny, JobContext, StoreError, UsageError
from plugward.sdk.events import ApprovalResolved, Event, GuardFaulted, HostStarted
from plugward.stores import store_at
from plugward.testing import PluginHost
from tests.host.test_erasure import everything
from tests.support import KEY, Clock, budget, cli, gather, policy, trusted
from tests.support.processes import race, spawn, wait_for_the_others
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio


class Receipt(Struct):
    order: str


def mailer(handle=None, *, mode="enforce", wait=False, **options):
    """Each call of `pay` queues a receipt. Returns the plugin, and the orders that were mailed."""
    sent = []

    @trusted("mailer", mode=mode)
    def register(api):
        @api.job("mail", **options)
        async def mail(receipt: Receipt, ctx: JobContext):
            if handle:
                await handle(receipt, ctx)
            sent.append(receipt.order)

        def queue(call, ctx):
            return Allow(mail.later(Receipt(call.params["order"]), key=call.params.get("key")))

        async def slowly(call, ctx):
            await anyio.lowlevel.checkpoint()
            return queue(call, ctx)

        api.trusted_tool_policy("queue", description="Mail", tools="pay")(slowly if wait else queue)
        api.after_tool_call("late", tools="ship")(lambda *_: mail.later(Receipt("shipped")))
        api.expose(mail)

    return register, sent


def quiet(store, *plugins, **options):
    return Host(store, plugins=plugins, background=False, **options)


async def leftovers(host):
    prefixes = "job/", "job-key/", "due/", "queue/"
    return [key for prefix in prefixes for key in await host.store.scan(prefix, limit=9)]


@pytest.mark.parametrize("wait", [False, True], ids=["sync", "async"])
async def test_a_job_exists_if_and_only_if_its_call_is_allowed(store, wait):
    plugin, sent = mailer(wait=wait)
    late_denial = policy(lambda call, ctx: Deny("no") if call.params["order"] < "1" else None)
    async with quiet(store, plugin, late_denial, budget(5)) as host:
        calls = [partial(host.check, KEY, "pay", {"order": f"{n:02}"}) for n in range(30)]
        allowed = [decision.params["order"] for decision in await gather(*calls) if decision]
        assert (len(allowed), sent) == (5, [])
        assert await host.jobs.run_due() == 5
        assert (sorted(sent), await leftovers(host)) == (allowed, [])


async def test_a_job_waits_for_its_calls_approval_and_a_report_queues_once(store):
    plugin, sent = mailer()
    async with quiet(store, plugin, policy(lambda *_: Ask("sure?"), tools="pay")) as host:
        held = await host.check(KEY, "pay", {"order": "A"})
        assert await host.jobs.list() == []
        await host.approvals.resolve(held.approval_id, allow=True, by="ada")
        assert await host.check(KEY, "pay", {"order": "A"})
        shipping = await host.check(KEY, "ship", {})
        await gather(*[partial(host.report, shipping)] * 3)
        await host.jobs.run_due()
    assert sorted(sent) == ["A", "shipped"]


async def test_a_bad_payload_denies_the_call():
    async with quiet(":memory:", mailer()[0]) as host:
        assert (await host.check(KEY, "pay", {"order": 3})).code == "invalid_value"
        assert await leftovers(host) == []


@pytest.mark.parametrize("ending", ["fails", "outlasts its lease"])
async def test_a_job_that_is_cancelled_while_it_runs_is_not_repeated(store, ending):
    async def handle(receipt, ctx):
        runs.append(await host.jobs.cancel(ctx.id))
        if ending == "outlasts its lease" and len(runs) == 1:
            clock.advance(3600)
            async with quiet(store, plugin, clock=clock) as other:
                await other.jobs.run_due()
        raise OSError("no route")

    (plugin, _), clock, runs = mailer(handle), Clock(), []
    async with quiet(store, plugin, clock=clock) as host:
        await host.check(KEY, "pay", {"order": "1", "key": "a"})
        await host.jobs.run_due()
        assert ([job.cancelled for job in runs], await leftovers(host)) == ([True], [])


async def test_a_job_that_replaces_itself_leaves_its_key_to_the_new_one(store):
    async def handle(receipt, ctx):
        await host.facade("mailer").enqueue(receipt, at=ctx.created_at + timedelta(1), key="a")

    async with quiet(store, mailer(handle)[0]) as host:
        await host.check(KEY, "pay", {"order": "1", "key": "a"})
        assert await host.jobs.run_due() == 1
        assert (await host.facade("mailer").cancel("a"), await leftovers(host)) == (True, [])


async def test_a_job_runs_at_its_time_and_a_key_replaces_or_cancels_it(store):
    (plugin, sent), clock = mailer(), Clock()
    async with quiet(store, plugin, clock=clock) as host:
        mail, later = host.facade("mailer"), clock.now + timedelta(hours=1)
        for order, key in [("first", "a"), ("second", "a"), ("third", "b")]:
            await mail.enqueue(Receipt(order), at=later, key=key)
        assert [await mail.cancel("b"), await mail.cancel("b")] == [True, False]
        clock.advance(3599)
        assert await host.jobs.run_due() == 0
        clock.advance(1)
        assert (await host.jobs.run_due(), sent, await leftovers(host)) == (1, ["second"], [])


async def test_a_job_that_keeps_failing_backs_off_is_kept_and_can_be_retried(store):
    async def fail(receipt, ctx):
        attempts.append((ctx.attempt, (clock.now - ctx.created_at).seconds))
        if broken:
            raise OSError("login failed with password=hunter2hunter2")

    attempts, broken, clock = [], True, Clock()
    plugin, sent = mailer(fail, attempts=4)
    async with quiet(store, plugin, clock=clock) as host:
        await host.check(KEY, "pay", {"order": "A"})
        for _ in range(30):
            await host.jobs.run_due()
            clock.advance(1)
        assert attempts == [(1, 0), (2, 1), (3, 3), (4, 7)]
        [job] = await host.jobs.list(status="failed")
        assert "OSError: login failed" in job.error
        assert "hunter2" not in job.error
        broken = False
        await host.jobs.retry(job.id)
        assert (await host.jobs.run_due(), sent, await leftovers(host)) == (1, ["A"], [])


async def test_one_worker_runs_a_job_until_its_lease_ends_and_a_late_end_changes_nothing(store):
    async def slow(receipt, ctx):
        started[ctx.attempt - 1].set()
        await release[ctx.attempt - 1].wait()
        if ctx.attempt == 1:
            raise OSError

    started, release = ([anyio.Event(), anyio.Event()] for _ in range(2))
    (plugin, sent), clock = mailer(slow), Clock()
    async with (
        quiet(store, plugin, clock=clock) as one,
        quiet(store, plugin, clock=clock) as two,
        anyio.create_task_group() as group,
    ):
        await one.check(KEY, "pay", {"order": "A"})
        group.start_soon(one.jobs.run_due)
        await started[0].wait()
        clock.advance(119)
        assert await two.jobs.run_due() == 0
        with pytest.raises(UsageError, match="is running"):
            await two.jobs.retry((await two.jobs.list())[0].id)
        clock.advance(1)
        group.start_soon(two.jobs.run_due)
        await started[1].wait()
        release[0].set()
        await one.jobs.run_due()
        assert [(job.status, job.attempts) for job in await one.jobs.list()] == [("running", 2)]
        release[1].set()
    assert sent == ["A"]


async def test_a_slow_job_is_stopped_at_its_timeout():
    async with quiet(":memory:", mailer(lambda *_: anyio.sleep_forever(), timeout=0.05)[0]) as host:
        await host.check(KEY, "pay", {"order": "A"})
        await host.jobs.run_due()
        assert "did not finish" in (await host.jobs.list())[0].error


async def test_a_host_runs_jobs_by_itself_and_hands_back_one_that_it_stops(
    durable_store, monkeypatch
):
    async def hang(receipt, ctx):
        started.set()
        await anyio.sleep_forever()

    monkeypatch.setattr("plugward.host._jobs.runner._LAST_CALL", 0)
    started = anyio.Event()
    async with Host(durable_store, plugins=[mailer(hang)[0]]) as host:
        await host.check(KEY, "pay", {"order": "A"})
        await started.wait()
    async with quiet(durable_store) as host:
        assert [(job.status, job.attempts) for job in await host.jobs.list()] == [("waiting", 0)]


async def test_a_shadows_jobs_never_run(store):
    async with quiet(store, mailer()[0]) as host:
        await host.check(KEY, "pay", {"order": "from before", "key": "k"})
    plugin, sent = mailer(mode="shadow")
    async with quiet(store, plugin) as host:
        decision = await host.check(KEY, "pay", {"order": "A"})
        await host.facade("mailer").enqueue(Receipt("B"))
        assert not await host.facade("mailer").cancel("k")
        assert (await host.jobs.run_due(), sent, len(await host.jobs.list())) == (0, [], 1)
        [step] = (await host.decisions.get(decision.id)).steps
    assert [(change.job, change.value) for change in step.effects] == [(True, {"order": "A"})]


async def test_a_full_queue_denies_the_call_and_charges_nothing(store, monkeypatch):
    monkeypatch.setattr("plugward.host._model.jobs.MAX_QUEUED", 3)
    async with quiet(store, mailer()[0], budget(4)) as host:
        decisions = await gather(*[partial(host.check, KEY, "pay", {"order": "A"})] * 6)
        assert sorted(str(d.code) for d in decisions) == ["None"] * 3 + ["jobs_full"] * 3
        with pytest.raises(StoreError, match="mailer/mail already has 3"):
            await host.facade("mailer").enqueue(Receipt("B"))
        await host.jobs.run_due()
        assert await host.check(KEY, "pay", {"order": "A"})


async def test_an_erasure_takes_the_subjects_jobs_and_those_that_they_queued(store):
    async def pass_on(receipt, ctx):
        await host.facade("mailer").enqueue(receipt, at=datetime(2400, 1, 1, tzinfo=UTC))

    async with quiet(store, mailer(pass_on)[0]) as host:
        for name in ("ada", "bob"):
            await host.check(name, "pay", {"order": f"for {name}", "key": name}, principal=name)
        await host.jobs.run_due()
        await host.check("ada", "pay", {"order": "for ada"}, principal="ada")
        assert (await host.erase("ada", dry_run=True)).jobs == 2
        assert (await host.erase("ada")).jobs == 2
        assert [job.payload for job in await host.jobs.list()] == [{"order": "for bob"}]
        assert "for ada" not in str(await everything(host))
        await host.verify()
        await host.cleanup("disable", plugin_id="mailer")
        assert await leftovers(host) == []


def listener(event, heard, **config):
    @trusted("listener", **config)
    def register(api):
        @api.on(event, durable=True)
        async def hear(event):
            heard.append(event)

    return register


async def test_a_durable_event_is_queued_by_a_process_without_the_plugin(durable_store, tmp_path):
    plugins = [listener(ApprovalResolved, heard := []), policy(lambda *_: Ask("sure?"))]
    async with quiet(durable_store, *plugins) as host:
        id = (await host.check(KEY, "pay", {})).approval_id
    answer = cli("approvals", "allow", id, "--by", "ada", "--store", durable_store, cwd=tmp_path)
    assert answer.returncode == 0
    async with quiet(durable_store, *plugins) as host:
        await host.jobs.run_due()
    assert heard == [ApprovalResolved(id, KEY, "pay", True, "ada")]


@pytest.mark.parametrize("end", ["shadow", "cleanup", "a week"])
async def test_a_subscription_ends(store, end):
    clock = Clock()
    async with quiet(store, listener(Event, []), clock=clock):
        pass
    if end == "shadow":
        clock.advance(180)
        async with quiet(store, listener(Event, [], mode="shadow"), clock=clock):
            pass
    elif end == "cleanup":
        async with quiet(store) as host:
            await host.cleanup("disable", plugin_id="listener")
    clock.advance((7 if end == "a week" else 6) * 86400)
    async with quiet(store, clock=clock) as host:
        await host.sessions.upsert(KEY)
        assert await host.jobs.list() == []


async def test_a_worker_with_a_shadow_loses_no_event_of_one_that_enforces(durable_store):
    async with quiet(durable_store, listener(Event, heard := [])) as enforcing:
        async with quiet(durable_store, listener(Event, [], mode="shadow")) as trying:
            await trying.sessions.upsert(KEY)
        await enforcing.jobs.run_due()
    assert [event.session_key for event in heard] == [KEY]


async def test_a_secret_of_the_payload_stays_out_of_the_error_and_the_log(caplog):
    @trusted("login")
    def login(api):
        @api.job("login")
        async def log_in(payload: dict):
            raise OSError(f"refused for u/{payload['password']}")

        api.after_tool_call("queue")(lambda call, *_: log_in.later(dict(call.params)))

    secret = "hunter2" + "xyz"
    async with quiet(":memory:", login) as host:
        await host.report(await host.check(KEY, "pay", {"password": secret}), result=1)
        await host.jobs.run_due()
        [job] = await host.jobs.list()
    assert "refused for u/[redacted]" in job.error
    assert secret not in caplog.text


async def test_no_job_of_a_removed_plugin_begins_after_the_reload():
    async def handle(receipt, ctx):
        begun.set()
        await go_on.wait()

    async def reload():
        await begun.wait()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(partial(host.reload, plugins=[]))
            await anyio.wait_all_tasks_blocked()
            go_on.set()

    begun, go_on, (plugin, sent) = anyio.Event(), anyio.Event(), mailer(handle)
    async with quiet(":memory:", plugin) as host:
        for n in range(20):
            await host.check(KEY, "pay", {"order": str(n)})
        await gather(host.jobs.run_due, reload)
    assert len(sent) == 8


async def test_a_durable_event_tells_of_a_fault_and_keeps_messages_for_the_granted():
    broken = policy(lambda *_: 1 / 0)
    async with quiet(":memory:", listener(Event, heard := []), broken) as host:
        await host.sessions.append_message(KEY, role="user", content="private")
        decision = await host.check(KEY, "pay", {})
        await host.jobs.run_due()
    assert sorted(type(event).__name__ for event in heard) == ["GuardFaulted", "SessionCreated"]
    assert GuardFaulted(decision.id, KEY, "pay", "guard", "check", "plugin_error") in heard


async def test_a_full_queue_loses_an_event_and_not_its_cause(
    sqlite_location, tmp_path, monkeypatch
):
    monkeypatch.setattr("plugward.host._model.jobs.MAX_QUEUED", 1)
    async with quiet(sqlite_location, listener(Event, [])) as host:
        assert all([await host.check(key, "pay", {}) for key in "abc"])
    doctor = cli("doctor", "--store", sqlite_location, cwd=tmp_path)
    assert (doctor.returncode, "has lost 2" in doctor.stdout) == (1, True)


def scheduled(every, ticks):
    def register(api):
        @api.job("tick", every=every, timeout=7200)  # racing workers step their clocks apart
        async def tick(at: datetime):
            ticks.append(at)

    return trusted("cron")(register).plugin


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2030-03-30T00:00Z", ["03-30 01:30", "03-31 01:00", "04-01 00:30"]),  # 2:30 is skipped
        ("2030-10-26T00:00Z", ["10-26 00:30", "10-27 00:30", "10-28 01:30"]),  # it comes twice
    ],
)
async def test_a_daily_schedule_ticks_once_a_day_across_a_change_of_the_clocks(start, expected):
    clock = Clock()
    clock.now = datetime.fromisoformat(start)
    async with PluginHost(scheduled("30 2 * * * Europe/Paris", ticks := []), clock=clock) as host:
        for _ in range(3 * 24 * 4):
            clock.advance(900)
            await host.run_jobs()
    assert [f"{tick:%m-%d %H:%M}" for tick in ticks] == expected


async def test_of_the_ticks_that_nobody_was_there_for_the_last_is_run(store):
    clock, plugin = Clock(), scheduled("0 * * * *", ticks := [])
    for _ in range(2):
        async with quiet(store, plugin, clock=clock) as host:
            await host.jobs.run_due()
        clock.advance(5.5 * 3600)
    assert ticks == [datetime(2030, 1, 1, 5, tzinfo=UTC)]


async def tick_along(store):
    clock = Clock()
    async with quiet(store, scheduled("* * * * *", ticks := []), clock=clock) as host:
        wait_for_the_others()
        for _ in range(40):
            clock.advance(60)
            await host.jobs.run_due()
    return [tick.minute for tick in ticks]


def test_of_three_workers_one_runs_each_tick(durable_store):
    ran = race(tick_along, [[durable_store]] * 3)
    assert sorted(minute for own in ran for minute in own) == list(range(1, 41))


async def die_at(store, log, step, late):
    """Steps are the moments before and after each commit, and before and after each job's work."""
    steps = iter(range(step, -1, -1))

    async def maybe_die(*_):
        if next(steps, None) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    class Mortal(Meddled):
        async def commit(self, batch):
            await maybe_die()
            await super().commit(batch)
            await maybe_die()

    async def work(receipt, ctx):
        await maybe_die()
        with Path(log).open("a") as file:
            print(receipt.order, file=file)
        await maybe_die()

    clock = Clock()
    clock.advance(late)
    plugins = mailer(work)[0], budget(2, per="principal")
    async with quiet(Mortal(store_at(store)), *plugins, clock=clock) as host:
        for n in range(3):
            await host.check(KEY, "pay", {"order": f"{step}-{n}"}, principal=str(step))
        await host.jobs.run_due()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_with_a_kill_at_every_step_each_allowed_calls_job_runs(durable_store, tmp_path):
    async def note(receipt, ctx):
        ran.add(receipt.order)

    log, clock, ran = tmp_path / "log", Clock(), set()
    log.touch()
    for step in range(100):
        with spawn(die_at, durable_store, str(log), step, step * 1000) as worker:
            if worker.wait() == 0:
                break
        clock.advance(1000)
        async with quiet(durable_store, mailer(note)[0], clock=clock) as host:
            await host.jobs.run_due()
    async with quiet(durable_store) as host:
        allowed = {r.params["order"] async for r in host.decisions.stream(outcome="allow")}
        assert await leftovers(host) == []
    assert 10 < step < 99
    assert ran | set(log.read_text().split()) == allowed
    assert not [order for order in allowed if order.endswith("-2")]


async def takes_one(payload: int): ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda api: api.job("j")(lambda payload: None), "must be an async function"),
        (lambda api: api.job("a/b")(takes_one), "letters, digits"),
        (lambda api: api.job("j", attempts=0)(takes_one), "`attempts`"),
        (lambda api: api.job("j", every="* * * * *")(takes_one), "the tick's `datetime`"),
        (lambda api: api.on(HostStarted, durable=True)(takes_one), "cannot be durable"),
        (lambda api: [api.on(Event, durable=True)(takes_one) for _ in "12"], "a `name`"),
    ],
)
async def test_a_bad_declaration_fails_the_load(declare, message):
    with pytest.raises(LoadError, match=message):
        await quiet(":memory:", trusted("bad")(declare)).__aenter__()


@pytest.mark.parametrize(
    "every", ["daily", "* * * * * Mars/Olympus", "0 0 31 2 *", "61 * * * *", 5]
)
async def test_a_bad_schedule_is_named(every):
    with pytest.raises(LoadError, match="write a cron expression"):
        await quiet(":memory:", scheduled(every, [])).__aenter__()


PLUGIN = """
from pathlib import Path
from plugward.sdk import Allow, plugin

@plugin("mailer")
def mailer(api):
    @api.job("mail", attempts=1)
    async def mail(params):
        Path("outbox/mail").write_text(params["to"])

    @api.trusted_tool_policy("queue", description="Mail")
    def queue(call, ctx):
        return Allow(mail.later(call.params))
"""


def test_the_command_line_lists_retries_and_cancels(tmp_path):
    (tmp_path / "mailer.py").write_text(PLUGIN)
    (tmp_path / "plugward.toml").write_text('plugins.mailer = {source="mailer.py", trusted=true}')
    run = partial(cli, cwd=tmp_path)
    for _ in range(2):
        run("check", "pay", '{"password": "hunter2", "to": "\\u001b[2J"}', "--session", "s")
    assert run("jobs", "run").returncode == 1
    listed, doctor = run("jobs", "list", "--status", "failed").stdout, run("doctor")
    assert (listed.count("FileNotFoundError"), "hunter2" in listed, "\x1b" in listed) == (
        2,
        False,
        False,
    )
    assert (doctor.returncode, "2 failed for good" in doctor.stdout) == (1, True)
    assert run("jobs", "cancel", listed.splitlines()[1].split()[0]).stdout == "Cancelled: 1.\n"
    assert run("jobs", "retry", "--failed").stdout == "Due again: 1.\n"
    (tmp_path / "outbox").mkdir()
    assert run("jobs", "run").stdout == "Attempts: 1.\n"
    assert (run("jobs", "list", "--json").stdout.strip(), run("doctor").returncode) == ("[]", 0)
    assert [run("jobs", "retry", *words).returncode for words in ([], ["nope"])] == [2, 1]
