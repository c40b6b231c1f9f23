"""`plugward uninstall`."""

from contextlib import suppress
from pathlib import Path

from plugward.cli import _jsonc, _output
from plugward.cli._commands.install import AgentArgument, DryRunOption, change
from plugward.cli._common import JsonOption
from plugward.cli._hook.settings import AGENTS, without_ours
from plugward.cli._parser import Commands
from plugward.sdk import UsageError
from plugward.sdk.text import decode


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
    with suppress(OSError, UsageError):
        path = folder / AGENTS[agent].file
        hooks = _jsonc.read(decode(path.read_bytes(), str(path))).get("hooks")
        return isinstance(hooks, dict) and without_ours(hooks, agent) != hooks
    return False
