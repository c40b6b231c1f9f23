"""Copying everything from one store into an empty one, through the `Store` protocol alone."""

import hashlib
import os
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import anyio
import anyio.lowlevel
import msgspec

from plugward.sdk import StoreError, UsageError
from plugward.stores._locate import store_at
from plugward.stores._protocol import ABSENT, Batch, Conflict, LogEntry, Record, Store
from plugward.stores._refusals import COPY_MARK

Location = str | os.PathLike[str] | Store
Progress = Callable[[int], object]

_PAGE = 500
_BUSY_PATIENCE = 30.0


class Copied(NamedTuple):
    records: int
    log_entries: int


class _Summary(NamedTuple):
    counts: Copied
    content: bytes
    versions: bytes
    """Of revisions and positions, which are each store's own."""


async def copy_store(
    source: Location,
    target: Location,
    *,
    on_copied: Progress = lambda rows: None,
    on_verified: Progress = lambda rows: None,
) -> Copied:
    """Copy a store that nobody is writing to, then read both again and compare them.

    `target` must be new or empty. No host can open it until the copy is verified, and a copy that
    fails takes back what it wrote. The callbacks are told of each further number of rows.
    """
    origin, destination = store_at(source, create=False, upgrade=False), store_at(target)
    if str(origin) == str(destination) != ":memory:":
        raise UsageError(f"cannot copy {origin} onto itself")
    async with AsyncExitStack() as stack:
        await origin.open()
        stack.push_async_callback(origin.close)
        await origin.verify()  # a damaged index could hide rows from both readings alike
        await destination.open()
        stack.push_async_callback(destination.close)
        copy = _Copy(destination)
        await copy.begin()
        try:
            written = await _walk(origin, on_copied, copy.add_records, copy.add_log)
            arrived = await _walk(destination, on_verified)
            if await _walk(origin, on_verified) != written:
                message = f"{origin} changed while it was copied; stop its workers, and copy again"
                raise StoreError(message, code="copy_mismatch")
            if arrived.content != written.content:
                raise _differs(destination)
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(StoreError):  # or else the mark stays
                await copy.take_back()
            raise
        await copy.finish()
        return written.counts


class _Copy:
    """Writes to the target, all at one revision, by which it knows its own records."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._revision = 1 + secrets.randbits(62)
        self._log_entries = 0

    async def begin(self) -> None:
        if await self._store.scan("", limit=1) or await self._store.read_log(limit=1):
            message = f"{self._store} is not empty; copy into a new file, database or schema"
            raise UsageError(message, code="target_not_empty")
        await self.add_records({COPY_MARK: Record(ABSENT, b"true")})

    async def add_records(self, page: dict[str, Record]) -> None:
        writes: dict[str, bytes | None] = {key: record.value for key, record in page.items()}
        expect = dict.fromkeys(page, ABSENT)
        await self._commit(Batch(revision=self._revision, expect=expect, writes=writes))

    async def add_log(self, page: list[LogEntry]) -> None:
        self._log_entries += len(page)
        await self._commit(Batch(revision=self._revision, log=[(e.id, e.body) for e in page]))

    async def finish(self) -> None:
        await self._delete([COPY_MARK])

    async def take_back(self) -> None:
        """If anyone else has written to the target, leave it all as it is, and marked."""
        ours = True

        async def inspect(page: dict[str, Record]) -> None:
            nonlocal ours
            ours &= all(record.revision == self._revision for record in page.values())

        async def trim(page: list[LogEntry]) -> None:
            await self._commit(Batch(revision=self._revision, trim_log=page[-1].position))

        found = await _walk(self._store, lambda rows: None, inspect)
        if ours and found.counts.log_entries <= self._log_entries:
            await _walk(self._store, lambda rows: None, lambda page: self._delete([*page]), trim)
            await self.finish()

    async def _delete(self, keys: list[str]) -> None:
        expect = dict.fromkeys(keys, self._revision)
        await self._commit(
            Batch(revision=self._revision, expect=expect, writes=dict.fromkeys(keys))
        )

    async def _commit(self, batch: Batch) -> None:
        give_up = time.monotonic() + _BUSY_PATIENCE
        while True:
            try:
                return await self._store.commit(batch)
            except Conflict:
                raise _differs(self._store) from None
            except StoreError as error:
                if error.code != "busy" or time.monotonic() > give_up:
                    raise
            await anyio.sleep(0.01)


async def _ignore(page: object) -> None:
    pass


async def _walk(
    store: Store,
    progress: Progress,
    on_records: Callable[[dict[str, Record]], Awaitable[None]] = _ignore,
    on_log: Callable[[list[LogEntry]], Awaitable[None]] = _ignore,
) -> _Summary:
    """Read the whole store but for the mark, a page at a time."""
    content, versions = hashlib.sha256(), hashlib.sha256()
    records = entries = position = 0
    after = ""
    while page := await store.scan("", after=after, limit=_PAGE):
        after = next(reversed(page))
        page.pop(COPY_MARK, None)
        for key, (revision, value) in page.items():
            content.update(msgspec.msgpack.encode(("record", key, value)))
            versions.update(revision.to_bytes(8))
        await on_records(page)
        records += len(page)
        progress(len(page))
        await anyio.lowlevel.checkpoint()
    while log := await store.read_log(after=position, limit=_PAGE):
        for position, id, body in log:
            content.update(msgspec.msgpack.encode(("log", id, body)))
            versions.update(position.to_bytes(8))
        await on_log(log)
        entries += len(log)
        progress(len(log))
        await anyio.lowlevel.checkpoint()
    return _Summary(Copied(records, entries), content.digest(), versions.digest())


def _differs(target: Store) -> StoreError:
    message = f"{target} does not hold what was copied to it; is something else writing to it?"
    return StoreError(message, code="copy_mismatch")
