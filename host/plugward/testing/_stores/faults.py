"""How a store fails. Only its author knows how to bring each fault about."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import anyio
import pytest

from plugward.sdk import StoreError
from plugward.stores import Batch
from plugward.testing._stores.base import PATIENCE, NewStore, Suite, commit, opened, values

Outage = Callable[[], AbstractContextManager[object]]


class StoreFaultConformance(Suite):
    """For a store that outlives its process. Beside `new_store`, it needs four fixtures.

    Each is a synchronous function that acts on the database from outside:

    - `hold_write_lock()` is a context manager that keeps every writer out.
    - `make_unreachable()` is a context manager in which the database cannot be opened.
    - `set_format_version(number)` stamps the database as another release would.
    - `damage()` destroys part of the database, while no store has it open.
    """

    async def test_a_held_lock_gives_busy_and_blocks_neither_the_loop_nor_reads(
        self, new_store: NewStore, hold_write_lock: Outage
    ) -> None:
        batch = Batch(revision=7, writes={"a": b"new"}, log=[("id", b"")])
        order = []

        async def tick() -> None:
            order.append("the loop ran")

        async with opened(new_store) as store:
            await commit(store, writes={"a": b"old"})
            with hold_write_lock(), anyio.fail_after(PATIENCE):
                async with anyio.create_task_group() as group:
                    group.start_soon(tick)
                    with pytest.raises(StoreError) as raised:
                        await store.commit(batch)
                    order.append(raised.value.code)
                assert await values(store) == {"a": b"old"}
            assert order == ["the loop ran", "busy"]
            assert await store.read_log(limit=1) == []

            await store.commit(batch)
            assert await values(store) == {"a": b"new"}

    async def test_an_unreachable_store_raises_a_store_error(
        self, new_store: NewStore, make_unreachable: Outage
    ) -> None:
        async with opened(new_store) as store:
            await commit(store, writes={"a": b"1"})
        with make_unreachable(), pytest.raises(StoreError), anyio.fail_after(PATIENCE):
            async with opened(new_store) as store:
                await store.read(["a"])
        async with opened(new_store) as store:
            assert await values(store) == {"a": b"1"}

    async def test_a_later_format_is_refused_and_left_alone(
        self, new_store: NewStore, set_format_version: Callable[[int], object]
    ) -> None:
        async with opened(new_store) as store:
            await commit(store, writes={"a": b"1"})
        set_format_version(99)
        for _ in range(2):  # the first attempt must not stamp its own version
            with pytest.raises(StoreError) as raised:
                await new_store().open()
            assert raised.value.code == "store_too_new"
        set_format_version(1)  # which every release reads
        async with opened(new_store) as store:
            assert await values(store) == {"a": b"1"}

    async def test_damage_is_reported_and_never_read_as_empty(
        self, new_store: NewStore, damage: Callable[[], object]
    ) -> None:
        writes = {f"k{number:03}": bytes(100) for number in range(500)}
        async with opened(new_store) as store:
            await commit(store, writes=writes)
        damage()
        with pytest.raises(StoreError) as raised:
            async with opened(new_store) as store:
                await store.verify()
        assert raised.value.code == "store_damaged"
        try:
            async with opened(new_store) as store:
                assert await values(store) == writes
        except StoreError as error:
            assert error.code == "store_damaged"
