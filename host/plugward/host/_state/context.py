"""One plugin's view of one evaluation: its reads, and the effects that it has staged."""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from plugward.host._model.layout import Value
from plugward.host._state import keyed
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.family import Family
from plugward.host._state.handles import declaration, rejected
from plugward.sdk import Effect, PluginError, PlugwardError, ToolCall

if TYPE_CHECKING:
    from plugward.host._registry import LoadedPlugin

Target = tuple[Extension | Keyed, str]
"""A declaration, with the key if it is keyed state."""


class Stage:
    """The host's side. Plugin code gets a `Context`, which only reads."""

    __slots__ = ("changes", "error", "family", "now", "plugin", "read_edited")

    def __init__(self, plugin: "LoadedPlugin", family: Family, now: datetime) -> None:
        self.plugin, self.family, self.now = plugin, family, now
        self.changes: dict[Target, Value | None] = {}
        self.error: PlugwardError | None = None
        """A read that failed. It is a fault even if the plugin caught it and carried on."""
        self.read_edited = False

    def read(self, which: object) -> Any:
        if isinstance(which, str):
            extension = self.plugin.extensions.get(which.strip())
            if extension is None:
                if reason := self.plugin.rejected.get(which.strip()):
                    raise rejected(which, reason)
                return None
        else:
            declared = declaration(which, self.family.runtime, self.plugin.owner)
            if not isinstance(declared, Extension):
                raise PluginError("keyed state is read with `await ctx.fetch(handle, key)`")
            extension = declared
        if (extension, "") in self.changes:
            return extension.value_of(self.changes[extension, ""])
        return extension.value_of(self.family.stored(extension))

    async def fetch(self, handle: object, key: str) -> Any:
        state = declaration(handle, self.family.runtime, self.plugin.owner)
        if not isinstance(state, Keyed):
            raise PluginError("a session extension is read with `ctx.get(handle)`")
        stored = await self.family.draft.get(state.store_key(key), Value)
        self.read_edited |= stored is not None and stored.edited
        return state.value_of(self.changes.get((state, key), stored))

    async def stage(self, effects: Iterable[Effect]) -> dict[Target, Value | None]:
        """Validate effects now, so that a bad one is blamed on the policy that made it."""
        staged: dict[Target, Value | None] = {}
        for effect in effects:
            state = declaration(effect.handle, self.family.runtime, self.plugin.owner)
            if isinstance(state, Keyed):
                key = effect.key or ""
                state.refuse_newer(await self.family.draft.get(state.store_key(key), Value))
            else:
                key = ""
                state.refuse_newer(self.family.stored(state))
            staged[state, key] = state.encode(effect.value)
        self.changes.update(staged)
        return staged

    async def commit(self, *, edited: str | None) -> None:
        for (state, key), value in self.changes.items():
            if isinstance(state, Keyed):
                await keyed.put(self.family.draft, state, key, value, edited=edited is not None)
            else:
                self.family.put(state, value, self.now, edited=edited)


class Context:
    __slots__ = ("_stage",)

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    @property
    def now(self) -> datetime:
        return self._stage.now

    @property
    def session_key(self) -> str:
        return self._stage.family.key

    def get(self, handle: object, /) -> Any:
        try:
            return self._stage.read(handle)
        except PlugwardError as error:
            self._stage.error = error
            raise

    async def fetch(self, handle: object, key: str) -> Any:
        try:
            return await self._stage.fetch(handle, key)
        except PlugwardError as error:
            self._stage.error = error
            raise


class _LiveContext(Context):
    """A tool or an action may run for long, so it reads keyed state as it is at the time."""

    __slots__ = ()

    async def fetch(self, handle: object, key: str) -> Any:
        family = self._stage.family
        family.draft = family.runtime.engine.view()
        return await super().fetch(handle, key)


class ToolContext(_LiveContext):
    __slots__ = ("call",)

    def __init__(self, stage: Stage, call: ToolCall) -> None:
        super().__init__(stage)
        self.call = call


class ActionContext(_LiveContext):
    __slots__ = ("by",)

    def __init__(self, stage: Stage, by: str | None) -> None:
        super().__init__(stage)
        self.by = by
