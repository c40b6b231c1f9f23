"""Exceptions, on their way between two processes. No class is ever looked up by a child's word."""

import traceback

from plugward.host._base.callback import Fault
from plugward.host._base.values import clip, well_formed
from plugward.host._plugins.isolation.messages import MAX_TEXT, Failure
from plugward.sdk import (
    ConfigError,
    InvalidValueError,
    NotFoundError,
    PluginError,
    PlugwardError,
    StoreError,
    UsageError,
)

_BASES: dict[str, type[PlugwardError]] = {
    base.__name__: base
    for base in (
        *(InvalidValueError, NotFoundError, ConfigError, UsageError),
        *(StoreError, PluginError, PlugwardError),
    )
}
_ROOM = MAX_TEXT // 8  # for text that grows as it is made safe to encode


def failure_of(error: BaseException, *, trace: bool = True) -> Failure:
    if isinstance(error, Fault):
        if error.error is not None:
            return failure_of(error.error)
        error = PluginError(error.summary, code=error.code)
    name = type(error).__name__
    lines = "".join(traceback.format_exception(error)) if trace else ""
    if len(lines) > 2 * _ROOM:  # whole lines only, since half a secret would not be recognised
        lines = lines[-2 * _ROOM :].partition("\n")[2]
    return Failure(
        kind=name[:64] if name.isidentifier() else "Exception",
        code=str(error.code) if isinstance(error, PlugwardError) else None,
        message=clip(str(error), _ROOM),
        traceback=well_formed(lines)[:MAX_TEXT],
        base=next((name for name, base in _BASES.items() if isinstance(error, base)), ""),
    )


def from_host(failure: Failure) -> PlugwardError:
    return _BASES.get(failure.base, PluginError)(failure.message, code=failure.code)


def from_child(failure: Failure) -> Exception:
    """An error of the same name. A child cannot put the blame on the store."""
    error: Exception
    if failure.base not in _BASES:
        error = type(failure.kind, (Exception,), {"__module__": "isolated"})(failure.message)
    elif failure.base == "StoreError":
        error = PluginError(failure.message)
    else:
        error = from_host(failure)
    if failure.traceback:
        error.add_note(f"In the plugin's process:\n{failure.traceback.rstrip()}")
    return error
