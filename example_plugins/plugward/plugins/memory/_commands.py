"""`plugward memory ...`."""

from pathlib import Path
from typing import Annotated

from plugward.plugins.memory._memory import Memory
from plugward.plugins.memory._options import Settings
from plugward.plugins.memory._results import (
    BackfillResult,
    ForgetResult,
    Hit,
    PromoteResult,
    RebuildResult,
)
from plugward.sdk import CommandContext, PluginApi, UsageError

Agent = Annotated[str | None, "The agent's id. Default: the `agent` setting."]

REASONS = {
    "not_owner": "not marked as the owner's; see `owner=True`, or `import transcript --owner`",
    "untrusted_turn": "replies outside a turn of the owner's",
    "tainted": "marked as tainted",
    "internal_system": "sent by the runtime",
    "inter_session": "sent by another session",
    "other_role": "tool output, or another role than user and assistant",
    "no_text": "without text",
    "automated": "heartbeats, cron prompts and other notices",
    "own_output": "quotes of the memory's own output",
    "too_short": "too short",
    "bad_timestamp": "on no day of the calendar",
    "duplicate": "the same words at the same moment",
    "out_of_range": "outside --from and --to",
    "already_read": "dealt with by an earlier --apply",
    "already_staged": "staged by another run",
    "already_in_diary": "on days that have their REM preview",
    "forgotten": "of forgotten sessions",
    "foreign_file": "in archive files, which are never trusted; see `import transcript --owner`",
    "not_a_message": "other records in archive files",
    "unreadable_line": "lines of archive files that are not JSON objects",
}


def register(api: PluginApi[Settings], memory: Memory) -> None:
    @api.command("session-backfill", description="Turn past sessions into memory, or preview it.")
    async def session_backfill(
        ctx: CommandContext,
        files: Annotated[list[Path] | None, "More files for --archive-files."] = None,
        *,
        agent: Agent = None,
        apply: Annotated[bool, "Stage every candidate, and write the diary."] = False,
        rem: Annotated[bool, "Write one batch's reflections to the diary only."] = False,
        rollback: Annotated[bool, "Undo all the agent's backfill. MEMORY.md stays."] = False,
        from_: Annotated[str | None, "The first day, as YYYY-MM-DD."] = None,
        to: Annotated[str | None, "The last day, as YYYY-MM-DD."] = None,
        limit_days: Annotated[int | None, "The most days in each batch. Default: 92."] = None,
        timezone: Annotated[str | None, "An IANA name. Default: the `timezone` setting."] = None,
        archive_files: Annotated[list[Path] | None, "Only count this foreign transcript."] = None,
    ) -> BackfillResult:
        if files and not archive_files:
            raise UsageError(f"unexpected argument {str(files[0])!r}; see --help")
        result = await memory.session_backfill(
            agent=agent,
            apply=apply,
            rem=rem,
            rollback=rollback,
            from_=from_,
            to=to,
            limit_days=limit_days,
            timezone=timezone,
            archive_files=[*(archive_files or ()), *(files or ())],
            progress=ctx.progress,
        )
        _show_backfill(ctx, result)
        return result

    @api.command("search", description="Search an agent's memory.")
    async def search(
        ctx: CommandContext,
        query: Annotated[list[str], "Plain words, in any language."],
        *,
        agent: Agent = None,
        limit: Annotated[int, "The most hits to show."] = 10,
    ) -> list[Hit]:
        hits = await memory.search(" ".join(query), agent=agent, limit=limit)
        for hit in hits:
            ctx.print(f"{hit.day}  {hit.session_key}#{hit.seq}  {hit.role}  {hit.score:.2f}")
            ctx.print(f"  {hit.text}")
        if not hits:
            ctx.print("No hits. Only what `session-backfill --apply` has staged is searched.")
        return hits

    @api.command(
        "promote", description="Add what keeps being recalled to MEMORY.md, or preview it."
    )
    async def promote(
        ctx: CommandContext,
        *,
        agent: Agent = None,
        apply: Annotated[bool, "Write MEMORY.md."] = False,
        limit: Annotated[int, "The most entries to promote."] = 10,
        min_score: Annotated[float, "The lowest score that passes, from 0 to 1."] = 0.75,
        min_queries: Annotated[int, "How many different queries must have found it."] = 3,
    ) -> PromoteResult:
        result = await memory.promote(
            agent=agent, apply=apply, limit=limit, min_score=min_score, min_queries=min_queries
        )
        _show_promotions(ctx, result)
        return result

    @api.command("forget", description="Remove a session from memory, for good.")
    async def forget(
        ctx: CommandContext, *, session: Annotated[str, "The session's key."]
    ) -> ForgetResult:
        result = await memory.forget(session, progress=ctx.progress)
        ctx.print(
            f"Forgot {session}: passages={result.removed_passages}"
            f" staged={result.removed_staged_entries} diary={result.removed_diary_entries}"
            f" promoted={result.removed_promotions}"
        )
        return result

    @api.command("rebuild", description="Make this machine's index and diary anew from the store.")
    async def rebuild(ctx: CommandContext, *, agent: Agent = None) -> RebuildResult:
        result = await memory.rebuild(agent=agent, progress=ctx.progress)
        ctx.print(
            f"Rebuilt {result.agent_id}: indexed={result.indexed_passages}"
            f" diary_written={result.written_diary_entries}"
            f" diary_removed={result.removed_diary_entries}"
        )
        return result


def _show_backfill(ctx: CommandContext, result: BackfillResult) -> None:
    if removed := result.rollback:
        ctx.print(
            f"Rolled back {result.agent_id}: staged={removed.removed_staged_entries}"
            f" diary={removed.removed_diary_entries}"
        )
        return
    rows = [(day.day, day.candidate_count, day.top_candidates[0]) for day in result.days]
    ctx.table(["day", "candidates", "earliest"], rows)
    ctx.print(
        f"batches={result.batch_count} days={len(result.days)}"
        f" candidates={result.candidate_count} staged={result.staged_entries}"
    )
    if not result.candidate_count:
        ctx.print("No new candidates.")
    if not result.session_count:
        ctx.print(f"No session has a key that starts with agent:{result.agent_id}:")
    for reason, count in result.skipped.items():
        ctx.print(f"Skipped {count:,} {reason}: {REASONS[reason]}")
    for kind, count in result.skipped_sessions.items():
        if kind == "no_agent":
            ctx.print(f"Skipped {count:,} sessions as {kind}: their key is not agent:<id>:<name>")
        else:
            ctx.print(f"Skipped {count:,} of {result.session_count:,} sessions as {kind}")
    if result.remaining_count:
        ctx.print(f"This is one batch; {result.remaining_count:,} more candidates follow it.")
    if result.rem:
        ctx.print(f"Wrote {result.written_diary_entries} diary entries, and staged nothing.")
    elif not result.applied:
        ctx.print("Dry run; use --apply to stage candidates.")


def _show_promotions(ctx: CommandContext, result: PromoteResult) -> None:
    rows = [(f"{p.score:.2f}", p.recalls, p.queries, p.day, p.text) for p in result.promotions]
    ctx.table(["score", "recalls", "queries", "day", "text"], rows)
    for reason, count in result.skipped.items():
        ctx.print(f"Skipped {count:,} {reason}")
    if not rows:
        ctx.print("Nothing is due. An entry is due once different searches keep finding it.")
    elif result.applied:
        ctx.print(f"Promoted {len(rows)} to {result.path}")
    else:
        ctx.print(f"Dry run; use --apply to write {result.path}")
