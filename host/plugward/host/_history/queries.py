"""`host.decisions`: reading and pruning the decision log."""

import builtins
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import anyio

from plugward.host._approvals import ledger
from plugward.host._base.clock import as_utc
from plugward.host._base.paging import flatten
from plugward.host._base.values import check_name, check_page
from plugward.host._history.pruning import prune
from plugward.host._model import layout
from plugward.host._model.attrs import has_all, wanted_attrs
from plugward.host._model.records import DecisionOutcome, DecisionRecord, Report, decode_entry
from plugward.host._runtime import Runtime
from plugward.host._storage import log
from plugward.sdk import CallKind, StoreError, UsageError
from plugward.stores import LogEntry, LogQuery

if TYPE_CHECKING:
    from plugward.host._history.replay import Candidate, Replayed

_FOLLOW_INTERVAL = 0.1


class Filters(TypedDict, total=False):
    """All that are given must match. `None` is the same as leaving one out."""

    session_key: str | None
    tool: str | None
    """A glob pattern, matched without regard to case."""
    outcome: DecisionOutcome | None
    plugin_id: str | None
    """The plugin that decided, or a shadow plugin that would have objected."""
    principal: str | None
    attrs: Mapping[str, Any] | None
    """Attributes that the call had, among any others."""
    kind: CallKind | None
    call_id: str | None
    code: str | None
    fault: bool | None
    since: datetime | None
    until: datetime | None
    """Exclusive."""


@dataclass
class _Filter:
    session_key: str | None = None
    tool: str | None = None
    outcome: str | None = None
    plugin_id: str | None = None
    principal: str | None = None
    attrs: Mapping[str, Any] | None = None
    kind: str | None = None
    call_id: str | None = None
    code: str | None = None
    fault: bool | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        if self.outcome not in (None, "allow", "deny", "pending"):
            raise UsageError(f"outcome must be allow, deny or pending, not {self.outcome!r}")
        if self.kind not in (None, "tool", "model"):
            raise UsageError(f"kind must be tool or model, not {self.kind!r}")
        self.attrs = wanted_attrs(self.attrs)
        self.since = self.since and as_utc(self.since, "since")
        self.until = self.until and as_utc(self.until, "until")

    @property
    def indexed(self) -> LogQuery:
        """The part that an index can answer."""
        names = self.session_key, self.principal, self.call_id, self.tool
        if not all(isinstance(name, str | None) for name in names):
            raise UsageError("session_key, principal, call_id and tool must be strings")
        return LogQuery(
            session_keys=() if self.session_key is None else (self.session_key,),
            principal=self.principal,
            call_id=self.call_id,
            outcome=self.outcome,
            tool=self.tool,
            since=self.since,
            until=self.until,
        )

    def admits(self, record: DecisionRecord) -> bool:
        return (
            self.session_key in (None, record.session_key)
            and self.outcome in (None, record.outcome)
            and self.principal in (None, record.principal)
            and self.kind in (None, record.kind)
            and (not self.attrs or has_all(record.attrs, self.attrs))
            and self.call_id in (None, record.call_id)
            and self.code in (None, record.code)
            and self.fault in (None, record.fault)
            and (self.since is None or record.at >= self.since)
            and (self.until is None or record.at < self.until)
            and (self.tool is None or fnmatchcase(record.tool.casefold(), self.tool.casefold()))
            and (self.plugin_id in (None, record.plugin_id) or self._shadow_objected(record))
        )

    def _shadow_objected(self, record: DecisionRecord) -> bool:
        return any(
            step.shadow and step.objected
            for step in record.steps
            if step.plugin_id == self.plugin_id
        )


class Decisions:
    """The record of every decision, from every host on the store, in the order of their commits."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._reader = runtime, runtime.engine.reader

    async def get(self, id: str) -> DecisionRecord | None:
        await self._runtime.engine.try_to_flush()
        return (await self._assemble([check_name(id, "the decision id")], {})).get(id)

    async def list(
        self, *, limit: int = 100, before: int | None = None, **filters: Unpack[Filters]
    ) -> builtins.list[DecisionRecord]:
        """The latest decisions, newest first. For the next page, pass the last one's `position`."""
        wanted, found = _Filter(**filters), builtins.list[DecisionRecord]()
        check_page(limit)
        await self._runtime.engine.try_to_flush()
        async for page in log.Search(
            self._reader, wanted.indexed, after=before, newest_first=True, first_page=limit
        ):
            found += await self._select(page, wanted)
            if len(found) >= limit:
                break
        return found[:limit]

    def stream(
        self, *, after: int | None = None, follow: bool = False, **filters: Unpack[Filters]
    ) -> AsyncIterator[DecisionRecord]:
        """Every decision after a `position`, oldest first. With `follow`, wait for new ones."""
        wanted, flushed = _Filter(**filters), False
        search = log.Search(self._reader, wanted.indexed, after=after)

        async def fetch() -> builtins.list[DecisionRecord] | None:
            nonlocal flushed
            if not flushed:
                await self._runtime.engine.try_to_flush()
                flushed = True
            while (page := await anext(search, None)) is None:
                if not follow:
                    return None
                await anyio.sleep(_FOLLOW_INTERVAL)
            return await self._select(page, wanted)

        return flatten(fetch)

    def replay(
        self, against: "Candidate", *, hookspecs: Iterable[object] = ()
    ) -> AbstractAsyncContextManager[AsyncIterator["Replayed"]]:
        """Judge every recorded call again, in order, under a config file or a list of plugins.

        Use it as `async with ... as results`, and iterate. This host's store is only read.
        """
        from plugward.host._history.replay import replay

        return replay(self._runtime, against, hookspecs)

    async def prune(self, before: datetime) -> int:
        """Remove older decisions and closed approvals in small batches, and count the decisions."""
        await self._runtime.engine.try_to_flush()
        return await prune(
            self._runtime.engine, as_utc(before, "before"), self._runtime.clock.now()
        )

    async def _select(
        self, page: builtins.list[LogEntry], wanted: _Filter
    ) -> builtins.list[DecisionRecord]:
        matches = {
            entry.position: item
            for entry in page
            if isinstance(item := decode_entry(entry), DecisionRecord) and wanted.admits(item)
        }
        ids = [record.id for record in matches.values()]
        latest = await self._assemble(ids, matches) if matches else {}
        return [record for record in matches.values() if latest.get(record.id) is record]

    async def _assemble(
        self, ids: builtins.list[str], decoded: Mapping[int, DecisionRecord]
    ) -> dict[str, DecisionRecord]:
        """Join decisions with their reports. Those that are already `decoded` go by position.

        After a commit with an unknown outcome an id can be logged twice. The last decision is what
        the caller was told, and the first report is the one that counted.
        """
        records: dict[str, DecisionRecord] = {}
        reports: dict[str, Report] = {}
        for entry in await log.entries_of(self._reader, ids):
            item = decoded.get(entry.position) or decode_entry(entry)
            if isinstance(item, Report):
                reports.setdefault(entry.id, item)
            elif isinstance(item, DecisionRecord):
                records[entry.id] = item
        for id, record in records.items():
            record.report = reports.get(id)
        await self._add_answers([r for r in records.values() if r.outcome == "pending"])
        return records

    async def _add_answers(self, held: builtins.list[DecisionRecord]) -> None:
        draft, now = self._runtime.engine.view(), self._runtime.clock.now()
        await draft.load({f"{layout.APPROVALS}{record.approval_id}" for record in held})
        for record in held:
            with suppress(StoreError):  # a damaged approval must not hide the log
                if entry := await ledger.find(draft, record.approval_id or ""):
                    record.approval_status = await ledger.status_of(draft, entry, now)
