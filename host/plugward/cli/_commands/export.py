"""`plugward export`."""

from pathlib import Path
from typing import Annotated

import typer

from plugward.cli import _output
from plugward.cli._commands.import_ import counted, warn
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    new_app,
    synchronous,
)


def register(app: typer.Typer) -> None:
    group = new_app("Write sessions out for OpenClaw.")
    group.command()(openclaw)
    app.add_typer(group, name="export")


@synchronous
async def openclaw(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The state folder to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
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
