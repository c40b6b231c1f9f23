"""`plugward import`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from plugward.cli import _output
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    synchronous,
)
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import Host
from plugward.sdk import NotFoundError

if TYPE_CHECKING:
    from plugward.openclaw import ImportReport, Notice

DryRun = Annotated[bool, Option("--dry-run", help="Say what would happen; write nothing.")]
RestoreDeleted = Annotated[
    bool,
    Option("--restore-deleted", help="Bring back sessions that were imported, then deleted."),
]

_MOST_ROWS = 20


def register(app: Commands) -> None:
    group = app.add_group("import", "Bring in sessions from OpenClaw, pi, Claude Code or Codex.")
    for command in (openclaw, transcript):
        group.add(command)


@synchronous
async def openclaw(
    folder: Annotated[Path, Argument(metavar="DIR", help="Such as ~/.openclaw.")],
    dry_run: DryRun = False,
    restore_deleted: RestoreDeleted = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    """Import OpenClaw's sessions, with their plugin state and transcripts.

    DIR is only read. Another run adds what is new, and keeps what has changed here.
    """
    from plugward.openclaw import import_openclaw

    async with _host(config, store, dry_run) as host:
        report = await import_openclaw(
            host,
            folder,
            dry_run=dry_run,
            restore_deleted=restore_deleted,
            progress=_output.progress,
        )
    return _conclude(report, as_json)


@synchronous
async def transcript(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="JSONL transcripts.")],
    agent: Annotated[str, Option(metavar="ID", help="The agent that gets them.")] = "main",
    owner: Annotated[
        bool, Option("--owner", help="Vouch that the owner wrote every human turn.")
    ] = False,
    dry_run: DryRun = False,
    restore_deleted: RestoreDeleted = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    """Import transcripts of OpenClaw, pi, Claude Code or Codex, each as a session.

    Owner flags in a file count for nothing. Without --owner, no message is trusted.
    """
    from plugward.openclaw import import_transcripts

    async with _host(config, store, dry_run) as host:
        report = await import_transcripts(
            host,
            files,
            agent=agent,
            owner=owner,
            dry_run=dry_run,
            restore_deleted=restore_deleted,
            progress=_output.progress,
        )
    return _conclude(report, as_json)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def warn(notice: "Notice") -> None:
    line = "" if notice.line is None else f", line {notice.line}"
    times = f" ({notice.count:,} in all)" if notice.count > 1 else ""
    _output.note(f"warning: {notice.source}{line}: {notice.message}{times}")


def _host(config: Path | None, store: str | None, dry_run: bool) -> Host:
    try:
        return host_for(config, store, plugins=False, create=not dry_run)
    except NotFoundError:  # a real run would create the store
        return host_for(config, ":memory:", plugins=False)


def _conclude(report: "ImportReport", as_json: bool) -> int:
    if as_json:
        _output.dump(report)
    else:
        _summarise(report)
    for refusal in report.refused:
        _output.error(refusal.message)
    return 1 if report.refused else 0


def _summarise(report: "ImportReport") -> None:
    for notice in report.notices:
        warn(notice)
    if report.more_notices:
        _output.note(f"warning: and {report.more_notices:,} more")
    if report.refused and not report.sessions:
        return
    if len(report.sessions) <= _MOST_ROWS:
        rows = ([s.key, s.outcome, f"{s.messages:,}"] for s in report.sessions)
        _output.table(["session", "outcome", "new messages"], rows)
    outcomes = Counter(session.outcome for session in report.sessions)
    detail = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())
    _output.line(counted(len(report.sessions), "session") + (f": {detail}." if detail else "."))
    _output.line(
        f"{'Would add' if report.dry_run else 'Added'} {counted(report.messages, 'message')}"
        f" and {counted(report.other_events, 'other event')}; {report.known:,} already there,"
        f" {counted(report.skipped_lines, 'line')} skipped."
    )
    if report.dry_run:
        _output.line("This was a dry run: nothing was written.")
