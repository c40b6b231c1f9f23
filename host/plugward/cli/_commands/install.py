"""`plugward install`: put the hook into a coding agent's settings for this project."""

import difflib
import enum
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from plugward.cli import _jsonc, _output
from plugward.cli._common import DEFAULT_CONFIG, ConfigOption, JsonOption, no_config, synchronous
from plugward.cli._hook.settings import AGENTS, Hooks, with_ours
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import Host
from plugward.sdk import UsageError
from plugward.sdk.text import decode

AgentName = enum.StrEnum("AgentName", {name: name for name in AGENTS})  # type: ignore[misc]
AgentArgument = Annotated[AgentName, Argument(help="Whose settings to change.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Only show what would change.")]


def register(app: Commands) -> None:
    app.add(install)


@synchronous
async def install(
    agent: AgentArgument,
    dry_run: DryRunOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Guard a coding agent in this project. Your other settings and hooks stay as they are.

    It edits .claude/settings.json, .codex/hooks.json or .gemini/settings.json. An entry of ours
    that is already there keeps its options.
    """
    if config is None and not DEFAULT_CONFIG.exists():
        raise no_config("run `plugward init --preset coding`")
    # With a config that does not load, the hook would block every call.
    async with Host.from_config(config or DEFAULT_CONFIG, store=":memory:", background=False):
        pass
    path = str(config) if config else None
    change(agent, lambda old: with_ours(old, agent, _program(), path), dry_run, as_json)
    if off := next(filter(_switches_us_off, _settings_files(agent)), None):
        _output.note(f"warning: {off} switches this hook off, so nothing is guarded yet")
    elif not (dry_run or as_json):
        _output.line(AGENTS[agent].advice)


def change(agent: str, edit: Callable[[Hooks], Hooks], dry_run: bool, as_json: bool) -> None:
    """Edit the hooks in the agent's settings, and say so."""
    path = Path(AGENTS[agent].file)
    try:
        data = path.read_bytes() if path.exists() else b""
        settings = _jsonc.read(before := decode(data, "the file"))
        if not isinstance(hooks := settings.get("hooks") or {}, dict):
            raise UsageError('its "hooks" is not an object')
        edited = edit(hooks)
        after = before if edited == hooks else _jsonc.with_member(before, "hooks", edited)
        if after != before and not dry_run:
            _save(path, after, newline="\r\n" if b"\r\n" in data else "\n")
    except (UsageError, OSError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"{path} was left as it is: {why}") from None
    if as_json:
        _output.dump({"file": str(path), "changed": after != before, "hooks": edited})
    elif after == before:
        _output.line(f"{path} needs no change.")
    elif dry_run:
        lines = before.splitlines(), after.splitlines()
        for line in difflib.unified_diff(*lines, str(path), str(path), lineterm=""):
            _output.line(line)
    else:
        _output.line(f"Changed {path}.")


def _settings_files(agent: str) -> list[Path]:
    own = Path(AGENTS[agent].file)
    return [own, own.with_suffix(".local.json"), Path.home() / own]


def glance_at(path: Path) -> dict[str, Any]:
    """The settings in a file that we only warn about. One that cannot be read has none."""
    with suppress(OSError, UsageError):
        return _jsonc.read(decode(path.read_bytes(), str(path)))
    return {}


def _switches_us_off(path: Path) -> bool:
    match glance_at(path):
        case {"disableAllHooks": True} | {"hooksConfig": {"enabled": False}}:
            return True
        case {"hooksConfig": {"disabled": list(names)}}:
            return "plugward" in names
    return False


def _save(path: Path, text: str, newline: str) -> None:
    """In one step, since a running agent may read it at any moment."""
    if "".join(text.split()) == "{}" and not path.is_symlink():
        return path.unlink()
    path = path.resolve()
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.touch()
    if path.exists():
        shutil.copymode(path, draft)
    draft.write_text(text, encoding="utf-8", newline=newline)
    draft.replace(path)
    return None


def _program() -> str:
    """This installation, even if the agent is started outside its virtual environment. On a
    colleague's machine that folder is missing, and their own `plugward` is found."""
    script = Path(sys.argv[0]).absolute()
    folder = script.parent if script.stem == "plugward" else Path(sysconfig.get_path("scripts"))
    if sys.platform == "win32":
        return "plugward"
    return f'PATH={shlex.quote(str(folder))}:"$PATH" plugward'
