"""What must hold while several connections use the store at once."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

import anyio
import anyio.lowlevel

from plugward.host import Host
from plugward.stores import ABSENT, LogEntry, Store
from plugward.testing._stores.base import (
    NewStore,
    Suite,
    commit,
    opened,
    revision_of,
    together,
    values,
    wins,
)

ROUNDS = 20


class RaceTests(Suite):
    async def test_several_connections_may_create_the_store_at_once(
        self, new_store: NewStore
    ) -> None:
        async def start(key: str) -> None:
            async with opened(new_store) as store:
                await commit(store, writes={key: b""})

        await together(*(partial(start, key) for key in "abcd"))
        async with opened(new_store) as store:
            assert list(await values(store)) == list("abcd")

    async def test_no_update_is_lost(self, new_store: NewStore) -> None:
        async def count(store: Store) -> None:
            done = 0
            while done < ROUNDS:
                found = await store.read(["n"])
                tally = (found["n"].value if found else b"") + b"|"
                expect = {"n": revision_of(found, "n")}
                done += await wins(store, expect=expect, writes={"n": tally})

        async with opened(new_store) as one, opened(new_store) as two:
            await together(*(partial(count, store) for store in (one, one, two)))
            assert await values(one) == {"n": b"|" * 3 * ROUNDS}

    async def test_one_of_two_racing_inserts_wins(self, new_store: NewStore) -> None:
        async with opened(new_store) as one, opened(new_store) as two:
            for key in map(str, range(ROUNDS)):
                won = await together(
                    partial(wins, one, expect={key: ABSENT}, writes={key: b"one"}),
                    partial(wins, two, expect={key: ABSENT}, writes={key: b"two"}),
                )
                assert sorted(won) == [False, True]
                assert (await one.read([key]))[key].value == (b"one" if won[0] else b"two")

    async def test_two_batches_cannot_each_change_what_the_other_only_read(
        self, new_store: NewStore
    ) -> None:
        async with opened(new_store) as one, opened(new_store) as two:
            for round in range(ROUNDS):
                a, b = f"a{round}", f"b{round}"
                # Odd rounds race on absent keys, which have no row to lock.
                seen = ABSENT if round % 2 else await commit(one, writes={a: b"", b: b""})
                won = await together(
                    partial(wins, one, expect={a: seen}, writes={b: b"1"}),
                    partial(wins, two, expect={b: seen}, writes={a: b"2"}),
                )
                assert sorted(won) == [False, True]

    async def test_a_read_sees_whole_batches(self, new_store: NewStore) -> None:
        keys = [f"k{number}" for number in range(50)]
        writing = {0, 1}

        async def write(store: Store, index: int) -> None:
            order = keys[::-1] if index else keys  # opposite orders invite a deadlock
            for _ in range(ROUNDS):
                await commit(store, writes=dict.fromkeys(order, b""))
            writing.remove(index)

        async def read(store: Store) -> None:
            while writing:
                found = await store.read(keys)
                assert len({revision_of(found, key) for key in keys}) == 1
                await anyio.sleep(0.001)

        async with opened(new_store) as one, opened(new_store) as two:
            await together(partial(write, one, 0), partial(write, two, 1), partial(read, one))

    async def test_a_forward_reader_of_the_log_misses_nothing(self, new_store: NewStore) -> None:
        sizes = {"slow": 100, "quick": 1}  # so that a later commit can overtake an earlier one
        writing = set(sizes)
        followed: list[LogEntry] = []

        async def write(name: str) -> None:
            async with opened(new_store) as store:
                for _ in range(ROUNDS):
                    await commit(store, log=[(name, b"")] * sizes[name])
            writing.remove(name)

        async def follow(store: Store) -> None:
            while True:
                finished = not writing
                after = followed[-1].position if followed else None
                followed.extend(await store.read_log(after=after, limit=10_000))
                if finished:
                    return
                await anyio.sleep(0.001)

        async with opened(new_store) as store:
            await together(*(partial(write, name) for name in sizes), partial(follow, store))
            assert len(followed) == ROUNDS * sum(sizes.values())
            assert followed == await store.read_log(limit=10_000)

    async def test_other_tasks_run_during_commits(self, new_store: NewStore) -> None:
        turns = 0

        async def take_turns() -> None:
            nonlocal turns
            while True:
                await anyio.lowlevel.checkpoint()
                turns += 1

        async with opened(new_store) as store, anyio.create_task_group() as group:
            group.start_soon(take_turns)
            for _ in range(ROUNDS):
                await commit(store, writes={"a": b""})
            group.cancel_scope.cancel()
        assert turns > 0, "`commit` never gave way to the event loop"

    async def test_a_cancelled_read_leaves_the_store_usable(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            with anyio.move_on_after(0.05):
                await store.wait_for_signal(await store.wait_for_signal(None))
            reads: list[Callable[[], Awaitable[object]]] = [
                partial(store.read, ["a"]),
                partial(store.scan, "", limit=1),
                partial(store.read_log, limit=1),
                partial(store.find_log, ["a"]),
            ]
            for round in range(ROUNDS):
                for read in reads:
                    with anyio.move_on_after(round / 50_000):
                        await read()
                revision = await commit(store, writes={"a": b""})
                assert await store.read(["a"]) == {"a": (revision, b"")}

    async def test_a_budget_is_exact_across_two_hosts(self, new_store: NewStore) -> None:
        settings = {"budget": {"limits": [{"calls": 5}]}}
        async with AsyncExitStack() as stack:
            hosts = [
                await stack.enter_async_context(
                    Host(new_store(), plugins=["budget"], settings=settings)
                )
                for _ in range(2)
            ]
            decisions = await together(*[partial(h.check, "main", "pay", {}) for h in hosts] * 10)
        assert sum(decision.allowed for decision in decisions) == 5
        assert {decision.plugin_id for decision in decisions if not decision} == {"budget"}
