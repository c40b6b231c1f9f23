"""`host.erase` reaches the memory plugin's records, index and files."""

import pytest

from plugward.host import Host
from tests.plugins.memory.support import open_rig

pytestmark = pytest.mark.anyio

HERS, HIS = "agent:main:zelda", "agent:main:bob"


async def remember(rig):
    for key, text in [(HERS, "My quokka is called Zanzibar"), (HIS, "Invoices go out on Fridays")]:
        await rig.say(text, key=key)
        await rig.host.check(key, "read", {}, principal=key.rpartition(":")[2])
    await rig.apply()
    for query in ("quokka", "Zanzibar", "quokka called", "invoices", "Fridays", "invoices out"):
        assert await rig.found(query)
    assert len((await rig.memory.promote(apply=True, min_score=0)).promotions) == 2


@pytest.mark.parametrize("subject", [{"principal": "zelda"}, {"session_key": HERS}])
@pytest.mark.parametrize("deleted", [False, True], ids=["live", "deleted and pruned"])
async def test_nothing_of_the_subject_stays(store, tmp_path, subject, deleted):
    async with open_rig(store, tmp_path / "workspace") as rig:
        await remember(rig)
        assert b"Zanzibar" in rig.bytes_on_disk()
        if deleted:
            await rig.host.sessions.delete(HERS)
            rig.clock.advance(1)
            await rig.host.decisions.prune(rig.clock.now)
        result = await rig.host.erase(**subject)
        assert (result.plugins, result.failures, result.unasked) == ({"memory": 1}, [], [])

        records = await rig.host.store.scan("", limit=1000)
        left = (repr(records).encode() + rig.bytes_on_disk()).lower()
        assert [word for word in (b"zelda", b"zanzibar", b"quokka") if word in left] == []
        assert await rig.found("invoices") == ["Invoices go out on Fridays"]
        assert "Fridays" in (rig.workspace / "MEMORY.md").read_text() + rig.diary.read_text()
        assert (await rig.apply()).candidate_count == 0


async def test_an_agent_without_memory_gets_no_folder(tmp_path):
    async with open_rig(":memory:", tmp_path / "{agent}") as rig:
        for key in ("agent:zelda:main", "no-agent"):
            await rig.host.check(key, "read", {}, principal="zelda")
        assert (await rig.host.erase("zelda")).failures == []
        assert (list(tmp_path.iterdir()), await rig.records()) == ([], {})


async def test_a_host_that_cannot_reach_the_files_says_so(sqlite_location, tmp_path):
    async with open_rig(sqlite_location, tmp_path / "workspace") as rig:
        await remember(rig)
        async with Host(sqlite_location, plugins=["memory"]) as elsewhere:
            [failure] = (await elsewhere.erase("zelda")).failures
        assert (failure.plugin_id, "workspace" in failure.error) == ("memory", True)
        assert (await rig.host.erase("zelda")).plugins == {"memory": 1}
        assert b"Zanzibar" not in rig.bytes_on_disk()


async def test_whoever_has_the_key_now_gets_their_memory_back_with_a_backfill(tmp_path):
    async with open_rig(":memory:", tmp_path / "workspace") as rig:
        await remember(rig)
        await rig.host.sessions.delete(HERS)
        rig.clock.advance(1)
        await rig.say("The boiler is serviced in May", key=HERS)
        await rig.apply()
        assert (await rig.host.erase("zelda")).shared == [HERS]
        await rig.apply()
        assert await rig.found("boiler quokka") == ["The boiler is serviced in May"]
