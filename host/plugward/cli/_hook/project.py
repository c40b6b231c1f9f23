"""Which config and store an event belongs to, wherever the agent has gone."""

import os
from contextlib import suppress
from pathlib import Path

from plugward.host import Config
from plugward.stores import is_path

# Codex sets none, and starts a hook where its session began.
_FOLDER_VARIABLE = {"claude-code": "CLAUDE_PROJECT_DIR", "gemini": "GEMINI_PROJECT_DIR"}


def locate(hook: str, config: str | None, store: str | None) -> tuple[Path, Config, str]:
    """Go to the project's folder, and return that, its config, and its store's path or URL.

    A hook starts wherever the agent's last `cd` went, where a relative path would find another
    config, or a fresh store.
    """
    start = Path(os.environ.get(_FOLDER_VARIABLE.get(hook, "")) or ".").resolve()
    name = Path(config or "plugward.toml").expanduser()
    checkouts = _checkouts(start)

    def in_main(path: Path) -> Path:
        """A git worktree shares the store of its main checkout, and the config if it has none."""
        if checkouts and path.is_relative_to(checkouts[0]):
            return checkouts[1] / path.relative_to(checkouts[0])
        return path

    places = (
        (top, path) for top in (start, *start.parents) for path in (top / name, in_main(top / name))
    )
    top, path = next(((top, path) for top, path in places if path.exists()), (start, name))
    os.chdir(top)
    file = Config.read(path)
    location = store or file.store
    if is_path(location) and path.absolute().is_relative_to(top):
        shared = in_main(own := Path(location).expanduser().absolute())
        location = str(shared) if shared != own and in_main(path).exists() else location
    # A config in the home folder serves many projects, and must not make all of that one project.
    return start if Path.home().resolve().is_relative_to(top) else top, file, location


def _checkouts(start: Path) -> tuple[Path, Path] | None:
    """If this is in a worktree: its top, and that of the main checkout."""
    for top in (start, *start.parents):
        if (top / ".git").exists():
            with suppress(OSError):  # a folder, or a submodule's file
                own = top / _text(top / ".git").removeprefix("gitdir: ")
                common = (own / _text(own / "commondir")).resolve()
                return (top, common.parent) if common.name == ".git" else None
            break
    return None


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).strip()
