"""`plugward new`."""

import pkgutil
import re
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import click

from plugward.cli import _commands, _from_example, _output
from plugward.cli._common import JsonOption
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import installed_plugins
from plugward.sdk import UsageError

# Named one by one, since installers and test runs leave files of their own in the template.
_FILES = (
    ".gitignore",
    "README.md",
    "plugward.toml",
    "pyproject.toml",
    "src/plugward_template/__init__.py",
    "src/plugward_template/py.typed",
    "tests/test_plugin.py",
)
_PLACEHOLDER = re.compile(r"plugward[_-]template|\btemplate\b")
_ID = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_-]{0,62}[A-Za-z0-9])?")


def register(app: Commands) -> None:
    app.add(new)


def new(
    folder: Annotated[
        Path, Argument(metavar="NAME", help="The folder to write, and the plugin's id.")
    ],
    example: Annotated[
        str | None,
        Option(
            "--from",
            metavar="EXAMPLE",
            help=f"Start from one of: {', '.join(_from_example.NAMES)}.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a plugin package to start from, with its tests.

    The plugin's id is the folder's name, less any "plugward-" in front. It may not be that of a
    bundled plugin or a command.
    """
    id = _plugin_id(folder)
    module = "plugward_" + re.sub(r"[_-]+", "_", id).lower()
    names = {"template": id, "plugward_template": module}
    names["plugward-template"] = module.replace("_", "-")

    def fill(text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: names[match[0]], text)

    texts = {name: (_folder("template") / name).read_text("utf-8") for name in _FILES}
    if example is not None:
        texts = _from_example.as_template(_folder("examples"), example, texts)
    files = {fill(name): fill(text) for name, text in texts.items()}
    _write(folder, files)
    if as_json:
        _output.dump({"folder": str(folder), "id": id, "module": module, "files": list(files)})
    else:
        _output.line(f"Wrote the plugin {id}. Its code is in {folder / 'src' / module}. Try it:")
        _output.line(f"  cd {shlex.quote(str(folder))} && pip install -e '.[test]' && pytest")


def _plugin_id(folder: Path) -> str:
    id = folder.absolute().name.removeprefix("plugward-")
    if not _ID.fullmatch(id):
        raise click.BadParameter(
            f"{id!r} must be up to 64 letters, digits, '-' or '_', with a letter or digit at each"
            " end",
            param_hint="NAME",
        )
    modules = pkgutil.iter_modules(_commands.__path__)
    if id in (module.name.rstrip("_").replace("_", "-") for module in modules):
        raise UsageError(f"`plugward {id}` is a command, and would hide the plugin's; rename it")
    if installed_plugins().get(id) == "bundled":
        raise UsageError(f"{id!r} is a bundled plugin, which would load instead; rename it")
    return id


def _folder(name: str) -> Path:
    """Inside this package in a wheel, and beside the bundled plugins in a source tree."""
    here = Path(__file__).resolve()
    packaged = here.parents[1] / f"_{name}"
    return packaged if packaged.is_dir() else here.parents[4] / "example_plugins" / name


def _write(folder: Path, files: dict[str, str]) -> None:
    """Fill a new or empty folder, or leave it as it was."""
    existed, ours = False, False
    try:
        existed = folder.exists()
        if existed and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{folder} already exists, and was left as it is")
        folder.mkdir(parents=True, exist_ok=existed)
        ours = True
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
    except OSError as error:
        if ours:
            _remove({folder / Path(name).parts[0] for name in files} if existed else {folder})
        raise UsageError(f"cannot write {folder}: {error.strerror}") from None


def _remove(paths: set[Path]) -> None:
    for path in paths:
        if path.is_file():
            path.unlink()
        else:
            shutil.rmtree(path, ignore_errors=True)
