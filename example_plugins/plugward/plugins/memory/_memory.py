"""The plugin's library calls, which the tool and the commands also use."""

from collections import Counter
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Unpack

from anyio import to_thread

from plugward.plugins.memory import _archives, _recall, _schedule
from plugward.plugins.memory._agents import agent_of, check_agent, slug, survey
from plugward.plugins.memory._embedder import Embedder
from plugward.plugins.memory._mirror import MEMORY
from plugward.plugins.memory._options import (
    BackfillOptions,
    Scope,
    Settings,
    check_count,
    check_modes,
    zone_named,
)
from plugward.plugins.memory._promotion import Gates
from plugward.plugins.memory._records import Entry, Ledger, Records
from plugward.plugins.memory._results import (
    BackfillResult,
    BatchOutcome,
    Continuation,
    ForgetResult,
    Hit,
    PromoteResult,
    RebuildResult,
    Removed,
)
from plugward.plugins.memory._run import Progress, Run
from plugward.plugins.memory._workspace import Workspace
from plugward.sdk import ConfigError, PluginApi, Subject, UsageError

MAX_HITS = 50
_MAX_BATCHES = 10_000
_MAX_PROMOTIONS = 1000
_AGENT = "{agent}"


class Memory:
    """`host.facade("memory")`. Where `agent` is left out, it is the one in the settings."""

    def __init__(self, api: PluginApi[Settings]) -> None:
        self._api, self._settings = api, api.settings
        self._records = Records.declare(api)
        api.on_erase(self._erase)
        self._zone = zone_named(api.settings.timezone)
        model = api.settings.model_source
        self._embedder = None if model is None else Embedder(model)
        if api.settings.schedule is not None:
            _schedule.register(api, api.settings.schedule, self._keep_current)

    async def session_backfill(
        self, *, progress: Progress | None = None, **options: Unpack[BackfillOptions]
    ) -> BackfillResult:
        """Preview the next batch or, with `apply`, stage batches until no candidate is left."""
        result = await self._backfill(options, progress, _MAX_BATCHES)
        if result.applied and result.remaining_count:
            raise UsageError(
                f"one run stages at most {_MAX_BATCHES:,} batches; they are kept, so run it again",
                code="over_limit",
            )
        return result

    async def session_backfill_batch(
        self, *, progress: Progress | None = None, **options: Unpack[BackfillOptions]
    ) -> BatchOutcome:
        """The same for one batch only. Each call reads all that is not staged yet."""
        result = await self._backfill(options, progress, 1)
        advanced = result.applied and result.candidate_count > 0
        return BatchOutcome(result, Continuation(advanced, result.remaining_count > 0))

    async def search(self, query: str, *, agent: str | None = None, limit: int = 10) -> list[Hit]:
        """The best passages first. A hit on a passage's own words counts towards its promotion."""
        run, limit = self._run(agent), _at_most(limit, MAX_HITS)
        return await _recall.search(run.ledger, run.mirror, query, limit, self._today())

    async def promote(
        self,
        *,
        agent: str | None = None,
        apply: bool = False,
        limit: int = 10,
        min_score: float = 0.75,
        min_queries: int = 3,
    ) -> PromoteResult:
        """Preview the entries that are due for `MEMORY.md` or, with `apply`, append them."""
        run, limit = self._run(agent), _at_most(limit, _MAX_PROMOTIONS)
        if not 0 <= min_score <= 1:
            raise UsageError("--min-score must be from 0 to 1")
        gates = Gates(min_score, check_count(min_queries, "--min-queries"))
        if run.ledger.agent != self._settings.agent and _AGENT not in str(self._settings.workspace):
            raise ConfigError(
                f"{MEMORY} in this workspace is read by the agent {self._settings.agent!r}; put"
                f" {_AGENT} in the `workspace` setting to give {run.ledger.agent!r} its own",
                code="shared_workspace",
            )
        if apply:
            async with run.exclusive():
                best, skipped = await _recall.rank(run.ledger, gates, limit)
                recalls = [recall for _, recall in best]
                await _recall.promote(run.ledger, run.workspace, recalls, self._today())
        else:
            await run.refuse_if_interrupted()
            best, skipped = await _recall.rank(run.ledger, gates, limit)
        return PromoteResult(
            agent_id=run.ledger.agent,
            path=str(run.workspace.folder / MEMORY),
            applied=apply,
            promotions=[_recall.describe(*pair) for pair in best],
            skipped=dict(skipped.most_common()),
        )

    async def forget(self, session_key: str, *, progress: Progress | None = None) -> ForgetResult:
        """Remove a session from the store, the index and the files, and from later backfills."""
        run = self._run(agent_of(session_key), progress)
        removal, changes = await run.remove(session_key)
        return ForgetResult(
            agent_id=run.ledger.agent,
            session_key=session_key,
            removed_passages=removal.passages,
            removed_staged_entries=removal.entries,
            removed_diary_entries=changes.removed + changes.replaced,
            removed_promotions=changes.demoted,
        )

    async def rebuild(
        self, *, agent: str | None = None, progress: Progress | None = None
    ) -> RebuildResult:
        """Make this machine's index, vectors and diary anew from the store."""
        run = self._run(agent, progress)
        changes, size = await run.rebuild()
        return RebuildResult(
            agent_id=run.ledger.agent,
            indexed_passages=size,
            written_diary_entries=changes.written + changes.replaced,
            removed_diary_entries=changes.removed,
        )

    async def entries(
        self, *, agent: str | None = None, after: str | None = None, limit: int = 100
    ) -> list[tuple[str, Entry]]:
        """One page of the staged entries, each with its key. Pass the last key as `after`."""
        root = self._ledger(agent).root
        return await self._records.entries.scan(root, after=after, limit=limit)

    async def _erase(self, subject: Subject) -> int:
        by_agent: dict[str, list[str]] = {}
        for key in subject.session_keys:
            with suppress(UsageError):  # such a session has no memory
                by_agent.setdefault(agent_of(key), []).append(key)
        removed = 0
        for agent, keys in by_agent.items():
            if self._settings.workspace is not None or (await self._ledger(agent).head()).id:
                removed += await self._run(agent).erase(keys)
        return removed

    async def _backfill(
        self, options: BackfillOptions, progress: Progress | None, max_batches: int
    ) -> BackfillResult:
        run = self._run(options.get("agent"), progress)
        check_modes(options)
        if options.get("rollback"):
            removal, changes = await run.remove(None)
            result = run.result()
            result.rollback = Removed(
                removed_diary_entries=changes.removed, removed_staged_entries=removal.entries
            )
            return result
        scope = await to_thread.run_sync(Scope.of, options, self._settings)  # it reads zone files
        foreign = await to_thread.run_sync(_archives.survey, options.get("archive_files", ()))
        if options.get("apply"):
            result = await run.apply(scope, max_batches)
        else:
            result = await (run.reflect(scope) if options.get("rem") else run.preview(scope))
        result.skipped = dict((Counter(result.skipped) + foreign).most_common())
        if strays := sum([agent is None async for agent, _ in survey(self._api.transcripts)]):
            result.skipped_sessions["no_agent"] = strays
        return result

    async def _keep_current(self, agent: str) -> None:
        scope = await to_thread.run_sync(Scope.of, BackfillOptions(), self._settings)
        await self._run(agent).apply(scope, _MAX_BATCHES)

    def _run(self, agent: str | None, progress: Progress | None = None) -> Run:
        if self._settings.workspace is None:
            raise ConfigError(
                "the memory plugin needs a folder for its files; set `workspace` in its settings",
                code="no_workspace",
            )
        ledger = self._ledger(agent)
        folder = Path(str(self._settings.workspace).replace(_AGENT, slug(ledger.agent)))
        return Run(ledger, Workspace(folder, ledger.agent), self._embedder, progress)

    def _ledger(self, agent: str | None) -> Ledger:
        agent = self._settings.agent if agent is None else check_agent(agent)
        return Ledger(self._api, self._records, agent)

    def _today(self) -> date:
        return self._api.now().astimezone(self._zone).date()


def _at_most(limit: int, most: int) -> int:
    if check_count(limit, "--limit") > most:
        raise UsageError(f"--limit must be at most {most}", code="over_limit")
    return limit
