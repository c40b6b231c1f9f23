"""`plugward uninstall`."""

from contextlib import suppress
from pathlib import Path

from plugward.cli import _output
from plugward.cli._commands.install import AgentArgument, DryRunOption, change, glance_at
from plugward.cli._common import JsonOption
from plugward.cli._hook.settings import AGENTS, without_ours
from plugward.cli._parser import Commands
from plugward.sdk import UsageError


def register(app: Commands) -> None:
    app.add(uninstall)


def uninstall(
    agent: AgentArgument, dry_run: DryRunOption = False, as_json: JsonOption = False
) -> None:
    """Take the hook out of a coding agent's settings. The config and the store stay."""
    change(agent, lambda hooks: without_ours(hooks, agent), dry_run, as_json)
    if top := next((folder for folder in Path.cwd().parents if _has_hook(folder, agent)), None):
        _output.note(f"warning: the hook is still installed in {top}; run this there to remove it")


def _has_hook(folder: Path, agent: str) -> bool:
    hooks = glance_at(folder / AGENTS[agent].file).get("hooks")
    with suppress(UsageError):  # it is inside a command of the user's own
        return isinstance(hooks, dict) and without_ours(hooks, agent) != hooks
    return False
