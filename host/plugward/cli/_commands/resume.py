"""`plugward resume`."""

from typing import Annotated

from plugward.cli._commands.halt import show
from plugward.cli._common import (
    ByOption,
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    operator_name,
    synchronous,
)
from plugward.cli._parser import Argument, Commands


def register(app: Commands) -> None:
    app.add(resume)


@synchronous
async def resume(
    id: Annotated[str | None, Argument(help="The halt to lift. Default: all.")] = None,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Lift a halt, and show those that are still in force."""
    async with host_for(config, store, plugins=False) as host:
        await host.fleet.resume(id, by=operator_name(by))
        show(await host.fleet.halts(), as_json)
