"""The part of a SQL store that is the same in both: the log's index, and the upgrade's steps."""

import random
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import anyio
import anyio.lowlevel

from plugward.sdk import StoreError
from plugward.stores._protocol import Candidates, LogQuery, Store
from plugward.stores._sql.labels import labels_of, spans_of
from plugward.stores._sql.search import SearchStep

T = TypeVar("T")
Progress = Callable[[int], object]
Statement = tuple[str, Sequence[object]]
Table = Literal["records", "log"]

LAST_POSITION = 2**63 - 1

_READ_AT_ONCE = 256
_INDEXED_AT_ONCE = 1024  # a commit waits for this many at most
_INDEXED_IN_UPGRADE = (
    16_384  # nobody commits then, and each page of the index is written less often
)
_FENCE_PATIENCE = 30.0
_UPGRADE_PATIENCE = 600.0  # another host's last step can take minutes on a large store

_LABEL_TYPES = "bigint", "float8", "bigint", "text", "bigint", "bigint", "bigint"
_INDEXED = (
    "SELECT indexed, (SELECT coalesce(max(position), 0) FROM {schema}.log) FROM {schema}.upkeep"
)
_WIDEN_SPAN = """
    ON CONFLICT (block) DO UPDATE SET
    earliest = CASE WHEN excluded.earliest < span.earliest THEN excluded.earliest
        ELSE span.earliest END,
    latest = CASE WHEN excluded.latest > span.latest THEN excluded.latest ELSE span.latest END
"""


class SqlStore(Store):
    """The table `upkeep` has one row, which says how far the index and the upgrade have come."""

    _needs_upgrade = False
    """Whether this store is open in format 1, which happens only with `upgrade=False`."""

    _LOOKUP: str

    @abstractmethod
    async def _select(self, query: str, values: Sequence[object]) -> list[Any]:
        """In statements, `?` stands for a value and `{schema}.` for the place of the tables."""

    @abstractmethod
    async def _change(self, *statements: Statement) -> int:
        """Run statements in order, perhaps not as one commit. Count the last one's rows."""

    @abstractmethod
    def _as_table(self, rows: Sequence[object], types: Sequence[str]) -> Statement:
        """A query that gives these rows."""

    @abstractmethod
    async def _reshape(self) -> None:
        """In one commit, give the tables the shape of format 2, unless they have it."""

    @abstractmethod
    async def _add_checksums(self, table: Table, after: object) -> tuple[object, int]:
        """Do a page. Return its last key, or `None` at the end, and how many rows were changed."""

    async def _compact(self) -> None:
        """The last step of an upgrade."""

    async def search_log(
        self, query: LogQuery, *, after: int | None = None, limit: int, newest_first: bool = False
    ) -> Candidates:
        [(indexed, last)] = [(0, 1)] if self._needs_upgrade else await self._select(_INDEXED, [])
        if newest_first:
            low, high = 0, LAST_POSITION if after is None else after
            in_tail = last > indexed and high > indexed + 1
        else:
            low, high = after or 0, LAST_POSITION
            in_tail = low >= indexed
        if in_tail:
            page = await self.read_log(after=after, limit=limit, newest_first=newest_first)
            ids = {entry.position: entry.id for entry in page if entry.position > indexed}
            if len(ids) == limit:
                return Candidates(ids, page[-1].position, ended=False)
            if newest_first:
                return Candidates(ids, indexed + 1, ended=not indexed)
            return Candidates(ids, max(ids, default=low), ended=True)
        step = SearchStep(
            self._select, self._LOOKUP, low, min(high, indexed + 1), limit, newest_first
        )
        ids, reached = await step.run(query)
        if reached is not None:
            return Candidates(ids, reached, ended=False)
        return Candidates(ids, 1 if newest_first else indexed, ended=newest_first)

    async def index_log(self, *, at_least: int = 1) -> bool:
        return not self._needs_upgrade and bool(await self._index(at_least, _INDEXED_AT_ONCE))

    async def _index(self, at_least: int, most: int) -> int | None:
        """Count the entries that it indexed, or return `None` if another process was quicker."""
        [(indexed, last)] = await self._select(_INDEXED, [])
        if last - indexed < at_least:
            return 0
        rows, count, reached = [], 0, indexed
        while count < most and (page := await self.read_log(after=reached, limit=_READ_AT_ONCE)):
            rows += labels_of(page)
            count, reached = count + len(page), page[-1].position
            await anyio.lowlevel.checkpoint()
        # In parts, because SQLite keeps each page that one statement changes in memory.
        parts = (rows[n : n + _INDEXED_AT_ONCE] for n in range(0, len(rows), _INDEXED_AT_ONCE))
        labels = [self._as_table(part, _LABEL_TYPES) for part in parts]
        spans, span_values = self._as_table(spans_of(rows), ("bigint", "float8", "float8"))
        # Each statement is safe to repeat, and the index counts only once the last has committed.
        first = await self._change(
            *(
                (f"INSERT INTO {{schema}}.log_labels {q} ON CONFLICT DO NOTHING", v)
                for q, v in labels
            ),
            (f"INSERT INTO {{schema}}.log_spans AS span {spans} {_WIDEN_SPAN}", span_values),
            ("UPDATE {schema}.upkeep SET indexed = ? WHERE indexed < ?", [reached, reached]),
        )
        return count if first or not count else None

    async def _upgrade(self, progress: Progress = lambda rows: None) -> bool:
        """Bring the open store to format 2, and say whether any of that was still to do.

        Every step is safe to repeat, so a kill loses nothing and any number of processes may do
        this at once. `progress` is told of each further number of rows.
        """
        if self._needs_upgrade:
            await _despite_locks(self._reshape, _FENCE_PATIENCE)
            self._needs_upgrade = False
        if not await self._is_upgrading():
            return False
        tables: list[tuple[Table, object]] = [("records", None), ("log", None)]
        for table, after in tables:
            while await self._is_upgrading():  # or another process has finished it
                after, changed = await _despite_locks(partial(self._add_checksums, table, after))
                if after is None:
                    break
                progress(changed)
        index = partial(self._index, 1, _INDEXED_IN_UPGRADE)
        while (count := await _despite_locks(index)) != 0 and await self._is_upgrading():
            if count is None:
                await anyio.sleep(random.uniform(0.5, 2))  # leave it to the one that is ahead
            progress(count or 0)
            if count is not None and count < _INDEXED_IN_UPGRADE:
                break  # format 1 workers may still be logging their denials
        await _despite_locks(self._compact)
        done = "UPDATE {schema}.upkeep SET upgrading = false", ()
        await _despite_locks(partial(self._change, done))
        return True

    async def _is_upgrading(self) -> bool:
        [(upgrading,)] = await self._select("SELECT upgrading FROM {schema}.upkeep", [])
        return bool(upgrading)

    async def _upgrade_or_close(self) -> None:
        try:
            await self._upgrade()
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.close()
            raise


async def _despite_locks(
    step: Callable[[], Awaitable[T]], patience: float = _UPGRADE_PATIENCE
) -> T:
    give_up = time.monotonic() + patience
    while True:
        try:
            return await step()
        except StoreError as error:
            if error.code != "busy" or time.monotonic() > give_up:
                raise
        await anyio.sleep(0.02)
