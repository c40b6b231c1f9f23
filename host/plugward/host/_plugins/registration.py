"""One plugin's registration while it is under way."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from plugward.host._plugins.hookspecs import Validator
from plugward.host._registry import LoadedPlugin
from plugward.host._runtime import Diagnostic
from plugward.sdk import PluginError, PlugwardError

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]


class Registration:
    def __init__(
        self, plugin: LoadedPlugin, validator: Validator, others: list[LoadedPlugin]
    ) -> None:
        self.plugin, self.validator = plugin, validator
        self.enforcing = [other for other in (*others, plugin) if not other.shadow]
        self.diagnostics: list[Diagnostic] = []
        self.failure: PlugwardError | None = None
        """Kept even if `register` catches it, or a guard could go missing in silence."""
        self.unapplied: list[str] = []
        self.declares_guard = False
        self.host_files: tuple[Path, ...] = ()
        self.closed = False

    def ensure_open(self) -> None:
        if self.closed:
            message = f"{self.plugin.id} declared something after `register` had returned"
            raise PluginError(message, code="registration_closed")

    def reject(self, namespace: str, reason: str) -> None:
        """Skip a session extension. The plugin still loads."""
        self.diagnostics.append(Diagnostic(self.plugin.id, "rejected_extension", reason))
        self.plugin.rejected[namespace] = reason

    def require_whole(self) -> None:
        if self.failure is not None:
            raise self.failure
        if self.unapplied:
            raise PluginError(f"{self.unapplied[0]} has no function; use it as a decorator")

    @contextmanager
    def declaring(self) -> Iterator[None]:
        self.ensure_open()
        try:
            yield
        except PlugwardError as error:
            self.failure = self.failure or error
            raise

    def refuse_bare(self, id: object) -> None:
        """A decorator without its brackets gets the function in the place of the id."""
        if inspect.isfunction(id):
            with self.declaring():
                name = id.__name__
                raise PluginError(f'the decorator of `{name}` needs an id; add ("{name}") to it')

    def decorator(self, what: str, declare: Callable[[Function], None]) -> Decorator:
        self.ensure_open()
        self.unapplied.append(what)

        def apply(fn: Function) -> Function:
            with self.declaring():
                if what in self.unapplied:
                    self.unapplied.remove(what)
                declare(fn)
            return fn

        return apply
