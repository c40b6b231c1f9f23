"""`plugward PLUGIN ...`: the commands that plugins contribute."""

import getpass
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import anyio
import click

from plugward.cli import _output
from plugward.cli._common import DEFAULT_CONFIG, host_for
from plugward.cli._mounted_parser import Invocation, parse, peek
from plugward.host import Config, Host, LoadError, installed_plugins
from plugward.sdk import ConfigError, PluginError, PlugwardError, UsageError
from plugward.sdk.text import Secrets, did_you_mean, visible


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
        click.echo(f"{visible(prompt)} [y/N] ", nl=False, err=True)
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
    config, store = peek(words, "--config"), peek(words, "--store")
    path = Path(config) if config else DEFAULT_CONFIG
    named = [str(p.plugin) for p in Config.read(path).plugins] if config or path.exists() else []
    only_help = not words or bool({"-h", "--help"} & set(words))
    if plugin_id in named:
        location = ":memory:" if only_help else store
        sys.exit(anyio.run(_run, plugin_id, words, path, location))
    if plugin_id not in (installed := installed_plugins()):
        hint = did_you_mean(plugin_id, [*builtin, *named, *installed])
        _output.error(f"there is no command or plugin {plugin_id!r}{hint}; see plugward --help")
        sys.exit(2)
    if only_help and installed[plugin_id] == "bundled":
        with suppress(LoadError):  # it may need settings
            anyio.run(_show_help, plugin_id, words)
    raise ConfigError(
        f"the plugin {plugin_id!r} is not loaded; add [plugins.{plugin_id}] to {path}"
    )


async def _show_help(plugin_id: str, words: list[str]) -> None:
    async with Host(":memory:", plugins=[plugin_id], background=False) as host:
        _parse(host, plugin_id, words)


async def _run(plugin_id: str, words: list[str], config: Path, store: str | None) -> int:
    while True:
        async with host_for(config, store, create=True) as host:
            invocation = _parse(host, plugin_id, words)
            # What looked like `--help` or `--store` may turn out to be the value of something else.
            guess, (config, store) = (config, store), _place(invocation)
            if guess != (config, store):
                continue
            terminal = _Terminal(invocation.json)
            result = await _call(invocation, terminal)
        if terminal.json:
            _output.dump(result)
        return terminal.status


def _place(invocation: Invocation) -> tuple[Path, str | None]:
    return invocation.config or DEFAULT_CONFIG, invocation.store


def _parse(host: Host, plugin_id: str, words: list[str]) -> Invocation:
    commands = [command for command in host.commands if command.plugin_id == plugin_id]
    if commands:
        return parse(plugin_id, commands, words)
    if all(plugin.id != plugin_id for plugin in host.plugins):  # it is optional, and failed
        why = "; ".join(d.message for d in host.diagnostics if d.plugin_id == plugin_id)
        raise PluginError(f"the plugin {plugin_id!r} is not loaded: {why}", code="load_failed")
    _output.error(f"the plugin {plugin_id!r} has no commands")
    sys.exit(2)


async def _call(invocation: Invocation, terminal: _Terminal) -> object:
    command = invocation.command
    try:
        return await command.function(terminal, *invocation.arguments, **invocation.options)
    except Exception as raised:
        error = raised
        while isinstance(error, ExceptionGroup):  # from a task group; one cause is enough to show
            error = error.exceptions[0]
        if isinstance(error, PlugwardError | BrokenPipeError):
            raise error from None
        problem = Secrets().mask(f"{type(error).__name__}: {error}")
        message = f"the command {command.plugin_id} {command.name} failed with {problem}"
        raise PluginError(message) from raised
