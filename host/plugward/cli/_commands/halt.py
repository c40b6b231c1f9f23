"""`plugward halt`."""

from typing import Annotated

import click

from plugward.cli import _output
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
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import Halt
from plugward.sdk import UsageError
from plugward.stores import MemoryStore


def register(app: Commands) -> None:
    app.add(halt)


@synchronous
async def halt(
    reason: Annotated[str | None, Argument(help="What the agents are told.")] = None,
    tool: Annotated[list[str] | None, Option(metavar="GLOB", help="Only these tools.")] = None,
    principal: Annotated[str | None, Option(metavar="NAME", help="Only this caller.")] = None,
    attr: AttrOption = None,
    only_list: Annotated[bool, Option("--list", help="Show the halts in force.")] = False,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Deny every call on every worker, or those that match, until `plugward resume`."""
    if only_list and (reason or tool or principal or attr):
        raise click.BadParameter("--list halts nothing, so it takes no reason or filter")
    # `create`, or with no store yet the halt would go to one in memory, and hold nowhere.
    create = store is None and not only_list
    async with host_for(config, store, plugins=False, create=create) as host:
        if not only_list:
            if isinstance(host.store, MemoryStore):
                raise UsageError("no worker shares a store in memory, so this would halt nothing")
            await host.fleet.halt(
                reason or "no reason was given",
                by=operator_name(by),
                tools=tool or (),
                principal=principal,
                attrs=parse_attrs(attr),
            )
        show(await host.fleet.halts(), as_json)


def show(halts: list[Halt], as_json: bool) -> None:
    if as_json:
        _output.dump(halts)
        return
    rows = ([h.id, _output.when(h.at), h.by, h.scope, h.reason] for h in halts)
    _output.table(["id", "since", "by", "halted", "reason"], rows, empty="Nothing is halted.")
