"""`plugward hook`: its help and its usage errors. A well-formed command does not come this way."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from plugward.cli._common import AttrOption, StoreOption
from plugward.cli._hook import client
from plugward.cli._parser import Commands, Option


def register(app: Commands) -> None:
    hooks = app.add_group("hook", "Guard an agent that runs a command around each tool call.")
    for agent in client.AGENTS:
        hooks.add(_command(agent), agent)


def _command(agent: str) -> Callable[..., None]:
    def hook(
        session: Annotated[
            str | None, Option(metavar="KEY", help="Use this session instead of the agent's.")
        ] = None,
        principal: Annotated[str | None, Option(metavar="NAME", help="Who calls.")] = None,
        attr: AttrOption = None,
        wait: Annotated[
            float | None,
            Option(
                metavar="SECONDS",
                min=0,
                help="How long a call waits for approval: at most three quarters of the deadline."
                ' Default: 30, or 0 under ask = "agent".',
            ),
        ] = None,
        deadline: Annotated[
            float,
            Option(metavar="SECONDS", min=0, max=client.MAX_SECONDS, help="Block after this long."),
        ] = client.DEFAULT_DEADLINE,
        config: Annotated[
            Path | None,
            Option(metavar="FILE", help="Default: plugward.toml in the agent's project."),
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
