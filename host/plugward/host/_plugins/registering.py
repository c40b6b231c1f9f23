"""Running one plugin's `register`, which is the same in the host and in a process of its own."""

import inspect
import traceback
from collections.abc import Mapping
from pathlib import Path

import msgspec

from plugward.host._base.callback import Callback, off_the_loop
from plugward.host._base.config import FILE_KEYS, PLUGIN_KEYS
from plugward.host._base.shapes import UnknownKeyError, fit
from plugward.host._plugins.api import Api
from plugward.host._plugins.discovery import Found
from plugward.host._plugins.hookspecs import REGISTER
from plugward.host._plugins.registration import Registration
from plugward.sdk import ConfigError, InvalidValueError, PluginError, PlugwardError


def call_register(found: Found, api: Api, registration: Registration, timeout: float) -> None:
    try:
        implementations = registration.validator.implementations(found.target)
        if not any(name == REGISTER for name, _, _ in implementations):
            raise PluginError(f"mark `{REGISTER}` with `@hookimpl`, from plugward.sdk")
        for name, arguments, function in implementations:
            if name != REGISTER:
                callback = Callback(function, timeout, off_the_loop(function))
                registration.plugin.implementations.append((name, arguments, callback))
                continue
            returned = function(*[api for _ in arguments])
            if inspect.iscoroutine(returned) or inspect.isgenerator(returned):
                returned.close()
                raise PluginError("plugin register must be synchronous")
    finally:
        registration.closed = True


def settings_of(found: Found, given: object, folder: Path | None) -> object:
    if found.settings_type is None:
        if given:
            raise ConfigError("it takes no settings", code="invalid_settings")
        return None
    if given is not None and not isinstance(given, Mapping):
        given = msgspec.to_builtins(given, enc_hook=str)
    try:
        return fit(given or {}, found.settings_type, "settings", folder=folder)
    except InvalidValueError as error:
        raise ConfigError(f"{error}{_misplaced(error)}", code="invalid_settings") from None


def describe(error: BaseException) -> str:
    """Why a plugin failed to load, in a line."""
    if isinstance(error, PlugwardError):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    host = str(Path(__file__).parents[2])
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((host, "<frozen"))]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def _misplaced(error: InvalidValueError) -> str:
    """In TOML, a key that is added at the end of the file lands in the last table."""
    for keys, place in ((PLUGIN_KEYS, "beside `settings`"), (FILE_KEYS, "at the top of the file")):
        if isinstance(error, UnknownKeyError) and error.path in keys:
            return f"; the host's own `{error.path}` goes {place}"
    return ""
