"""The `schedule` setting."""

from functools import partial

import anyio
import pytest

from plugward.host import Host
from plugward.plugins.memory import _agents, _run
from plugward.sdk import PlugwardError
from tests.plugins.memory.support import open_rig
from tests.support import KEY, gather

pytestmark = pytest.mark.anyio

HOURLY = "0 * * * *"


async def an_hour_passes(*rigs):
    await gather(*(rig.host.jobs.run_due for rig in rigs))
    for rig in rigs:
        rig.clock.advance(3600)
    for _ in ("the tick", "the jobs that it queued"):
        await gather(*(rig.host.jobs.run_due for rig in rigs))


async def test_every_agent_is_kept_current_once_by_any_number_of_workers(
    store, tmp_path, monkeypatch
):
    runs, apply = [], _run.Run.apply

    async def counted(run, *arguments):
        runs.append(run.ledger.agent)
        return await apply(run, *arguments)

    monkeypatch.setattr(_run.Run, "apply", counted)
    monkeypatch.setattr(_agents, "_PAGE", 2)
    opened = partial(open_rig, store, schedule=HOURLY)
    async with opened(tmp_path / "a/{agent}") as a, opened(tmp_path / "b/{agent}") as b:
        agents = ["main", "main-2", "main2", "zoë"]
        for key in ("aaa", "agent:main", "zzz", *(f"agent:{x}:{n}" for x in agents for n in "123")):
            await a.say(f"The locker of {key}", key=key)
        await an_hour_passes(a, b)
        assert sorted(runs) == agents
        for agent in agents:
            assert len(await b.found("locker", agent=agent)) == 3

        await a.say("The boiler is serviced in May")
        await an_hour_passes(a, b)
        assert await a.found("boiler") == ["The boiler is serviced in May"]
        assert (len(runs), await a.host.jobs.list()) == (8, [])


async def test_a_failing_agent_holds_up_no_other_and_keeps_one_job(tmp_path):
    (tmp_path / "broken").write_text("a file where its folder should be")
    async with open_rig(":memory:", tmp_path / "{agent}", schedule=HOURLY) as rig:
        for agent in ("broken", "main"):
            await rig.say("The editor is Nova", key=f"agent:{agent}:main")
        for _ in range(3):
            await an_hour_passes(rig)
        assert await rig.found("editor") == ["The editor is Nova"]
        [job] = await rig.host.jobs.list()
        assert "cannot be used" in repr(job)

        await rig.host.erase(session_key="agent:broken:main")
        assert await rig.host.jobs.list() == []


@pytest.mark.parametrize("step", ["announce", "stage"])
async def test_an_erasure_during_a_first_backfill_leaves_nothing(
    store, tmp_path, monkeypatch, step
):
    has_read, is_erased, go_on = anyio.Event(), anyio.Event(), getattr(_run, step)

    async def held(*arguments):
        has_read.set()
        await is_erased.wait()
        return await go_on(*arguments)

    async def erase():
        await has_read.wait()
        b.clock.advance(86_400)  # past the job's lease, so that the erasure does not wait for it
        assert (await b.host.erase(session_key=KEY)).failures == []
        is_erased.set()

    monkeypatch.setattr(_run, step, held)
    async with (
        open_rig(store, tmp_path / "a", schedule=HOURLY) as a,
        open_rig(store, tmp_path / "b") as b,
    ):
        await a.say("My quokka is called Zanzibar")
        await gather(partial(an_hour_passes, a), erase)
        assert b"Zanzibar" not in repr(await a.records()).encode() + a.bytes_on_disk()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"schedule": "hourly"}, "hourly"), ({"workspace": None}, "needs a `workspace`")],
)
async def test_a_schedule_that_cannot_run_stops_the_start(tmp_path, settings, cause):
    settings = {"workspace": tmp_path, "schedule": HOURLY} | settings
    with pytest.raises(PlugwardError, match=cause):
        async with Host(":memory:", plugins=["memory"], settings={"memory": settings}):
            pass
