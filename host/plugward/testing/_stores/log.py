"""The append-only log, and signals."""

import anyio

from plugward.stores import LogEntry, Store
from plugward.testing._stores.base import PATIENCE, NewStore, Suite, commit, opened, together
from plugward.testing._stores.records import AWKWARD_KEYS, AWKWARD_VALUES


async def append(store: Store, ids: str) -> list[LogEntry]:
    """Append one entry for each letter, and return the whole log."""
    await commit(store, log=[(id, id.encode()) for id in ids])
    return await store.read_log(limit=100)


class LogTests(Suite):
    async def test_entries_keep_their_order(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            await append(store, "cab")
            log = await append(store, "za")
        assert [(entry.id, entry.body) for entry in log] == [(id, id.encode()) for id in "cabza"]
        positions = [entry.position for entry in log]
        assert positions == sorted(set(positions))
        assert positions[0] > 0  # since `trim_log=0` removes nothing

    async def test_ids_and_bodies_are_opaque(self, new_store: NewStore) -> None:
        entries = [(id, body) for id in AWKWARD_KEYS for body in AWKWARD_VALUES]
        async with opened(new_store) as store:
            await commit(store, log=entries)
            log = await store.read_log(limit=1000)
            assert [(entry.id, entry.body) for entry in log] == entries
            assert {type(entry.body) for entry in log} == {bytes}
            for id in AWKWARD_KEYS:
                assert await store.find_log([id]) == [entry for entry in log if entry.id == id]

    async def test_the_log_pages_in_both_directions(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            log = await append(store, "abcde")
            assert await store.read_log(limit=2) == log[:2]
            assert await store.read_log(after=0, limit=2) == log[:2]
            assert await store.read_log(limit=2, newest_first=True) == log[::-1][:2]
            assert await store.read_log(after=0, limit=2, newest_first=True) == []
            for index, entry in enumerate(log):
                later = await store.read_log(after=entry.position, limit=2)
                earlier = await store.read_log(after=entry.position, limit=2, newest_first=True)
                assert later == log[index + 1 :][:2]
                assert earlier == log[:index][::-1][:2]

    async def test_find_log_gives_each_match_once_oldest_first(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            await append(store, "bac")
            log = await append(store, "ab")
            assert await store.find_log(["a", "b", "absent", "a"]) == [*log[:2], *log[3:]]
            assert await store.find_log([]) == []

    async def test_a_trim_includes_its_position_and_spares_the_rest(
        self, new_store: NewStore
    ) -> None:
        async with opened(new_store) as store:
            await commit(store, writes={"a": b"1"})
            log = await append(store, "abac")
            await commit(store, trim_log=log[1].position, log=[("d", b"")])
            assert [entry.id for entry in await store.read_log(limit=10)] == ["a", "c", "d"]
            assert await store.read_log(after=log[0].position, limit=2) == log[2:]
            assert await store.find_log(["a", "b"]) == [log[2]]
            assert list(await store.read(["a"])) == ["a"]

    async def test_a_position_is_never_used_again(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            *_, last = await append(store, "abc")
            await commit(store, trim_log=last.position)
        async with opened(new_store) as store:
            [entry] = await append(store, "d")
        assert entry.position > last.position

    async def test_a_signal_wakes_every_waiter_on_another_connection(
        self, new_store: NewStore
    ) -> None:
        async with opened(new_store) as store, opened(new_store) as other:
            [start] = await together(lambda: store.wait_for_signal(None))

            async def wait() -> None:
                seen = start
                while not await store.read(["news"]):
                    seen = await store.wait_for_signal(seen)

            async def signal() -> None:
                await anyio.sleep(0.05)  # either order is correct; this one is the one under test
                await commit(other, writes={"news": b""}, signal=True)

            await together(wait, wait, signal)

    async def test_a_signal_between_two_waits_is_not_lost(self, new_store: NewStore) -> None:
        async with opened(new_store) as store, opened(new_store) as other:
            with anyio.fail_after(PATIENCE):
                seen = await store.wait_for_signal(None)
                for sender in (other, store):
                    await commit(sender, signal=True)
                    seen = await store.wait_for_signal(seen)
                    assert isinstance(seen, int)
