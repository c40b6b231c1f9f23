"""`plugward hook`: its help and its usage errors. A well-formed command does not come this way."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from plugward.cli._common import AttrOption, StoreOption, new_app
from plugward.cli._hook import client


def register(app: typer.Typer) -> None:
    hooks = new_app("Guard an agent that runs a command around each tool call.")
    for agent in client.AGENTS:
        hooks.command(agent)(_command(agent))
    app.add_typer(hooks, name="hook")


def _command(agent: str) -> Callable[..., None]:
    def hook(
        session: Annotated[
            str | None, typer.Option(metavar="KEY", help="Use this session instead of the agent's.")
        ] = None,
        principal: Annotated[str | None, typer.Option(metavar="NAME", help="Who calls.")] = None,
        attr: AttrOption = None,
        wait: Annotated[
            float,
            typer.Option(metavar="SECONDS", min=0, help="How long a call waits for approval."),
        ] = 30,
        deadline: Annotated[
            float,
            typer.Option(
                metavar="SECONDS", min=0, max=client.MAX_SECONDS, help="Block after this long."
            ),
        ] = client.DEFAULT_DEADLINE,
        config: Annotated[
            Path | None,
            typer.Option(metavar="FILE", help="Default: plugward.toml in the agent's project."),
        ] = None,
        store: StoreOption = None,
    ) -> None:
        """Answer one event before or after a tool, from standard input.

        Any failure blocks the call, or withholds its output. Keep --deadline below the hook's
        timeout. `plugward install` writes this command into an agent's settings.
        """
        who = {"session": session, "principal": principal, "attr": attr or []}
        where = {"config": config and str(config), "store": store}
        client.run(agent, who | where | {"wait": wait, "deadline": deadline})

    return hook
