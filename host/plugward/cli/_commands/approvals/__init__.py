"""`plugward approvals`."""

import typer

from plugward.cli._commands.approvals._answering import allow, deny, grants, revoke, settle
from plugward.cli._commands.approvals._looking import describe_vote, list_approvals, show
from plugward.cli._common import new_app

__all__ = ["describe_vote", "register"]


def register(app: typer.Typer) -> None:
    group = new_app("Answer the calls that wait for a person.")
    group.command("list")(list_approvals)
    for command in (show, allow, deny, settle, grants, revoke):
        group.command()(command)
    app.add_typer(group, name="approvals")
