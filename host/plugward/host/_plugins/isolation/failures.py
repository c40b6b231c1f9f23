"""Exceptions, on their way between two processes. No class is ever looked up by a child's word."""

import traceback

from plugward.host._base.callback import Fault
from plugward.host._base.values import well_formed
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
_MAX_LINE = 2000


def failure_of(error: BaseException, *, trace: bool = True) -> Failure:
    if isinstance(error, Fault):
        if error.error is not None:
            return failure_of(error.error)
        error = PluginError(error.summary, code=error.code)
    name = type(error).__name__
    return Failure(
        kind=name[:64] if name.isidentifier() else "Exception",
        code=str(error.code) if isinstance(error, PlugwardError) else None,
        message=_shortened(str(error)),
        traceback=_shortened("".join(traceback.format_exception(error))) if trace else "",
        base=next((name for name, base in _BASES.items() if isinstance(error, base)), ""),
    )


def _shortened(text: str) -> str:
    """Cut between words and lines only: the host would not recognise half a secret."""
    lines = [
        line if len(line) <= _MAX_LINE else line[:_MAX_LINE].rpartition(" ")[0] + " …"
        for line in well_formed(text).split("\n")
    ]
    if len(text := "\n".join(lines)) <= MAX_TEXT:
        return text
    half = MAX_TEXT // 2 - 2
    return "\n…\n".join((text[:half].rpartition("\n")[0], text[-half:].partition("\n")[2]))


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
