"""One run over one agent's memory: the order in which store, index and files are changed."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Container
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from datetime import date
from itertools import groupby
from typing import TypeAlias

from plugward.plugins.memory import _diary, _rem, _removal
from plugward.plugins.memory._days import tally
from plugward.plugins.memory._embedder import Embedder
from plugward.plugins.memory._mirror import DIARY, MEMORY, Changes, Mirror
from plugward.plugins.memory._options import Scope
from plugward.plugins.memory._records import Head, Ledger, Passage, Removal
from plugward.plugins.memory._results import BackfillResult, BatchSummary, Day
from plugward.plugins.memory._scan import Scan
from plugward.plugins.memory._spool import Spool
from plugward.plugins.memory._staging import announce, stage
from plugward.plugins.memory._workspace import Workspace
from plugward.sdk import UsageError

Progress: TypeAlias = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]
"""Called with the label and the total of each phase, like `CommandContext.progress`."""


class Run:
    def __init__(
        self,
        ledger: Ledger,
        workspace: Workspace,
        embedder: Embedder | None,
        progress: Progress | None,
    ) -> None:
        self.ledger, self.workspace, self._embedder = ledger, workspace, embedder
        self.mirror = Mirror(ledger, workspace, embedder)
        self.progress: Progress = progress or (lambda *_: nullcontext(lambda _: None))

    def result(self) -> BackfillResult:
        return BackfillResult(agent_id=self.ledger.agent, workspace_dir=str(self.workspace.folder))

    async def preview(self, scope: Scope) -> BackfillResult:
        await self.refuse_if_interrupted()
        async with self._scanned(scope) as (spool, result):
            await self._select(spool, scope, result)
            return result

    async def reflect(self, scope: Scope) -> BackfillResult:
        """Write the REM preview of the first batch among the days that have none yet."""
        async with self.exclusive() as head:
            done = await self.mirror.reflected_days(head)
            async with self._scanned(scope, done) as (spool, result):
                passages = await self._select(spool, scope, result)
            by_day = groupby(passages, lambda passage: passage.day)
            bodies = {
                day.day: _rem.reflect(group) or _diary.summary(day)
                for day, (_, group) in zip(result.days, by_day, strict=True)
            }
            result.written_diary_entries = (await self.mirror.add_reflections(head, bodies)).written
            result.rem = True
            return result

    async def apply(self, scope: Scope, max_batches: int) -> BackfillResult:
        async with self.exclusive() as head:
            async with self._scanned(scope) as (spool, result):
                if not head.id and (read := await self.workspace.call(spool.transcripts)):
                    await announce(self.ledger, read)
                await self._drain(spool, scope, head, result, max_batches)
            with self.progress("Indexing", None) as advance:
                changes = await self.mirror.sync(advance)
            result.written_diary_entries = changes.written
            result.replaced_diary_entries = changes.replaced
            result.applied = True
        await self._embed()
        return result

    async def rebuild(self) -> tuple[Changes, int]:
        if self._embedder:
            await self._embedder.load()  # fail while the old vectors are still there
        async with self.exclusive():
            with self.progress("Indexing", None) as advance:
                rebuilt = await self.mirror.rebuild(advance)
        await self._embed()
        return rebuilt

    async def remove(self, session_key: str | None) -> tuple[Removal, Changes]:
        """Forget a session or, without one, roll back."""
        async with self.workspace.exclusive():
            await self._check_files(session_key is not None)
            await self.mirror.drop_if_stale()
            # If this very removal was interrupted, its counts are the ones to report.
            while not (done := await self._finish()) or done[0].session_key != session_key:
                await _removal.begin(self.ledger, session_key)
            return done

    async def erase(self, session_keys: list[str]) -> int:
        """Forget these sessions, and count their passages."""
        if not (await self.ledger.head()).id and not await self.mirror.may_hold_anything():
            return 0  # the agent has no memory, and its id must not be written down now
        async with self.workspace.exclusive():
            await self._check_files(True)
            await self.mirror.drop_if_stale()
            while not (done := await self._finish()) or done[0].erased != session_keys:
                await _removal.begin_erasure(self.ledger, session_keys)
            return done[0].passages

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[Head]:
        """Take the agent's lock, and finish a removal that was interrupted."""
        async with self.workspace.exclusive():
            await self._check_files(False)
            while (head := await self.ledger.head()).removal:
                await self._finish()
            yield head

    async def refuse_if_interrupted(self) -> None:
        """A preview writes nothing, so it cannot finish a removal; nor can it see past one."""
        if removal := (await self.ledger.head()).removal:
            what = "rollback" if removal.session_key is None else "forgetting"
            raise UsageError(
                f"a {what} is under way or was interrupted; wait for it, or run it again",
                code="removal_pending",
            )

    async def _embed(self) -> None:
        """Call it without the agent's lock. It can take minutes, and an erasure must not wait."""
        if self._embedder:
            with self.progress("Embedding", None) as advance:
                await self.mirror.embed(self._embedder, advance)

    async def _check_files(self, memory_too: bool) -> None:
        """Refuse a file that cannot be written now, while the store is still unchanged."""
        await self.workspace.read(DIARY)
        if memory_too:
            await self.workspace.read(MEMORY)

    async def _finish(self) -> tuple[Removal, Changes] | None:
        with self.progress("Removing", None) as advance:
            if (removal := await _removal.sweep(self.ledger, advance)) is None:
                return None
        with self.progress("Indexing", None) as advance:
            changes = await self.mirror.sync(advance)
        await _removal.end(self.ledger)
        return removal, changes

    @asynccontextmanager
    async def _scanned(
        self, scope: Scope, done: Container[date] = ()
    ) -> AsyncIterator[tuple[Spool, BackfillResult]]:
        async with self.workspace.opened(Spool) as spool:
            scan, result = Scan(self.ledger, self.workspace, scope, spool, done), self.result()
            with self.progress("Reading messages", None) as advance:
                await scan.run(advance)
            result.session_count, result.messages_read = scan.sessions, scan.messages
            result.skipped = dict((+scan.skipped).most_common())
            result.skipped_sessions = dict(scan.skipped_sessions.most_common())
            yield spool, result
            result.remaining_count = spool.size

    async def _select(self, spool: Spool, scope: Scope, result: BackfillResult) -> list[Passage]:
        batch = await self.workspace.call(spool.take, scope.limit_days)
        passages = [candidate.passage for candidate in batch.candidates]
        _record(result, {}, passages, 0)
        return passages

    async def _drain(
        self, spool: Spool, scope: Scope, head: Head, result: BackfillResult, max_batches: int
    ) -> None:
        call, days, overtaken = self.workspace.call, dict[date, Day](), 0
        with self.progress("Staging", spool.size) as advance:
            while spool.size and result.batch_count < max_batches:
                batch = await call(spool.take, scope.limit_days)
                passages, created = await stage(self.ledger, batch, head.removals)
                _record(result, days, passages, created)
                overtaken += len(batch.candidates) - len(passages)
                advance(len(batch.candidates))
        if not result.batches:
            _record(result, days, [], 0)
        while (idle := await call(spool.take_idle)).cursors:
            await stage(self.ledger, idle, head.removals)
        result.skipped = dict(Counter(result.skipped) + Counter(already_staged=overtaken))


def _record(
    result: BackfillResult, days: dict[date, Day], passages: list[Passage], created: int
) -> None:
    """Add a batch to the result. `days` carries over from batch to batch."""
    touched = dict.fromkeys(passage.day for passage in passages)
    new = [day for day in touched if day not in days]
    for passage in passages:
        tally(days, passage)
    result.days += [days[day] for day in new]
    result.candidate_count += len(passages)
    result.staged_entries += created
    result.batch_count += 1
    result.batches.append(
        BatchSummary(
            batch=result.batch_count,
            days=len(touched),
            candidates=len(passages),
            staged_entries=created,
        )
    )
