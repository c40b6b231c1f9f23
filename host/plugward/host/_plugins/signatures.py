"""Checks on what a plugin hands to its `api`, so that mistakes show at load and not under load."""

import inspect
import re
from collections.abc import Callable
from typing import Any, get_type_hints

from plugward.host._base.callback import Callback, is_async
from plugward.host._base.shapes import json_schema
from plugward.host._base.values import check_name
from plugward.sdk import CallKind, ConfigError, PluginError, ToolPatterns


def text(value: object, what: str) -> str:
    return check_name(value, what).strip()


def description(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise PluginError(f"{what} needs a description")
    return value.strip()


def identifier(value: object, what: str) -> str:
    """A name that is safe as a command word, in a URL, and as a model's tool."""
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", value):
        raise PluginError(f"{what} {value!r} must be 1 to 64 letters, digits, '.', '_' or '-'")
    return value


def patterns(given: object, kind: CallKind, what: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    globs = tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)
    if not globs:
        advice = "every tool" if kind == "tool" else "no model"
        raise PluginError(f"{what} has an empty `{kind}s`; leave it out to match {advice}")
    return tuple(text(glob, f"a {kind} pattern of {what}") for glob in globs)


def matcher(patterns: tuple[str, ...] | None, what: str) -> ToolPatterns | None:
    try:
        return ToolPatterns(patterns) if patterns else None
    except ConfigError as error:
        raise ConfigError(f"{what}: {error}", code=error.code) from None


def check_takes(fn: object, what: str, *arguments: str) -> None:
    if not callable(fn):
        raise PluginError(f"{what} must be a function")
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise PluginError(f"{what} must return, not yield")
    try:
        inspect.signature(fn).bind(*arguments)
    except TypeError:
        raise PluginError(f"{what} must take ({', '.join(arguments)})") from None
    except ValueError:
        pass  # some built-ins have no signature to check


def first_annotation(fn: Callable[..., Any], default: object) -> Any:
    """Only this one is resolved: the others may exist for type checkers alone."""
    annotation = next(iter(inspect.signature(fn).parameters.values())).annotation
    if annotation is inspect.Parameter.empty:
        return default

    def holder() -> None: ...

    holder.__annotations__ = {"first": annotation}
    scope = getattr(inspect.unwrap(fn), "__globals__", {})
    return get_type_hints(holder, scope, include_extras=True)["first"]


def params_of(fn: Callable[..., Any], what: str) -> tuple[Any, dict[str, Any]]:
    """The type of the first parameter, and its JSON schema."""
    try:
        params_type = first_annotation(fn, dict[str, Any])
        schema = json_schema(params_type) or {"type": "object"}
    except (NameError, TypeError) as error:
        raise PluginError(f"the params of {what} have no usable type: {error}") from None
    if schema.get("type") != "object":
        raise PluginError(f"the params of {what} must be an object type, such as a Struct")
    return params_type, schema


def check_extension(
    name: str, description: object, project: object, migrate: object, cleanup: object
) -> None:
    if not name or not isinstance(description, str) or not description.strip():
        raise PluginError("session extension registration requires namespace and description")
    if project is not None:
        if not callable(project):
            raise PluginError("session extension projector must be a function")
        if is_async(project):
            raise PluginError("session extension projector must be synchronous")
    if cleanup is not None and not callable(cleanup):
        raise PluginError("session extension cleanup must be a function")
    check_migrate(migrate)


def inline(
    fn: Callable[..., Any] | None, timeout: float, what: str, *arguments: str
) -> Callback | None:
    """An optional function that the host calls where it cannot wait."""
    if fn is None:
        return None
    check_takes(fn, what, *arguments)
    if is_async(fn):
        raise PluginError(f"{what} must be a synchronous function")
    return Callback(fn, timeout, "inline")


def check_migrate(migrate: object) -> None:
    if migrate is not None and (not callable(migrate) or is_async(migrate)):
        raise PluginError("migrate must be a synchronous function")
