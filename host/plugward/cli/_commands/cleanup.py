"""`plugward cleanup`."""

from enum import StrEnum
from typing import Annotated

import click

from plugward.cli import _output
from plugward.cli._common import (
    ByOption,
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    operator_name,
    synchronous,
)
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import CleanupFailure, CleanupResult
from plugward.sdk.text import did_you_mean


class _Reason(StrEnum):
    disable = "disable"
    reset = "reset"
    delete = "delete"
    restart = "restart"


def register(app: Commands) -> None:
    app.add(cleanup)


@synchronous
async def cleanup(
    reason: Annotated[_Reason, Argument(metavar="disable|reset|delete|restart")],
    plugin: Annotated[str | None, Option(metavar="ID", help="Only this plugin.")] = None,
    session: Annotated[str | None, Option(metavar="KEY", help="Only this session.")] = None,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    """Remove plugin state. `restart` keeps the state, and only brings slots up to date."""
    if reason != "restart" and plugin is None and session is None:
        raise click.BadParameter("say whose state to remove, with --plugin, --session or both")
    async with host_for(config, store) as host:
        result = await host.cleanup(
            reason.value, plugin_id=plugin, session_key=session, by=operator_name(by)
        )
        loaded = [info.id for info in host.plugins]
    # Not an error: the state of a plugin that is gone can be removed too.
    if plugin is not None and plugin not in loaded and not result.sessions:
        _output.note(f"warning: no plugin {plugin!r} is loaded{did_you_mean(plugin, loaded)}")
    return conclude(result, f"Sessions changed: {result.sessions}.", as_json)


def conclude(result: CleanupResult, summary: str, as_json: bool) -> int:
    if as_json:
        _output.dump(result)
    else:
        _output.line(summary)
    return report_failures(result.failures)


def report_failures(failures: list[CleanupFailure]) -> int:
    """Returns the exit status."""
    for failure in failures:
        _output.error(f"{failure.plugin_id or 'the store'} ({failure.hook_id}): {failure.error}")
    return 1 if failures else 0
