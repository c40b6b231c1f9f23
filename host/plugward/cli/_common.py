"""What every command shares: its options, and the way to a host."""

import functools
import getpass
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ParamSpec

import anyio
import click

from plugward.cli._attrs import attrs_of, json_of
from plugward.cli._parser import Option
from plugward.host import Config, Host
from plugward.sdk import ConfigError, UsageError
from plugward.stores import is_path, store_at

P = ParamSpec("P")

DEFAULT_CONFIG = Path("plugward.toml")

ConfigOption = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="The config file. Default: plugward.toml here."),
]
StoreOption = Annotated[
    str | None,
    Option("--store", metavar="PATH|URL", help="Use this store instead of the config's."),
]
AttrOption = Annotated[
    list[str] | None,
    Option(
        "--attr", metavar="K=V", help="An attribute of the caller; K:=JSON for other than text."
    ),
]
ByOption = Annotated[
    str | None, Option("--by", metavar="NAME", help="Who acts. Default: your user name.")
]
JsonOption = Annotated[bool, Option("--json", help="Write JSON to standard output.")]


def synchronous(command: Callable[P, Awaitable[int | None]]) -> Callable[P, None]:
    """Let click call an async command. What the command returns is the exit status."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        sys.exit(anyio.run(lambda: command(*args, **kwargs)) or 0)

    return run


def read_config(config: Path | None, store: str | None, *, plugins: bool = True) -> Config | None:
    """The config that applies. There may be none only if `--store` is given."""
    if config is not None or DEFAULT_CONFIG.exists():
        return Config.read(config or DEFAULT_CONFIG, plugins=plugins)
    if store is None:
        raise no_config("run `plugward init`, or use --config")
    return None


def no_config(advice: str) -> ConfigError:
    """In a project's subfolder, `init` would start a second config with an empty store."""
    above = (folder for folder in Path.cwd().parents if (folder / DEFAULT_CONFIG).is_file())
    if top := next(above, None):
        return ConfigError(f"there is no {DEFAULT_CONFIG} here, but {top} has one; run this there")
    return ConfigError(f"there is no {DEFAULT_CONFIG} here; {advice}")


def cases_beside(config: Path | None) -> Path:
    path = config or DEFAULT_CONFIG
    return path.with_name(f"{path.stem}.test.toml")


def host_for(
    config: Path | None,
    store: str | None,
    *,
    plugins: bool = True,
    create: bool = False,
    upgrade: bool = True,
    background: bool = False,
) -> Host:
    """A host for one command.

    A command that does not need `plugins` works even while one is broken. Unless it may `create`
    the store, a missing one is an error, though the config's own file just reads as empty.
    """
    file = read_config(config, store, plugins=plugins)
    location = file.store if file and store is None else store or ""
    if not create and store is None and is_path(location) and not Path(location).exists():
        location = ":memory:"
    opened = store_at(location, create=create, upgrade=upgrade)
    if file is not None and plugins:
        return Host.from_config(file, store=opened, background=background)
    return Host(opened, records=file.records if file else None, background=background)


@contextmanager
def _as_bad_parameter(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise click.BadParameter(str(error), param_hint=name) from None


def parse_json(text: str, what: str) -> Any:
    with _as_bad_parameter(what):
        return json_of(text)


def parse_object(text: str, what: str) -> dict[str, Any]:
    if not isinstance(value := parse_json(text, what), dict):
        raise click.BadParameter(
            "must be a JSON object, such as '{\"amount\": 3}'", param_hint=what
        )
    return value


def parse_attrs(words: list[str] | None, option: str = "--attr") -> dict[str, Any]:
    with _as_bad_parameter(option):
        return attrs_of(words or ())


def operator_name(stated: str | None) -> str:
    """Ask before the act: some are recorded only afterwards, when it is too late to refuse."""
    if stated is not None:
        if not stated.strip():
            raise UsageError("the name in --by must not be blank")
        if len(stated.encode(errors="replace")) > 1024:
            raise UsageError("the name in --by is over the limit of 1,024 bytes", code="over_limit")
        return stated
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "operator"
