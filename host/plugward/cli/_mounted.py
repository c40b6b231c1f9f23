"""`plugward PLUGIN ...`: the commands that plugins contribute."""

import getpass
import inspect
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import anyio
import typer

from plugward.cli import _output
from plugward.cli._common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    new_app,
)
from plugward.host import Command, Config, Host, installed_plugins
from plugward.sdk import ConfigError, PluginError, PlugwardError, UsageError
from plugward.sdk.text import Secrets, did_you_mean, visible

_SHARED = {
    "config": (ConfigOption, None),
    "store": (StoreOption, None),
    "json": (JsonOption, False),
}


class _Terminal:
    """The SDK's `CommandContext`."""

    def __init__(self, as_json: bool) -> None:
        self.json = as_json
        self.interactive = sys.stdin is not None and sys.stdin.isatty()
        self.status = 0

    def print(self, line: str = "") -> None:
        if not self.json:
            _output.line(line)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if not self.json:
            _output.table(columns, rows)

    def warn(self, line: str) -> None:
        _output.note(f"warning: {line}")

    def fail(self) -> None:
        self.status = 1

    def progress(
        self, label: str, total: int | None = None
    ) -> AbstractContextManager[Callable[[int], None]]:
        return _output.progress(label, total)

    async def ask_secret(self, prompt: str) -> str:
        if not self.interactive:
            raise UsageError(f"there is no terminal at which to ask for {prompt}")
        return await _ask(getpass.getpass, f"{visible(prompt)}: ")

    async def confirm(self, prompt: str) -> bool:
        if not self.interactive:
            return False
        typer.echo(f"{visible(prompt)} [y/N] ", nl=False, err=True)
        return (await _ask(input, "")).strip().lower() in ("y", "yes")


async def _ask(read: Callable[[str], str], prompt: str) -> str:
    """Read on the main thread with Python's own Ctrl-C, so that echo is restored after it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return read(prompt)
    except EOFError:
        return ""
    finally:
        signal.signal(signal.SIGINT, previous)


def run_plugin_command(plugin_id: str, words: list[str], *, builtin: Iterable[str]) -> None:
    config, store = _option(words, "--config"), _option(words, "--store")
    path = Path(config) if config else DEFAULT_CONFIG
    named = [str(p.plugin) for p in Config.read(path).plugins] if config or path.exists() else []
    only_help = not words or bool({"-h", "--help"} & set(words))
    if plugin_id in named:
        host = host_for(path, ":memory:" if only_help else store, create=True)
    elif plugin_id not in (installed := installed_plugins()):
        hint = did_you_mean(plugin_id, [*builtin, *named, *installed])
        _output.error(f"there is no command or plugin {plugin_id!r}{hint}; see plugward --help")
        sys.exit(2)
    elif only_help and installed[plugin_id] == "bundled":
        host = Host(":memory:", plugins=[plugin_id], background=False)
    else:
        raise ConfigError(
            f"the plugin {plugin_id!r} is not loaded; add [plugins.{plugin_id}] to {path}"
        )
    sys.exit(anyio.run(_run, host, plugin_id, words))


async def _run(host: Host, plugin_id: str, words: list[str]) -> int:
    async with host:
        commands = [command for command in host.commands if command.plugin_id == plugin_id]
        if not commands:
            _output.error(f"the plugin {plugin_id!r} has no commands")
            return 2
        try:
            command, arguments = _parse(plugin_id, commands, words)
        except SystemExit as done:  # after help, or a usage error
            return int(done.code or 0)
        terminal = _Terminal(arguments["json"])
        own = {name: value for name, value in arguments.items() if name not in _SHARED}
        try:
            result = await command.function(terminal, **own)
        except (PlugwardError, BrokenPipeError):
            raise
        except Exception as error:
            problem = Secrets().mask(f"{type(error).__name__}: {error}")
            raise PluginError(
                f"the command {plugin_id} {command.name} failed with {problem}"
            ) from error
    if terminal.json:
        _output.dump(result)
    return terminal.status


def _parse(
    plugin_id: str, commands: list[Command], words: list[str]
) -> tuple[Command, dict[str, Any]]:
    """Let typer parse the words, and stop short of the call, which has to be awaited."""
    chosen: list[tuple[Command, dict[str, Any]]] = []
    app = new_app(f"The commands of the plugin {plugin_id}.")
    app.callback()(lambda: None)  # or typer would drop the name of a lone command

    def add(command: Command) -> None:
        def choose(**arguments: Any) -> None:
            chosen.append((command, arguments))

        parameters = _parameters(command)
        choose.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        choose.__annotations__ = {p.name: p.annotation for p in parameters}
        app.command(command.name, help=command.description)(choose)

    for command in commands:
        add(command)
    try:
        app(words, prog_name=f"plugward {plugin_id}")
    except SystemExit:
        if not chosen:
            raise
    except (RuntimeError, AssertionError) as error:  # how typer refuses a parameter's type
        raise PluginError(f"a command of {plugin_id} cannot be offered: {error}") from None
    return chosen[0]


def _parameters(command: Command) -> list[inspect.Parameter]:
    hints = get_type_hints(command.function, include_extras=True)
    parameters = []
    for parameter in list(inspect.signature(command.function).parameters.values())[1:]:
        if parameter.name in _SHARED:
            raise PluginError(f"the command {command.name!r} cannot take --{parameter.name} itself")
        hint = hints.get(parameter.name, str)
        kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        help = next((note for note in notes if isinstance(note, str)), None)
        if parameter.kind is parameter.KEYWORD_ONLY:
            # A trailing underscore lets `from_` be `--from`.
            role = typer.Option("--" + parameter.name.rstrip("_").replace("_", "-"), help=help)
        else:
            role = typer.Argument(help=help)
        parameters.append(_keyword(parameter.name, Annotated[kind, role], parameter.default))
    return parameters + [_keyword(name, *details) for name, details in _SHARED.items()]


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)


def _option(words: list[str], name: str) -> str | None:
    """Peek at an option that is needed before the plugin's commands can be known."""
    value = None
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word == "--":
            break
        if word == name:
            value = following
        elif word.startswith(f"{name}="):
            value = word.partition("=")[2]
    return value
