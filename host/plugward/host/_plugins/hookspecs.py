"""pluggy's part: hook specs, and checking implementations against them."""

import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any

import pluggy

from plugward.sdk import ConfigError, PluginApi, PluginError, hookimpl
from plugward.sdk.text import did_you_mean

REGISTER = "plugward_register"

hookspec = pluggy.HookspecMarker("plugward")
"""Marks the functions in an embedder's `hookspecs`."""

Implementation = tuple[str, tuple[str, ...], Callable[..., Any]]


class _Specs:
    @hookspec
    def plugward_register(self, api: PluginApi[Any]) -> None:
        """Declare everything the plugin offers. It runs once for each host and each reload."""


class Validator:
    """One manager for each load. It only validates: the host orders and calls hooks itself."""

    def __init__(self, hookspecs: Iterable[object]) -> None:
        self._manager = pluggy.PluginManager("plugward")
        for namespace in (_Specs, *hookspecs):
            try:
                self._manager.add_hookspecs(namespace)  # type: ignore[arg-type]
            except ValueError as error:
                problem = f"hookspecs: {error}; mark each hook with `hookspec`, and declare it once"
                raise ConfigError(problem) from None
        for name, caller in vars(self._manager.hook).items():
            if (
                caller.spec.opts.get("firstresult")
                or caller.is_historic()
                or caller.spec.kwargnames
            ):
                raise ConfigError(
                    f"hookspecs: {name} cannot be `firstresult` or `historic`, or have defaults;"
                    " `emit` passes every argument to every implementation"
                )
        self.specs = {
            name: caller.spec.argnames
            for name, caller in vars(self._manager.hook).items()
            if name != REGISTER
        }

    def implementations(self, target: object) -> list[Implementation]:
        """The name, wanted arguments and function of each hook that `target` implements."""
        try:
            self._manager.register(target, name="candidate")
            return [
                (caller.name, impl.argnames, impl.function)
                for caller in self._manager.get_hookcallers(target) or ()
                for impl in caller.get_hookimpls()
                if self._is_usable(caller, impl)
            ]
        except pluggy.PluginValidationError as error:
            problem = " ".join(str(error).split()).replace("Plugin 'candidate' ", "")
            raise PluginError(f"invalid hook: {problem}", code="invalid_hook") from None
        finally:
            self._manager.unregister(name="candidate")  # pluggy keeps one that failed validation

    def implementation(self, name: str, function: Callable[..., Any]) -> Implementation:
        if name not in self.specs:
            raise self._unknown(name)
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise PluginError(f"the hook {name!r} must be a function", code="invalid_hook")
        hookimpl(getattr(function, "__func__", function))
        [implementation] = self.implementations(types.SimpleNamespace(**{name: function}))
        return implementation

    def _is_usable(self, caller: pluggy.HookCaller, impl: pluggy.HookImpl) -> bool:
        if impl.wrapper or impl.hookwrapper:
            raise PluginError(f"{caller.name} cannot be a hook wrapper", code="invalid_hook")
        if not caller.has_spec() and not impl.optionalhook:
            raise self._unknown(caller.name)
        if caller.has_spec():
            _check_signature(caller.name, impl, self.specs.get(caller.name, ()))
        return caller.has_spec()

    def _unknown(self, name: str) -> PluginError:
        message = f"the host declares no hook {name!r}{did_you_mean(name, self.specs)}"
        return PluginError(message, code="invalid_hook")


def _check_signature(name: str, impl: pluggy.HookImpl, offered: Iterable[str]) -> None:
    """pluggy lets these through, to fail or to go without their argument at the first call."""
    if inspect.isasyncgenfunction(impl.function) or (
        inspect.isgeneratorfunction(impl.function) and name != REGISTER
    ):
        raise PluginError(f"{name} must return, not yield", code="invalid_hook")
    for parameter in inspect.signature(impl.function).parameters.values():
        required = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
        if parameter.name not in impl.argnames and (required or parameter.name in offered):
            message = f"{name} must take {parameter.name!r} by position, and with no default"
            raise PluginError(message, code="invalid_hook")
