"""Declaring a click command by its function's signature.

Typer does the same, but it imports pydantic, which takes a third of a command's time.
"""

import enum
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click
import msgspec

from plugward.sdk.text import Secrets, visible


@dataclass(frozen=True, kw_only=True)
class Argument:
    """In `Annotated`, for a positional argument. A `list` takes all that are left."""

    metavar: str | None = None
    help: str | None = None


class Option:
    """In `Annotated`, for an option. A `bool` is a flag, and a `list` may be repeated."""

    def __init__(
        self,
        *flags: str,
        metavar: str | None = None,
        help: str | None = None,
        envvar: str | None = None,
        min: float | None = None,
        max: float | None = None,
    ) -> None:
        self.flags, self.bounds = flags, (min, max)
        self.details: dict[str, Any] = {"metavar": metavar, "help": help, "envvar": envvar}


class Commands(click.Group):
    def __init__(self, name: str, help: str) -> None:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        super().__init__(name, help=help, no_args_is_help=True, context_settings=settings)

    def add(self, function: Callable[..., object], name: str | None = None) -> click.Command:
        """Raises `TypeError` for a signature that no command line could fill."""
        signature = inspect.signature(function).parameters.values()
        parameters = [parameter_of(parameter) for parameter in signature]
        name = name or function.__name__.replace("_", "-")
        about = inspect.getdoc(function)
        self.add_command(command := _Command(name, None, function, parameters, about))
        return command

    def add_group(self, name: str, help: str) -> "Commands":
        self.add_command(group := Commands(name, help))
        return group

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0].partition("=")[0] if args else ""
        own = [name for parameter in self.params for name in parameter.opts]
        if first in ("--config", "--store", "--json") and first not in own:
            ctx.fail(f"{first} goes after the command, at the end of the line")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)  # click's own status would be 1, which means that the command failed
        except click.UsageError as error:
            # It quotes what was typed, which may be a secret in the wrong place.
            message = Secrets().mask(error.message)
            if message.startswith("Got unexpected extra argument"):
                message = "Got more arguments than the command takes."
            vars(error)["message"] = "\n".join(map(visible, message.split("\n")))
            raise


class _Argument(click.Argument):
    about: str | None = None


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        arguments = [each for each in self.params if isinstance(each, _Argument) and each.about]
        if arguments:
            with formatter.section("Arguments"):
                formatter.write_dl([(a.make_metavar(ctx), a.about or "") for a in arguments])
        super().format_options(ctx, formatter)


def parameter_of(parameter: Parameter) -> click.Parameter:
    name, default, (kind, role) = parameter.name, parameter.default, get_args(parameter.annotation)
    if get_origin(kind) in (Union, UnionType):
        kind, *others = (member for member in get_args(kind) if member is not NoneType)
        if others:
            raise TypeError(f"{name} has more than one type")
    many = get_origin(kind) is list
    required = default is parameter.empty
    bounds = role.bounds if isinstance(role, Option) else (None, None)
    details: dict[str, Any] = {
        "type": _converter(get_args(kind)[0] if many else kind, *bounds),
        "required": required,
        # Through a callback, so that a default stays the very object that the signature has.
        "callback": partial(_finish, default, many),
    }
    declared: click.Parameter
    if isinstance(role, Argument):
        metavar = role.metavar or name.upper()
        metavar = (metavar if required else f"[{metavar}]") + "..." * (many and "." not in metavar)
        details |= {"nargs": -1} if many else {}
        declared = _Argument([name], metavar=metavar, **details)
        declared.about = role.help
    else:
        flag = "--" + name.replace("_", "-")
        flags = role.flags or [f"{flag}/--no-{flag[2:]}" if kind is bool else flag]
        details |= role.details | {"multiple": many, "show_envvar": bool(role.details["envvar"])}
        if kind is bool:
            details |= {"is_flag": True, "type": None}
        if not (required or default in (None, False, "")) or (default == 0 and kind is not bool):
            details["help"] = f"{details['help'] or ''}  [default: {default}]".lstrip()
        declared = click.Option([*flags, name], **details)
    declared.name = name  # click would put it in lower case
    return declared


def _finish(
    default: object, many: bool, ctx: click.Context, parameter: click.Parameter, value: Any
) -> object:
    if ctx.get_parameter_source(parameter.name or "") is click.ParameterSource.DEFAULT:
        return default
    return list(value) if many else value


def _converter(kind: Any, least: float | None = None, most: float | None = None) -> Any:
    if kind in (int, float) and (least, most) != (None, None):
        return (click.IntRange if kind is int else click.FloatRange)(least, most)  # type: ignore[arg-type]
    if kind in (str, int, float, bool):
        return kind
    if kind is Path:
        return click.Path(path_type=Path, readable=False)
    if get_origin(kind) is tuple:
        return click.Tuple([_converter(member) for member in get_args(kind)])
    if get_origin(kind) is Literal or (isinstance(kind, type) and issubclass(kind, enum.Enum)):
        return _Choice(get_args(kind) or list(kind))
    if isinstance(msgspec.inspect.type_info(kind), _NOT_IN_ONE_WORD):
        raise TypeError(f"a {getattr(kind, '__name__', kind)} cannot be given on a command line")
    return _Converted(kind)


_NOT_IN_ONE_WORD = msgspec.inspect.CollectionType, msgspec.inspect.DictType


class _Choice(click.Choice[Any]):
    def normalize_choice(self, choice: Any, ctx: click.Context | None) -> str:
        return str(choice.value if isinstance(choice, enum.Enum) else choice)


class _Converted(click.ParamType[Any]):
    """Such as a date, a UUID or a decimal."""

    def __init__(self, kind: Any) -> None:
        self._kind, self.name = kind, getattr(kind, "__name__", "value")

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if self._kind is datetime:  # msgspec would refuse a date with no time
                return datetime.fromisoformat(value)
            if hasattr(self._kind, "__get_pydantic_core_schema__"):  # such as its `HttpUrl`
                return sys.modules["pydantic"].TypeAdapter(self._kind).validate_python(value)
            return msgspec.convert(value, self._kind, strict=False)
        except ValueError:
            self.fail(f"{value!r} is not a valid {self.name}.", param, ctx)
