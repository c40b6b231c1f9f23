"""The conformance suite must catch the mistakes that a store's author is likely to make."""

import anyio.lowlevel
import pytest
from msgspec import structs

from plugward.stores import ABSENT, Conflict, MemoryStore
from plugward.testing import StoreConformance

pytestmark = pytest.mark.anyio


class ChecksOnlyWhatItWrites(MemoryStore):
    async def commit(self, batch):
        expect = {key: seen for key, seen in batch.expect.items() if key in batch.writes}
        await super().commit(structs.replace(batch, expect=expect))


class ChecksWithoutALock(MemoryStore):
    async def commit(self, batch):
        found = await self.read(batch.expect)
        for key, seen in batch.expect.items():
            if seen != (found[key].revision if key in found else ABSENT):
                raise Conflict([key])
        await anyio.lowlevel.checkpoint()
        await anyio.lowlevel.checkpoint()
        await super().commit(structs.replace(batch, expect={}))


class LogsBeforeItChecks(MemoryStore):
    async def commit(self, batch):
        await super().commit(structs.replace(batch, expect={}, writes={}))
        await super().commit(structs.replace(batch, log=[]))


class ReadsKeyByKey(MemoryStore):
    async def read(self, keys):
        found = {}
        for key in keys:
            found |= await super().read([key])
            await anyio.lowlevel.checkpoint()
        return found


class SortsAsUtf16(MemoryStore):
    async def scan(self, prefix, **page):
        found = await super().scan(prefix, **page)
        return dict(sorted(found.items(), key=lambda item: item[0].encode("utf-16-be")))


class DeletesEmptyValues(MemoryStore):
    async def commit(self, batch):
        writes = {key: value or None for key, value in batch.writes.items()}
        await super().commit(structs.replace(batch, writes=writes))


class ReusesPositions(MemoryStore):
    async def open(self):
        self._last_position = self._log[-1].position if self._log else 0


class ShowsLaterEntriesFirst(MemoryStore):
    """As a database does whose positions come from a sequence, drawn before the commit."""

    uncommitted = frozenset()

    async def commit(self, batch):
        await super().commit(batch)
        if len(batch.log) > 1:
            self.uncommitted = frozenset(self._log[-len(batch.log) :])
            await anyio.sleep(0.002)
            self.uncommitted = frozenset()
        else:
            await anyio.sleep(0.001)

    async def read_log(self, **page):
        return [entry for entry in await super().read_log(**page) if entry not in self.uncommitted]


@pytest.mark.parametrize(
    ("broken", "test"),
    [
        (ChecksOnlyWhatItWrites, "two_batches_cannot_each_change_what_the_other_only_read"),
        (ChecksWithoutALock, "one_of_two_racing_inserts_wins"),
        (ChecksWithoutALock, "no_update_is_lost"),
        (LogsBeforeItChecks, "a_conflict_names_the_key_and_applies_nothing"),
        (ReadsKeyByKey, "a_read_sees_whole_batches"),
        (SortsAsUtf16, "a_scan_takes_its_prefix_literally_and_sorts_by_code_point"),
        (DeletesEmptyValues, "values_are_opaque"),
        (ReusesPositions, "a_position_is_never_used_again"),
        (ShowsLaterEntriesFirst, "a_forward_reader_of_the_log_misses_nothing"),
    ],
)
async def test_it_catches(broken, test):
    store = broken()
    case = ("changed", True) if broken is LogsBeforeItChecks else ()
    with pytest.raises((AssertionError, ExceptionGroup)) as raised:
        await getattr(StoreConformance(), f"test_{test}")(lambda: store, *case)
    assert raised.type is AssertionError or raised.group_contains(AssertionError)
