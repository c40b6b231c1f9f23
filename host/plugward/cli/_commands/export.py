"""`plugward export`."""

from pathlib import Path
from typing import Annotated

from plugward.cli import _output
from plugward.cli._commands.import_ import counted, warn
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    synchronous,
)
from plugward.cli._parser import Argument, Commands, Option


def register(app: Commands) -> None:
    group = app.add_group("export", "Write sessions out for OpenClaw.")
    group.add(openclaw)


@synchronous
async def openclaw(
    folder: Annotated[Path, Argument(metavar="DIR", help="The state folder to write.")],
    force: Annotated[bool, Option("--force", help="Replace files that differ.")] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write every session as OpenClaw's sessions.json, with JSONL transcripts."""
    from plugward.openclaw import export_openclaw

    async with host_for(config, store, plugins=False) as host:
        report = await export_openclaw(host, folder, force=force, progress=_output.progress)
    if as_json:
        _output.dump(report)
        return
    for notice in report.notices:
        warn(notice)
    _output.line(
        f"Exported {counted(report.sessions, 'session')} with {counted(report.messages, 'message')}"
        f" to {folder}: {counted(report.files_written, 'file')} written,"
        f" {report.files_unchanged:,} unchanged."
    )
