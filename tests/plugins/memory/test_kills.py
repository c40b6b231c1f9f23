"""A kill at each step, followed by a rerun, ends as an undisturbed run does.

The steps are found by watching and not by a list: right after every commit to the store, and
right before every transaction on the index and every change to a file.
"""

import json
import os
import shutil
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import anyio
import pytest

from plugward.plugins.memory import _removal
from plugward.sdk import UsageError
from plugward.stores import SqliteStore
from tests.plugins.memory.support import END, START, notes, open_rig
from tests.support import KEY
from tests.support.processes import spawn

OPERATIONS = {
    "apply": lambda rig: rig.apply(limit_days=1),
    "rollback": lambda rig: rig.rollback(),
    "rollback without a journal": lambda rig: rig.rollback(),
    "forget": lambda rig: rig.memory.forget(KEY),
    "promote": lambda rig: rig.memory.promote(apply=True, min_score=0, min_queries=1),
}
FILE_EVENTS = {"open", "os.rename", "os.remove", "os.chmod", "sqlite3.connect"}


def rig_in(folder, store=SqliteStore):
    return open_rig(store(folder / "state.db"), folder / "workspace")


async def prepare(folder, operation):
    async with rig_in(folder) as rig:
        rig.workspace.mkdir()
        rig.diary.write_text(f"{START}\n---\n\nA dream of my own\n{END}\n")
        await rig.say("A note for somebody else", key="agent:other:main")
        await rig.apply(agent="other")
        for text, when in reversed(notes(6, minutes=600)):
            await rig.say(text, when)
            await rig.reply("Noted, as ever", when)
        await rig.say("Durable note 0", key="agent:main:second")
        await rig.say("A stranger's note", key="agent:main:third", owner=False)
        if operation != "apply":
            await OPERATIONS["apply"](rig)
            await rig.found("3")
        if operation == "forget":
            await OPERATIONS["promote"](rig)
        if operation == "rollback without a journal":
            await rig.memory._records.journal.unset("main/000000000001")


async def run_until_killed(folder, operation, fatal_step):
    steps = count()

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    class Watched(SqliteStore):
        async def commit(self, batch):
            await super().commit(batch)
            step()

    def watch(event, arguments):
        if event in FILE_EVENTS and str(arguments[0]).startswith(str(folder / "workspace")):
            only_reads = event == "open" and arguments[1] == "r"
            if not only_reads and not str(arguments[0]).endswith(".lock"):
                step()

    async with rig_in(folder, Watched) as rig:
        sys.addaudithook(watch)
        await OPERATIONS[operation](rig)


async def kill_at_each_step(root, operation):
    """In a worker, which has no threads and so can fork. Returns how many runs it killed."""
    _removal._PAGE = 8  # so that a sweep has a middle to die in
    for step in count():
        folder = shutil.copytree(Path(root, "start"), Path(root, str(step)))
        if (child := os.fork()) == 0:
            with ThreadPoolExecutor() as pool:  # this thread already has an event loop
                error = pool.submit(
                    anyio.run, run_until_killed, folder, operation, step
                ).exception()
            if error:
                traceback.print_exception(error)
            os._exit(bool(error))
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            break
    assert status == 0
    return step


async def state(rig):
    """Everything, apart from the head's random id and its count of how often a removal began."""
    records = await rig.records()
    assert records.pop("heads/main/")["removal"] is None
    files = {
        str(path.relative_to(rig.workspace)): path.read_text() if path.suffix == ".md" else None
        for path in rig.workspace.rglob("*")
    }
    return records, files, await rig.memory.search("note", limit=50), await rig.preview()


@pytest.mark.anyio
@pytest.mark.parametrize("operation", OPERATIONS)
async def test_a_kill_at_each_step_and_a_rerun_end_in_the_undisturbed_state(tmp_path, operation):
    (tmp_path / "start").mkdir()
    await prepare(tmp_path / "start", operation)
    with spawn(kill_at_each_step, str(tmp_path), operation) as worker:
        kills = json.loads(worker.stdout.readline())
    assert kills >= (5 if operation == "promote" else 15)

    async def outcome(step, *, rerun):
        async with rig_in(tmp_path / str(step)) as rig:
            if rerun:
                await OPERATIONS[operation](rig)
            *rest, preview = await state(rig)
            return *rest, preview.days, preview.skipped

    undisturbed = await outcome(kills, rerun=False)
    for step in range(kills):
        assert await outcome(step, rerun=True) == undisturbed, f"killed at step {step}"


@pytest.mark.anyio
async def test_an_interrupted_forgetting_already_hides_the_session_and_any_run_finishes_it(rig):
    await rig.say("The editor is Nova")
    await rig.apply()
    commit = rig.host.store.commit

    async def commit_once(batch):
        await commit(batch)
        scope.cancel()

    rig.host.store.commit = commit_once
    with anyio.CancelScope() as scope:
        await rig.memory.forget(KEY)
    rig.host.store.commit = commit

    assert len(await rig.records("passages")) == 1
    assert await rig.found("editor") == []
    with pytest.raises(UsageError, match="forgetting is under way or was interrupted"):
        await rig.preview()
    await rig.apply()
    assert b"Nova" not in str(await rig.records()).encode() + rig.bytes_on_disk()
