"""`plugward operators`."""

from typing import Annotated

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

Name = Annotated[str, Argument(metavar="NAME", help="As `approvers` and principals have it.")]


def register(app: Commands) -> None:
    group = app.add_group(
        "operators", "Give each person who answers approvals a token of their own."
    )
    group.add(add)
    group.add(list_operators, "list")
    group.add(remove)


@synchronous
async def add(
    name: Name,
    roles: Annotated[
        list[str] | None, Option("--role", metavar="NAME", help="Once for each role.")
    ] = None,
    admin: Annotated[bool, Option("--admin", help="They may also reload and run actions.")] = False,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a person, and print their token. It cannot be shown again."""
    by = operator_name(by)
    async with host_for(config, store, plugins=False, create=True) as host:
        token = await host.operators.add(name, roles=roles or (), admin=admin)
        await host.audit.record("add operator", by=by, detail=name)
    if as_json:
        _output.dump({"name": name.strip(), "token": token})
    else:
        _output.note(f"This is the token of {name}. It cannot be shown again.")
        _output.line(token)


@synchronous
async def list_operators(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """List the people who have a token."""
    async with host_for(config, store, plugins=False) as host:
        people = await host.operators.list()
    if as_json:
        _output.dump(people)
        return
    rows = (
        (
            p.name,
            ", ".join(p.roles),
            "everything" if p.admin else "answer",
            _output.when(p.added_at),
        )
        for p in people
    )
    _output.table(["name", "roles", "may", "added"], rows, empty="No operators.")


@synchronous
async def remove(
    name: Name,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a person's token, on every server at once. Their votes and standing grants stay."""
    by = operator_name(by)
    async with host_for(config, store, plugins=False) as host:
        await host.operators.remove(name)
        await host.audit.record("remove operator", by=by, detail=name)
    if as_json:
        _output.dump({"name": name})
    else:
        _output.line(f"Removed: {name}.")
