"""`plugward approvals`."""

from plugward.cli._commands.approvals._answering import allow, deny, grants, revoke, settle
from plugward.cli._commands.approvals._looking import describe_vote, list_approvals, show
from plugward.cli._parser import Commands

__all__ = ["describe_vote", "register"]


def register(app: Commands) -> None:
    group = app.add_group("approvals", "Answer the calls that wait for a person.")
    group.add(list_approvals, "list")
    for command in (show, allow, deny, settle, grants, revoke):
        group.add(command)
