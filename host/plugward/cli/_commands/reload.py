"""`plugward reload`."""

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
from plugward.cli._parser import Commands, Option
from plugward.host import WorkerReload


def register(app: Commands) -> None:
    app.add(reload)


@synchronous
async def reload(
    everywhere: Annotated[bool, Option("--all", help="Every worker on the store.")] = False,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long to wait.")] = 30,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    """Have each worker read its own config again, and say who took it."""
    if not everywhere:
        raise click.BadParameter("add --all; to reload one server, use its console or /v1/reload")
    async with host_for(config, store, plugins=False) as host:
        results = await host.fleet.reload(by=operator_name(by), timeout=timeout)
    if as_json:
        _output.dump(results)
    else:
        columns = ["machine", "pid", "status", "configuration", "notes"]
        _output.table(columns, map(_row, results), empty="No worker is running on this store.")
    return int(any(result.status in ("failed", "no_answer") for result in results))


def _row(result: WorkerReload) -> list[object]:
    notes = [
        result.error,
        result.removed_guards and f"no longer guards: {', '.join(result.removed_guards)}",
        result.needs_restart and f"needs a restart for: {', '.join(result.needs_restart)}",
    ]
    worker, text = result.worker, "; ".join(str(note) for note in notes if note)
    return [worker.machine, worker.pid, result.status.replace("_", " "), worker.fingerprint, text]
