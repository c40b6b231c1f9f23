"""`plugward mcp-proxy`: guard a stdio MCP server."""

import shutil
from typing import Annotated

import typer

from plugward.cli._common import (
    DEFAULT_CONFIG,
    AttrOption,
    ConfigOption,
    StoreOption,
    parse_attrs,
    synchronous,
)
from plugward.host import Host
from plugward.sdk import NotFoundError


def register(app: typer.Typer) -> None:
    # What follows the command's first word is the command's, with or without `--`.
    app.command("mcp-proxy", context_settings={"allow_interspersed_args": False})(mcp_proxy)


@synchronous
async def mcp_proxy(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="What starts the server.")
    ],
    session: Annotated[str, typer.Option(metavar="KEY", help="The session.")] = "mcp-proxy",
    principal: Annotated[str | None, typer.Option(metavar="NAME", help="Who calls.")] = None,
    attr: AttrOption = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long a call waits for approval.")
    ] = 30,
    offer_tools: Annotated[
        bool, typer.Option("--offer-tools", help="Add the plugins' tools to the server's.")
    ] = False,
    hide_tools: Annotated[
        bool, typer.Option("--hide-tools", help="List only the tools that the caller may ever use.")
    ] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
) -> int:
    """Stand in for a stdio MCP server: check its tool calls, and pass on everything else."""
    from plugward.adapters import Caller
    from plugward.adapters.mcp_proxy import proxy

    if not session.strip():
        raise typer.BadParameter("is blank", param_hint="--session")
    if shutil.which(command[0]) is None:
        raise NotFoundError(f"there is no program {command[0]!r}")
    host = Host.from_config(config or DEFAULT_CONFIG, store=store)
    caller = Caller(session, principal, attrs=parse_attrs(attr))
    return await proxy(
        host, command, caller, wait=wait, offer_tools=offer_tools, hide_tools=hide_tools
    )
