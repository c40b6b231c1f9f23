"""An erasure, step by step.

It first notes the subject's sessions in the store, since it is about to destroy all else that says
which they are. The note goes last, and only if nothing failed, so a repeat finishes the job.
"""

from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial

import anyio
from msgspec import Struct

from plugward.host._approvals import ledger
from plugward.host._base.clock import id_floor
from plugward.host._history import audit
from plugward.host._history.erasure import jobs, plugins
from plugward.host._history.erasure.census import Census, Life
from plugward.host._history.erasure.whom import Whom
from plugward.host._model import layout
from plugward.host._model.halts import marks_of
from plugward.host._model.layout import Trace, TranscriptHead
from plugward.host._model.records import outline_of
from plugward.host._registry import Generation
from plugward.host._sessions import ending
from plugward.host._sessions.cleanup import CleanupFailure
from plugward.host._sessions.transfer.restore import Receipt
from plugward.host._state import sessions
from plugward.host._state.audit import note
from plugward.host._state.keeper import Keeper
from plugward.host._storage import log, purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import PAGE
from plugward.sdk import StoreError, Subject
from plugward.stores import ErasableStore

MAX_LISTED = 1000

_BUFFER_TIME = 0.1  # seconds within which other hosts log the decisions that they have made
_NOT_LOADED = "it has state but is not loaded; load it, or remove that state with a cleanup"
_CANNOT_REMOVE = "this store cannot remove single decisions; prune them, or give it `remove_log`"


class Erased(Struct, kw_only=True):
    """What an erasure removed or, in a dry run, would remove."""

    dry_run: bool
    sessions: int = 0
    messages: int = 0
    approvals: int = 0
    decisions: int = 0
    jobs: int = 0
    plugins: dict[str, int] = {}
    """How many things each plugin removed. A dry run counts only keys with `keyed_by`."""
    shared: list[str] = []
    """The first 1,000 of a caller's sessions in which others have called too, or whose
    keys others have used."""
    unasked: list[str] = []
    """Plugins that have keyed state, and are not loaded or have no way to erase."""
    failures: list[CleanupFailure] = []


async def erase(
    keeper: Keeper, generation: Generation, whom: Whom, dry_run: bool, by: str | None
) -> Erased:
    await (keeper.engine.try_to_flush() if dry_run else keeper.engine.flush())
    await anyio.sleep(_BUFFER_TIME)
    with closing(Census(whom)) as census:
        await census.take(keeper.engine.reader)
        return await _Erasure(keeper, generation, census, dry_run).run(by)


class _Erasure:
    def __init__(
        self, keeper: Keeper, generation: Generation, census: Census, dry_run: bool
    ) -> None:
        self._keeper, self._engine, self._generation = keeper, keeper.engine, generation
        self._census, self._dry_run = census, dry_run
        self._result = Erased(dry_run=dry_run)

    async def run(self, by: str | None) -> Erased:
        async def put_on_record(draft: Draft) -> None:
            note(draft, self._keeper.clock, "erase", by, f"the subject {self._census.whom.digest}")

        result = self._result
        try:
            if not self._dry_run:
                await self._engine.write(put_on_record, ())
            await self._steps()
        except StoreError as error:
            if self._dry_run:
                raise
            self._fail(str(error))
        result.plugins = {id: count for id, count in result.plugins.items() if count}
        return result

    async def _steps(self) -> None:
        engine, census, result = self._engine, self._census, self._result
        for lives in () if self._dry_run else census.pages():
            await engine.write(partial(self._note_lives, lives), ())
        for lives in census.pages():
            await self._remove_sessions(lives)
        await self._remove_jobs()  # first, as one that is running may still write to its plugin
        await self._tell_plugins()
        if census.whom.session_key is not None and not self._dry_run:
            await engine.write(partial(_forget_import, census.whom.session_key, None), ())
        await self._remove_approvals()
        await self._remove_decisions()
        result.unasked = await plugins.unasked(engine.reader, self._generation)
        for id in result.unasked:
            if id not in self._generation.plugins:
                result.failures.append(CleanupFailure(id, "erase", _NOT_LOADED))
        if not self._dry_run:
            marks = set(marks_of(census.whom.principal, census.whom.attrs))
            await audit.forget(engine, marks, lambda entry: census.has_key(entry.session_key))
            await purge.finish(engine)
            if not result.failures:
                for lives in census.pages():
                    await purge.delete(engine, [layout.DOOMED + life.uid for life in lives])
                await purge.delete_prefix(engine, census.unfinished)
            await purge.reclaim(engine.reader, scrub=True)

    async def _note_lives(self, lives: list[Life], draft: Draft) -> None:
        for life in lives:
            draft.put(self._census.unfinished + life.uid, Trace(life.key, life.parent))
            draft.put(layout.DOOMED + life.uid, True)

    async def _remove_jobs(self) -> None:
        self._result.jobs, running = await jobs.remove(self._keeper, self._census, self._dry_run)
        if running:
            self._fail(f"the job {running[0]} is still running; repeat this once it has ended")

    async def _tell_plugins(self) -> None:
        """The subject's own name goes with the first part, whether or not it has any session."""
        whom = self._census.whom
        parts = ([life.key for life in lives] for lives in self._census.pages())
        first = filter(None, [whom.session_key, *next(parts, [])])
        await self._tell_of_part(
            Subject(whom.principal, tuple(dict.fromkeys(first)), dict(whom.attrs))
        )
        for keys in parts:
            await self._tell_of_part(Subject(None, tuple(dict.fromkeys(keys))))

    async def _tell_of_part(self, subject: Subject) -> None:
        keeper, generation, result = self._keeper, self._generation, self._result
        counts = await plugins.remove_keys(keeper, generation, subject, dry_run=self._dry_run)
        if not self._dry_run:
            removed, failures = await plugins.ask(keeper, generation, subject)
            counts += removed
            result.failures += [failure for failure in failures if failure not in result.failures]
        result.plugins = dict(Counter(result.plugins) + counts)

    async def _remove_sessions(self, lives: list[Life]) -> None:
        engine, result = self._engine, self._result
        work = partial(self._delete, lives)
        reads = [name for life in lives for name in ending.reads(life.key)]
        deleted = await (work(engine.view()) if self._dry_run else engine.write(work, reads))
        result.sessions, result.messages = (
            result.sessions + len(deleted),
            result.messages + sum(deleted.values()),
        )
        if self._census.whom.session_key is None:
            result.shared += [life.key for life in lives if life.shared]
            del result.shared[MAX_LISTED:]
        if not self._dry_run:
            ended = await ending.finish(self._keeper, self._generation, "delete", deleted)
            result.failures += ended.failures[: max(0, MAX_LISTED - len(result.failures))]

    async def _delete(self, lives: list[Life], draft: Draft) -> dict[str, int]:
        """Return the sessions that still existed, each with its number of messages."""
        deleted = {}
        draft.put(layout.LAST_ERASURE, self._keeper.clock.now())
        for life in lives:
            session = await sessions.find(draft, life.key)
            if session is not None and session.uid == life.uid:
                head = await draft.get(layout.transcript_root(session), TranscriptHead)
                deleted[life.key] = head.count if head else 0
                await ending.delete(draft, life.key, session, leave_trace=False)
            purge.schedule(draft, layout.callers_root(life.uid))
            purge.schedule(draft, layout.all_tickets(life.uid))
            await _forget_import(life.key, life.uid, draft)
        return deleted

    async def _remove_approvals(self) -> None:
        async for page in self._engine.reader.pages(layout.APPROVALS):
            entries = (
                layout.decode(key, record.value, ledger.Entry) for key, record in page.items()
            )
            ids = [
                entry.approval.id
                for entry in entries
                if self._census.covers(entry.approval, entry.ticket.split("/")[1])
            ]
            if not self._dry_run:
                kinds = layout.APPROVALS, layout.PENDING, layout.EDITS, layout.GRANTS
                await purge.delete(self._engine, [kind + id for id in ids for kind in kinds])
            self._result.approvals += len(ids)

    async def _remove_decisions(self) -> None:
        reader, ids = self._engine.reader, set[str]()
        trimmed = await self._engine.view().get(layout.TRIMMED, datetime)
        async for page in log.Search(reader):
            decisions, acts, old_reports = set[str](), set[str](), set[str]()
            for entry in page:
                call = outline_of(entry)
                if call.entry == "report":
                    if trimmed and entry.id < id_floor(trimmed + timedelta(milliseconds=1)):
                        old_reports.add(entry.id)
                elif self._census.covers(call, call.session_uid):
                    (decisions if call.is_decision else acts).add(entry.id)
            if not isinstance(reader.store, ErasableStore):
                if decisions or acts:
                    return self._fail(_CANNOT_REMOVE)
                continue
            self._result.decisions += len(decisions - ids)
            ids |= decisions | acts | await self._without_decision(old_reports)
            if len(ids) >= PAGE:
                await self._remove_entries(ids)
                ids = set()
        return await self._remove_entries(ids)

    async def _without_decision(self, ids: set[str]) -> set[str]:
        """A prune can leave a report behind. Nothing says whose it is, and nothing shows it."""
        entries = await log.entries_of(self._engine.reader, list(ids))
        return ids - {entry.id for entry in entries if outline_of(entry).is_decision}

    async def _remove_entries(self, ids: set[str]) -> None:
        if ids and not self._dry_run:
            # The memos go first: only its decision says whose a memo is.
            await purge.delete(self._engine, [layout.MEMOS + id for id in ids])
            await log.remove(self._engine.reader, list(ids))
            await purge.delete(self._engine, [layout.REPORTS + id for id in ids])

    def _fail(self, why: str) -> None:
        self._result.failures.append(CleanupFailure(None, "session-store", why))


async def _forget_import(key: str, uid: str | None, draft: Draft) -> None:
    """The receipt has the key in its name. A digest still keeps an import from undoing this."""
    receipt = await draft.get(layout.RECEIPTS + key, Receipt)
    if receipt is not None and uid in (None, receipt.uid):
        draft.delete(layout.RECEIPTS + key)
        draft.put(layout.ERASED + layout.digest(key), True)
