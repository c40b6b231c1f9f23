"""`plugward mcp-proxy`: guard an MCP server."""

import os
import re
import shutil
from typing import Annotated

import click

from plugward.cli._common import (
    DEFAULT_CONFIG,
    AttrOption,
    ConfigOption,
    StoreOption,
    parse_attrs,
    synchronous,
)
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import Host
from plugward.sdk import NotFoundError


def register(app: Commands) -> None:
    # What follows the command's first word is the command's, with or without `--`.
    app.add(mcp_proxy).allow_interspersed_args = False


@synchronous
async def mcp_proxy(
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND...", help="What starts the server.")
    ] = None,
    url: Annotated[
        str | None,
        Option("--url", metavar="URL", help="A remote server, in place of a command."),
    ] = None,
    header: Annotated[
        list[str] | None,
        Option(metavar="'NAME: TEXT'", help="For --url. ${VARIABLE} comes from the environment."),
    ] = None,
    session: Annotated[str, Option(metavar="KEY", help="The session.")] = "mcp-proxy",
    principal: Annotated[str | None, Option(metavar="NAME", help="Who calls.")] = None,
    attr: AttrOption = None,
    wait: Annotated[
        float, Option(metavar="SECONDS", min=0, help="How long a call waits for approval.")
    ] = 30,
    offer_tools: Annotated[
        bool, Option("--offer-tools", help="Add the plugins' tools to the server's.")
    ] = False,
    hide_tools: Annotated[
        bool, Option("--hide-tools", help="List only the tools that the caller may ever use.")
    ] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
) -> int:
    """Stand in for an MCP server: check its tool calls, and pass on everything else."""
    from plugward.adapters import Caller
    from plugward.adapters._mcp_proxy import proxy

    if not session.strip():
        raise click.BadParameter("is blank", param_hint="--session")
    if bool(command) == (url is not None) or (header and url is None):
        raise click.BadParameter("give either a COMMAND, or --url with any --header")
    if url is not None and not re.fullmatch(r"https?://[^\s/?#]+(?<![\[:])([/?]\S*)?", url):
        raise click.BadParameter("must be an http:// or https:// URL", param_hint="--url")
    headers = dict(map(_header, header or ()))
    if command and shutil.which(command[0]) is None:
        raise NotFoundError(f"there is no program {command[0]!r}")
    host = Host.from_config(config or DEFAULT_CONFIG, store=store)
    caller = Caller(session, principal, attrs=parse_attrs(attr))
    return await proxy(
        host,
        command or url or "",
        caller,
        wait=wait,
        offer_tools=offer_tools,
        hide_tools=hide_tools,
        headers=headers,
    )


def _header(written: str) -> tuple[str, str]:
    """No error quotes a value, which is most likely a secret."""

    def variable(found: re.Match[str]) -> str:
        if not (value := os.environ.get(found[1], "").strip()):
            raise click.BadParameter(f"the variable {found[1]} is not set", param_hint="--header")
        return value

    name, colon, text = (part.strip() for part in written.partition(":"))
    if not (colon and re.fullmatch(r"[A-Za-z0-9_-]+", name)):
        example = "write it as 'Authorization: Bearer ${TOKEN}'"
        raise click.BadParameter(example, param_hint="--header")
    value = re.sub(r"\$\{(\w+)\}", variable, text)
    if not (value.isascii() and value.isprintable()):
        raise click.BadParameter(f"{name} must be one line of ASCII", param_hint="--header")
    return name, value
