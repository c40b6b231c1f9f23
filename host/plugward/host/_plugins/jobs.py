"""Checking a plugin's declaration of a job, or of a durable handler of events."""

import inspect
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from plugward.host._base.callback import Callback, is_async
from plugward.host._base.values import check_seconds
from plugward.host._jobs.events import DURABLE
from plugward.host._model.schedules import Schedule
from plugward.host._plugins import signatures
from plugward.host._registry import JobKind, LoadedPlugin
from plugward.sdk import PluginError
from plugward.sdk.events import Event, MessageAppended

TIMEOUT, ATTEMPTS = 60.0, 20


def declare(
    plugin: LoadedPlugin,
    name: str,
    fn: Callable[..., Any],
    *,
    every: str | None = None,
    timeout: float = TIMEOUT,
    attempts: int = ATTEMPTS,
    event: type[Event] | None = None,
) -> JobKind:
    what = f"the job {signatures.identifier(name, 'the job')!r}"
    if name in plugin.jobs:
        advice = "; give one of the handlers a `name`" if event else ""
        raise PluginError(f"job already registered: {name}{advice}")
    if not callable(fn) or not is_async(fn):  # a thread could not be stopped when its lease ends
        raise PluginError(f"{what} must be an async function")
    required = [p for p in inspect.signature(fn).parameters.values() if p.default is p.empty]
    signatures.check_takes(fn, what, *("payload", "ctx")[: 2 if len(required) > 1 else 1])
    if type(attempts) is not int or attempts < 1:
        raise PluginError(f"`attempts` of {what} must be a whole number from 1")
    try:
        payload = Any if event else signatures.first_annotation(fn, datetime if every else Any)
        decoder = msgspec.json.Decoder(payload)
    except (NameError, TypeError) as error:
        raise PluginError(f"the payload of {what} has no usable type: {error}") from None
    if every is not None and payload is not datetime:
        raise PluginError(f"{what} has a schedule, so its payload is the tick's `datetime`")
    plugin.jobs[name] = kind = JobKind(
        plugin=plugin,
        name=name,
        callback=Callback(fn, check_seconds(timeout, f"the timeout of {what}")),
        takes_context=len(required) > 1,
        attempts=attempts,
        decoder=decoder,
        schedule=None if every is None else Schedule(every, what),
        events=_names_of(event, plugin) if event else (),
    )
    return kind


def _names_of(event: type[Event], plugin: LoadedPlugin) -> tuple[str, ...]:
    may_read = "transcripts" in plugin.grants
    names = tuple(
        name
        for name, each in DURABLE.items()
        if issubclass(each, event) and (may_read or each is not MessageAppended)
    )
    if not names:
        raise PluginError(f"{event.__name__} commits nothing, so it cannot be durable")
    return names
