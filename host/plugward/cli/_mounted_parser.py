"""From the signature of a plugin's command, and the words after `plugward PLUGIN`, to a call."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import click

from plugward.cli._common import ConfigOption, JsonOption, StoreOption
from plugward.cli._parser import Argument, Commands, Option, parameter_of
from plugward.host import Command
from plugward.sdk import PluginError

_SHARED = {
    "config": (ConfigOption, None),
    "store": (StoreOption, None),
    "json": (JsonOption, False),
}


@dataclass
class Invocation:
    command: Command
    arguments: list[Any]
    options: dict[str, Any]
    config: Path | None
    store: str | None
    json: bool


def parse(plugin_id: str, commands: Sequence[Command], words: list[str]) -> Invocation:
    """Parse the words, and stop short of the call, which has to be awaited.

    Raises `SystemExit` after showing help or a usage error.
    """
    chosen: list[Invocation] = []
    app = Commands(plugin_id, f"The commands of the plugin {plugin_id}.")
    # Accepted before the command too, or `--help` could not be given one.
    app.params.append(parameter_of(_keyword("config", *_SHARED["config"])))

    def chooser(command: Command) -> Callable[..., None]:
        own = list(inspect.signature(command.function).parameters.values())[1:]

        def choose(config: Path | None, store: str | None, json: bool, **values: Any) -> None:
            arguments: list[Any] = []
            for parameter in own:
                if parameter.kind is Parameter.VAR_POSITIONAL:
                    arguments += values.pop(parameter.name) or ()
                elif parameter.kind is not Parameter.KEYWORD_ONLY:
                    arguments.append(values.pop(parameter.name))
            config = config or click.get_current_context().find_root().params["config"]
            chosen.append(Invocation(command, arguments, values, config, store, json))

        choose.__signature__ = _signature(command, own)  # type: ignore[attr-defined]
        return choose

    for command in commands:
        # One with a faulty signature must not take the others with it.
        try:
            function = chooser(command) if command.name == _command_word(words) else lambda: None
            app.add(function, command.name).help = command.description
        except (NameError, TypeError) as error:
            message = f"the command {plugin_id} {command.name} cannot be offered: {error}"
            raise PluginError(message, code="invalid_command") from None
    try:
        app(words, prog_name=f"plugward {plugin_id}")
    except SystemExit:
        if not chosen:
            raise
    return chosen[0]


def peek(words: list[str], name: str) -> str | None:
    """Guess at an option that is needed before the plugin's commands can be known."""
    value = None
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word == "--":
            break
        if word == name:
            value = following
        elif word.startswith(f"{name}="):
            value = word.partition("=")[2]
    return value


def _command_word(words: list[str]) -> str | None:
    for previous, word in zip(["", *words], words, strict=False):
        if not word.startswith("-") and previous != "--config":
            return word
    return None


def _signature(command: Command, own: list[Parameter]) -> inspect.Signature:
    hints = _hints(command.function, own)
    parameters = [_translate(parameter, hints.get(parameter.name)) for parameter in own]
    parameters += [_keyword(name, *details) for name, details in _SHARED.items()]
    return inspect.Signature(parameters)


def _hints(function: Callable[..., object], own: list[Parameter]) -> dict[str, Any]:
    """Only these are resolved: the context's and the result's may be for type checkers alone."""

    def holder() -> None: ...

    holder.__annotations__ = {p.name: p.annotation for p in own if p.annotation is not p.empty}
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    return get_type_hints(holder, scope, include_extras=True)


def _translate(parameter: Parameter, hint: Any) -> Parameter:
    default = parameter.default
    flag = parameter.name.rstrip("_").replace("_", "-")  # so that `from_` can be `--from`
    is_option = parameter.kind is Parameter.KEYWORD_ONLY
    if parameter.name in _SHARED or (is_option and flag in (*_SHARED, "help")):
        raise TypeError(f"the name {flag!r} is taken by the command line's own --{flag}")
    if parameter.kind is Parameter.VAR_KEYWORD:
        raise TypeError(f"it cannot take **{parameter.name}")
    if hint is None:
        hint = type(default) if isinstance(default, bool | int | float) else str
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    help = next((note for note in notes if isinstance(note, str)), None)
    role: Option | Argument
    if is_option:
        negatable = bool in (kind, *get_args(kind)) and default is not False
        role = Option(f"--{flag}/--no-{flag}" if negatable else f"--{flag}", help=help)
    else:
        role = Argument(help=help)
    if parameter.kind is Parameter.VAR_POSITIONAL:
        kind, default = list[kind] | None, None  # type: ignore[valid-type]
    return _keyword(parameter.name, Annotated[kind, role], default)


def _keyword(name: str, annotation: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
