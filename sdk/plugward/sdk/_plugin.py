"""Declaring a plugin."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar, overload

import pluggy

from plugward.sdk._api import PluginApi

S = TypeVar("S")

hookimpl = pluggy.HookimplMarker("plugward")
"""Marks `plugward_register(api)`, the hook of which `@plugin` is the short form."""


@dataclass(frozen=True, eq=False)
class Plugin:
    """A plugin's declaration. It holds no state, so any number of hosts can load it."""

    id: str
    register: Callable[[PluginApi[Any]], None]
    _: KW_ONLY
    settings: type | None = None
    version: str = "0"
    requires: tuple[str, ...] = ()

    @hookimpl
    def plugward_register(self, api: PluginApi[Any]) -> None:
        # The result is passed on so that the host can refuse an async `register`.
        return self.register(api)


@overload
def plugin(
    id: str, *, settings: type[S], version: str = ..., requires: str | Iterable[str] = ...
) -> Callable[[Callable[[PluginApi[S]], None]], Plugin]: ...
@overload
def plugin(
    id: str, *, settings: None = None, version: str = ..., requires: str | Iterable[str] = ...
) -> Callable[[Callable[[PluginApi[None]], None]], Plugin]: ...
def plugin(
    id: str, *, settings: type | None = None, version: str = "0", requires: str | Iterable[str] = ()
) -> Callable[[Callable[[PluginApi[Any]], None]], Plugin]:
    """Turn a synchronous `register(api)` into a plugin.

    `register` runs once for each host, and again at each reload. `settings` is the type of
    `api.settings`. `requires` names plugins that must be loaded before this one.
    """
    if callable(id):
        raise TypeError('@plugin needs an id: write @plugin("my-plugin")')
    needs = (requires,) if isinstance(requires, str) else tuple(requires)
    return lambda register: Plugin(id, register, settings=settings, version=version, requires=needs)
