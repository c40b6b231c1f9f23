"""One step of a search through the indexed part of the log.

Each statement reads a bounded number of index rows. Left to plan one large query, a database might
read the whole log in it, and nobody could stop it or get a turn meanwhile.
"""

from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from plugward.stores._protocol import LogQuery
from plugward.stores._sql.labels import BLOCK, UNREADABLE, hashed, tool_label

Select = Callable[[str, Sequence[object]], Awaitable[list[Any]]]
"""Runs a query, in which `?` stands for a value and `{schema}.` for the place of the tables."""

_MOST_TOOLS = 1000  # with more names in the log, a pattern is matched record by record instead
_MOST_VALUES = 32  # and so is a pattern that matches more names
_MARGIN = 0.001  # seconds; times are kept as floats, and the host compares them exactly

# From each name to the next, which skips over all the rows that repeat it.
_TOOLS = f"""
    WITH RECURSIVE tools (name) AS (
        SELECT min(tool) FROM {{schema}}.log_labels
        UNION ALL
        SELECT (SELECT min(tool) FROM {{schema}}.log_labels WHERE tool > name)
        FROM tools WHERE name IS NOT NULL
    )
    SELECT name FROM tools WHERE name IS NOT NULL LIMIT {_MOST_TOOLS}
"""


class SearchStep:
    """Searches the positions between `low` and `high`, which are both left out.

    `lookup` is the database's own way to say: the positions with one value in `{column}`, between
    two others, in `{order}`, up to a limit, and from that column's index. It gets the value twice.
    """

    def __init__(
        self, select: Select, lookup: str, low: int, high: int, limit: int, newest_first: bool
    ) -> None:
        self._select, self._lookup = select, lookup
        self._low, self._high, self._limit = low, high, limit
        self._newest_first, self._order = newest_first, "DESC" if newest_first else "ASC"

    async def run(self, query: LogQuery) -> tuple[dict[int, str], int | None]:
        """The candidates' ids, and how far they reach, or `None` if to the end of the range."""
        times = [
            query.since.timestamp() - _MARGIN if query.since else -1e300,
            query.until.timestamp() + _MARGIN if query.until else 1e300,
        ]
        if (query.since or query.until) and not await self._skip_to_span(times):
            return {}, None
        wanted = await self._wanted(query)
        pages = [await self._positions(column, values) for column, values in wanted.items()]
        # The label with the fewest matches gets furthest, so the search goes by that one.
        page = max(pages or [await self._all_positions()], key=self._reach)
        found = await self._matching(page, wanted, times) if page else {}
        return found, page[-1] if len(page) == self._limit else None

    async def _skip_to_span(self, times: list[float]) -> bool:
        query = f"""
            SELECT block FROM {{schema}}.log_spans
            WHERE block BETWEEN ? AND ? AND latest >= ? AND earliest <= ?
            ORDER BY block {self._order} LIMIT 1
        """
        blocks = (self._low + 1) // BLOCK, (self._high - 1) // BLOCK
        for (block,) in await self._select(query, [*blocks, *times]):
            if self._newest_first:
                self._high = min(self._high, (block + 1) * BLOCK)
            else:
                self._low = max(self._low, block * BLOCK - 1)
            return True
        return False

    async def _wanted(self, query: LogQuery) -> dict[str, list[Any]]:
        """For each label that the query names, the values that match."""
        wanted: dict[str, list[Any]] = {
            column: [hashed(value)]
            for column in ("principal", "call_id", "outcome")
            if (value := getattr(query, column)) is not None
        }
        if query.session_keys:
            wanted["session_key"] = list(map(hashed, query.session_keys))
        if query.tool is not None and (tools := await self._tools(query.tool)) is not None:
            wanted["tool"] = tools
        return wanted

    async def _tools(self, pattern: str) -> list[str] | None:
        if set(pattern).isdisjoint("*?["):
            return [tool_label(pattern)]
        names = [name for (name,) in await self._select(_TOOLS, [])]
        matching = [name for name in names if fnmatchcase(name, pattern.casefold())]
        return matching if len(names) < _MOST_TOOLS and len(matching) <= _MOST_VALUES else None

    async def _positions(self, column: str, values: list[Any]) -> list[int]:
        lookups = [*((column, value) for value in values), ("outcome", UNREADABLE)]
        query = " UNION ALL ".join(
            f"SELECT * FROM ({self._lookup}) AS one".replace("{column}", name)
            for name, _ in lookups
        ).replace("{order}", self._order)
        bounds = self._low, self._high, self._limit
        rows = await self._select(
            query, [x for _, value in lookups for x in (value, value, *bounds)]
        )
        return sorted({position for (position,) in rows}, reverse=self._newest_first)[: self._limit]

    async def _all_positions(self) -> list[int]:
        query = f"""
            SELECT position FROM {{schema}}.log_labels WHERE position > ? AND position < ?
            ORDER BY position {self._order} LIMIT ?
        """
        return [row[0] for row in await self._select(query, [self._low, self._high, self._limit])]

    def _reach(self, page: list[int]) -> tuple[bool, int]:
        if len(page) < self._limit:
            return True, -len(page)
        return False, -page[-1] if self._newest_first else page[-1]

    async def _matching(
        self, page: list[int], wanted: dict[str, list[Any]], times: list[float]
    ) -> dict[int, str]:
        # As an expression, so that the planner is not tempted by the labels' own indexes.
        tests = [
            f"{column} IN ({', '.join('?' * len(values))})" if values else "1 = 0"
            for column, values in wanted.items()
        ]
        query = f"""
            SELECT position, (SELECT id FROM {{schema}}.log WHERE log.position = labels.position)
            FROM {{schema}}.log_labels AS labels
            WHERE position IN ({", ".join("?" * len(page))}) AND CASE
                WHEN {" AND ".join([*tests, "at BETWEEN ? AND ?"])} THEN 1 = 1
                ELSE outcome = {UNREADABLE}
            END
        """
        values = (x for each in wanted.values() for x in each)
        rows = await self._select(query, [*page, *values, *times])
        return {position: id for position, id in sorted(rows, reverse=self._newest_first) if id}
