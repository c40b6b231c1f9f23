"""Deleting more records than fit in one commit."""

from collections.abc import Collection

from plugward.host._model import layout
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import PAGE, Reader
from plugward.stores import ErasableStore


def schedule(draft: Draft, prefix: str) -> None:
    """Have `finish` delete all records under a prefix that will never be used again.

    The note commits with the draft, so a crash before `finish` only delays the deletion.
    """
    draft.put(layout.PURGES + prefix, True)


async def finish(engine: Engine) -> None:
    async for marks in engine.reader.pages(layout.PURGES):
        keys: list[str] = []  # most prefixes hold few records, so many share a commit
        for mark in marks:
            async for page in engine.reader.pages(mark.removeprefix(layout.PURGES)):
                if len(keys := keys + list(page)) >= PAGE:
                    await delete(engine, keys)
                    keys = []
        await delete(engine, [*keys, *marks])


async def delete_prefix(engine: Engine, prefix: str) -> int:
    count = 0
    async for page in engine.reader.pages(prefix):
        await delete(engine, page)
        count += len(page)
    return count


async def delete(engine: Engine, keys: Collection[str]) -> None:
    async def work(draft: Draft) -> None:
        for key in keys:
            draft.delete(key)

    if keys:
        await engine.write(work, ())


async def reclaim(reader: Reader, *, scrub: bool = False) -> None:
    """Have the store give back the space of what was deleted, if it can."""
    if isinstance(store := reader.store, ErasableStore):
        await reader.ask_until_free(lambda: store.reclaim(scrub=scrub))
