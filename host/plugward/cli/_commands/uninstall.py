"""`plugward uninstall`."""

from plugward.cli._commands.install import AgentArgument, DryRunOption, change
from plugward.cli._common import JsonOption
from plugward.cli._hook.settings import without_ours
from plugward.cli._parser import Commands


def register(app: Commands) -> None:
    app.add(uninstall)


def uninstall(
    agent: AgentArgument, dry_run: DryRunOption = False, as_json: JsonOption = False
) -> None:
    """Take the hook out of a coding agent's settings. The config and the store stay."""
    change(agent, lambda hooks: without_ours(hooks, agent), dry_run, as_json)
