"""`plugward init`."""

import enum
import os
import shlex
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from plugward.cli import _output
from plugward.cli._common import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption, cases_beside
from plugward.cli._parser import Commands, Option
from plugward.sdk import UsageError
from plugward.stores import is_path


class Preset(enum.StrEnum):
    basic = "basic"
    coding = "coding"


_NEXT = {
    Preset.basic: (
        """check pay '{"amount": 3}' --session demo""",
        "check delete_file --session demo",
        "approvals list",
        "test",
    ),
    Preset.coding: ("install claude-code", "test"),
}


def register(app: Commands) -> None:
    app.add(init)


def init(
    preset: Annotated[
        Preset, Option(help="What to start from. `coding` guards a coding agent.")
    ] = Preset.basic,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a plugward.toml to start from, and a first test of it."""
    path, cases, store = config or DEFAULT_CONFIG, cases_beside(config), store or "plugward.db"
    mode = 0o666 if is_path(store) else 0o600  # a URL may hold a password
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=mode)) as file:
            file.write(_text_of(f"{preset}.toml").replace('"plugward.db"', _output.brief(store)))
        with suppress(FileExistsError), cases.open("x", encoding="utf-8") as file:
            file.write(_text_of(f"{preset}.test.toml"))
        if preset is Preset.coding and is_path(store):
            _keep_out_of_git(path.parent, Path(store).name)
    except FileExistsError:
        raise UsageError(f"{path} already exists, and was left as it is") from None
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
    if as_json:
        _output.dump({"config": str(path), "cases": str(cases)})
        return
    _output.line(f"Wrote {path}. Try it:")
    for words in _NEXT[preset]:
        where = f" --config {shlex.quote(str(config))}" if config else ""
        _output.line(f"  plugward {words}{where}")


def _text_of(name: str) -> str:
    return files("plugward.cli").joinpath("_presets", name).read_text(encoding="utf-8")


def _keep_out_of_git(folder: Path, name: str) -> None:
    """The agent's next `git add .` would commit the store, with its record of every command."""
    if any((top / ".git").exists() for top in (folder.absolute(), *folder.absolute().parents)):
        with (folder / ".gitignore").open("a+b") as file:
            file.seek(0)
            before, line = file.read(), os.fsencode(f"{name}*")
            if line not in before.splitlines():
                file.write(b"\n" * (before[-1:] not in b"\n") + line + b"\n")
