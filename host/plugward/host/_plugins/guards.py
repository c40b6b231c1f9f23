"""Checking a plugin's declaration of a hook, a policy or an after-hook."""

from dataclasses import KW_ONLY, dataclass

from plugward.host._base.callback import Callback, Place, is_async
from plugward.host._base.values import check_seconds
from plugward.host._plugins import signatures
from plugward.host._plugins.registration import Function
from plugward.host._registry import Guard, GuardInfo, GuardKind, LoadedPlugin
from plugward.sdk import PluginError


@dataclass(frozen=True)
class Wanted:
    """What a guard's decorator was given, as yet unchecked."""

    kind: GuardKind
    id: str
    tools: object
    models: object
    reads: Function | None
    description: str = ""
    _: KW_ONLY
    priority: int = 0
    timeout: float | None = None
    blocking: bool = False
    replayable: bool = False

    def __str__(self) -> str:
        return f"the {'after-hook' if self.kind == 'after' else self.kind} {self.id!r}"


def declare(plugin: LoadedPlugin, wanted: Wanted, default_timeout: float, fn: Function) -> None:
    kind, what = wanted.kind, str(wanted)
    name = signatures.text(wanted.id, f"the id of a {kind}")
    if kind == "policy":
        signatures.description(wanted.description, what)
        if not plugin.trusted:
            raise PluginError(
                f"{what} needs the operator's trust; set `trusted = true` for the"
                f" plugin, or pass trust=[{plugin.id!r}]",
                code="untrusted_plugin",
            )
    if any((guard.kind, guard.id) == (kind, name) for guard in plugin.guards):
        raise PluginError(f"{what} is already registered")
    if not isinstance(wanted.priority, int):
        raise PluginError(f"the priority of {what} must be a whole number")
    callback = _callback(wanted, default_timeout, fn)
    tools = signatures.patterns(wanted.tools, "tool", what)
    models = signatures.patterns(wanted.models, "model", what) or ()
    info = GuardInfo(kind, name, wanted.description, tools or (() if models else None), models)
    matchers = signatures.matcher(tools, what), signatures.matcher(models, what)
    guard = Guard(plugin, kind, name, callback, *matchers, info, wanted.priority)
    guard.reads = signatures.inline(wanted.reads, default_timeout, f"`reads` of {what}", "call")
    guard.replayable = wanted.replayable
    plugin.guards.append(guard)


def _callback(wanted: Wanted, timeout: float, fn: Function) -> Callback:
    arguments = ("call", "outcome", "ctx") if wanted.kind == "after" else ("call", "ctx")
    signatures.check_takes(fn, str(wanted), *arguments)
    if wanted.blocking and is_async(fn):
        raise PluginError(f"{wanted} is async, so it cannot be `blocking`")
    if wanted.timeout is not None:
        timeout = check_seconds(wanted.timeout, f"the timeout of {wanted}")
    place: Place = "thread" if wanted.blocking else "task" if is_async(fn) else "inline"
    return Callback(fn, timeout, place)
