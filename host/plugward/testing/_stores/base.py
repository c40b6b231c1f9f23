"""What the conformance tests share."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import pytest

from plugward.sdk import StoreError
from plugward.stores import ABSENT, Batch, Conflict, Record, Store

NewStore = Callable[[], Store]

PATIENCE = 60.0
"""Seconds after which a test calls a wait endless. No test measures speed."""


class Suite:
    pytestmark = pytest.mark.anyio

    @pytest.fixture
    def new_store(self) -> NewStore:
        raise NotImplementedError(f"{type(self).__name__} must define the fixture `new_store`")


@asynccontextmanager
async def opened(new_store: NewStore) -> AsyncIterator[Store]:
    store = new_store()
    await store.open()
    try:
        yield store
    finally:
        with anyio.CancelScope(shield=True):
            await store.close()


async def commit(store: Store, **changes: Any) -> int:
    """Commit under a fresh revision and return it. Like the host, try again on `busy`."""
    changes.setdefault("revision", 1 + secrets.randbits(62))
    batch = Batch(**changes)
    with anyio.fail_after(PATIENCE):
        while True:
            try:
                await store.commit(batch)
                return batch.revision
            except StoreError as error:
                if error.code != "busy":
                    raise


async def wins(store: Store, **changes: Any) -> bool:
    try:
        await commit(store, **changes)
    except Conflict:
        return False
    return True


def revision_of(records: dict[str, Record], key: str) -> int:
    return records[key].revision if key in records else ABSENT


async def values(store: Store) -> dict[str, bytes]:
    return {key: record.value for key, record in (await store.scan("", limit=10_000)).items()}


async def together(*calls: Callable[[], Awaitable[Any]]) -> list[Any]:
    results: list[Any] = [None] * len(calls)

    async def run(index: int) -> None:
        results[index] = await calls[index]()

    with anyio.fail_after(PATIENCE):
        async with anyio.create_task_group() as group:
            for index in range(len(calls)):
                group.start_soon(run, index)
    return results
