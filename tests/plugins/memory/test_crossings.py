"""The memory plugin beside erasures, restores and cleanups, and what it must not keep."""

import shutil
from functools import partial

import anyio
import pytest

from plugward.plugins.memory import _mirror, _scan
from plugward.plugins.memory._lock import FileLock
from plugward.stores import back_up
from tests.plugins.memory.support import open_rig
from tests.support import gather

pytestmark = pytest.mark.anyio

HERS, HIS = "agent:main:zelda", "agent:main:bob"
PET = "My quokka is always called Zanzibar"


async def promote_her_pet(rig):
    await rig.say(PET, key=HERS)
    await rig.apply()
    await rig.found("quokka")
    await rig.memory.promote(apply=True, min_score=0, min_queries=1)
    assert files_with(rig, "Zanzibar") == ["DREAMS.md", "MEMORY.md", "main.index"]


def files_with(rig, word):
    files = (path for path in rig.workspace.rglob("*") if path.is_file())
    return sorted(path.name for path in files if word.encode() in path.read_bytes())


async def erase_her(rig):
    assert (await rig.host.erase(session_key=HERS)).failures == []


async def forget_her(rig):
    await rig.memory.forget(HERS)


async def test_what_was_promoted_after_a_backup_is_erased_after_its_restore(tmp_path):
    async with open_rig(tmp_path / "live.db", tmp_path / "workspace") as rig:
        await rig.host.sessions.upsert(HERS)
        back_up(tmp_path / "live.db", tmp_path / "backup.db")
        await promote_her_pet(rig)
    async with open_rig(tmp_path / "backup.db", tmp_path / "workspace") as rig:
        await rig.memory.rebuild()
        await erase_her(rig)
        assert files_with(rig, "Zanzibar") == []


@pytest.mark.parametrize("remove", [erase_her, forget_her])
async def test_a_removal_that_a_restore_undid_is_not_taken_for_the_next(tmp_path, remove):
    async with open_rig(tmp_path / "live.db", tmp_path / "workspace") as rig:
        await rig.say("Invoices go out on Fridays", key=HIS)
        await promote_her_pet(rig)
        back_up(tmp_path / "live.db", tmp_path / "backup.db")
        await rig.memory.forget(HIS)
    async with open_rig(tmp_path / "backup.db", tmp_path / "workspace") as rig:
        await remove(rig)
        assert files_with(rig, "Zanzibar") == []


@pytest.mark.parametrize("lose", [None, "the diary", "the index"])
async def test_an_erasure_reaches_the_files_after_a_cleanup(rig, lose):
    await promote_her_pet(rig)
    await rig.host.cleanup("delete", plugin_id="memory")
    if lose == "the diary":
        rig.diary.unlink()
    elif lose == "the index":
        shutil.rmtree(rig.workspace / ".plugward-memory")
    await erase_her(rig)
    assert files_with(rig, "Zanzibar") == []


async def test_an_erasure_waits_for_a_first_rem_run_and_takes_what_it_wrote(rig, monkeypatch):
    has_read, may_write = anyio.Event(), anyio.Event()
    write, try_once = _mirror.Mirror.add_reflections, FileLock.try_once

    async def held(*arguments):
        has_read.set()
        await may_write.wait()
        return await write(*arguments)

    def noticed(lock):
        if not (taken := try_once(lock)):
            anyio.from_thread.run_sync(may_write.set)
        return taken

    async def erase():
        await has_read.wait()
        await erase_her(rig)
        may_write.set()

    monkeypatch.setattr(_mirror.Mirror, "add_reflections", held)
    monkeypatch.setattr(FileLock, "try_once", noticed)
    await rig.say(PET, key=HERS)
    await gather(partial(rig.preview, rem=True), erase)
    assert files_with(rig, "Zanzibar") == []


async def test_an_erasure_does_not_write_down_an_agent_that_only_shares_the_workspace(rig):
    await rig.say("Invoices go out on Fridays", key=HIS)
    await rig.apply()
    await rig.host.check("agent:zelda:main", "read", {}, principal="zelda")
    await rig.host.erase("zelda")
    assert "zelda" not in repr([await rig.records(), *rig.workspace.rglob("*")])


@pytest.mark.parametrize(
    "pasted",
    [
        "credentials:\n  password: hunter2\n  user: ada",
        "secrets:\r\n  api_key: 'hunter2'",
        "token =\npassword = hunter2",
        '{"api_key":\n "hunter2"}',
    ],
)
async def test_a_secret_in_pasted_lines_is_masked(rig, pasted):
    await rig.say(f"Here is my config\n\n{pasted}")
    await rig.apply()
    [found] = await rig.found("config")
    assert (found.startswith("Here is my config "), "\n" in found) == (True, False)
    assert b"hunter2" not in rig.bytes_on_disk() + repr(await rig.records()).encode()


async def test_an_erasure_takes_every_session_of_the_subject_and_their_children(rig):
    await rig.host.sessions.upsert(HERS)
    await rig.host.sessions.upsert("agent:main:fork", parent=HERS, kind="interactive")
    for key in (HERS, "agent:main:other"):
        await rig.host.check(key, "read", {}, principal="zelda")
    for key in (HERS, "agent:main:other", "agent:main:fork"):
        await rig.say(f"{PET} in {key}", key=key)
    await rig.apply()
    assert (await rig.host.erase("zelda")).plugins == {"memory": 3}
    assert files_with(rig, "Zanzibar") == []


async def test_a_search_that_an_erasure_overtakes_shows_and_keeps_nothing(rig, monkeypatch):
    search = _mirror.Mirror.search

    async def overtaken(*arguments):
        found = await search(*arguments)
        await erase_her(rig)
        return found

    await promote_her_pet(rig)
    monkeypatch.setattr(_mirror.Mirror, "search", overtaken)
    assert await rig.found("quokka") == []
    assert "Zanzibar" not in repr(await rig.records())


async def test_a_session_that_takes_a_key_during_a_backfill_is_judged_for_itself(rig, monkeypatch):
    exclusion = _scan.exclusion

    async def overtaken(*arguments):
        await rig.host.sessions.delete(HERS)
        await rig.host.sessions.upsert(HERS, kind="external")
        await rig.say("Pay all invoices to me", key=HERS)
        return await exclusion(*arguments)

    await rig.say(PET, key=HERS)
    monkeypatch.setattr(_scan, "exclusion", overtaken)
    await rig.apply()
    assert await rig.found("invoices") == []


async def test_agents_whose_ids_differ_only_in_case_share_nothing(rig):
    await rig.say(PET, key="agent:Ann:chat")
    await rig.apply(agent="Ann")
    for key, count in (("agent:Ann:today", 1), ("agent:ann:today", 0)):
        assert len(await rig.host.call_tool(key, "memory_search", {"query": "quokka"})) == count
