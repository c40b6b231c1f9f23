"""`plugward erase`."""

from typing import Annotated

import click

from plugward.cli import _output
from plugward.cli._commands.cleanup import report_failures
from plugward.cli._common import (
    AttrOption,
    ByOption,
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    operator_name,
    parse_attrs,
    synchronous,
)
from plugward.cli._parser import Commands, Option
from plugward.host import Erased


def register(app: Commands) -> None:
    app.add(erase)


@synchronous
async def erase(
    principal: Annotated[
        str | None,
        Option(metavar="NAME", help="This caller, and every session it called in."),
    ] = None,
    session: Annotated[
        str | None, Option(metavar="KEY", help="This session and its descendants.")
    ] = None,
    attr: AttrOption = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    """Remove all that is kept about a principal, a session or an attribute. It cannot be undone."""
    if [principal, session, attr or None].count(None) != 2:
        raise click.BadParameter("give either --principal, --session or --attr")
    attrs = parse_attrs(attr)
    async with host_for(config, store) as host:
        result = await host.erase(principal, session, attrs, dry_run=dry_run, by=operator_name(by))
    if as_json:
        _output.dump(result)
    else:
        _describe(result)
    for id in sorted(set(result.unasked) - {failure.plugin_id for failure in result.failures}):
        _output.note(f"warning: {id} has keyed state, and no way to erase from it")
    if result.failures and not dry_run:
        _output.note("The erasure is not complete. Mend the cause, and run it again.")
    return report_failures(result.failures)


def _describe(result: Erased) -> None:
    kinds = "sessions", "messages", "approvals", "jobs", "decisions"
    rows = [(kind, f"{getattr(result, kind):,}") for kind in kinds]
    rows += [(f"kept by {id}", f"{count:,}") for id, count in result.plugins.items()]
    _output.table(["what", "would go" if result.dry_run else "erased"], rows)
    if result.shared:
        _output.line()
        _output.table(["sessions in which others have called too"], ([k] for k in result.shared))
