"""One plugin's view of one evaluation: its reads, and the effects that it proposes."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Protocol

from plugward.host._model.layout import Value
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.family import Family
from plugward.host._state.handles import bound_session, declaration, rejected
from plugward.host._state.keyed import Keys
from plugward.sdk import Effect, PluginError, PlugwardError, ToolCall

Target = tuple[Extension | Keyed, str]
"""A declaration, with the key if it is keyed state."""


class Owner(Protocol):
    """A loaded plugin, as far as its state goes."""

    owner: str
    shadow: bool

    @property
    def extensions(self) -> Mapping[str, Extension]: ...
    @property
    def rejected(self) -> Mapping[str, str]: ...


class PluginView:
    """The host's side. Plugin code gets a `Context`, which only reads."""

    __slots__ = ("changes", "error", "family", "fetched", "now", "plugin")

    def __init__(self, plugin: Owner, family: Family, now: datetime) -> None:
        self.plugin, self.family, self.now = plugin, family, now
        self.changes: dict[Target, Value | None] = {}
        self.error: PlugwardError | None = None
        """A read that failed. It is a fault even if the plugin caught it and carried on."""
        self.fetched: dict[str, Value | None] = {}
        """The keyed state that it read, by store key."""

    def read(self, which: object) -> Any:
        if isinstance(which, str):
            extension = self.plugin.extensions.get(which.strip())
            if extension is None:
                if reason := self.plugin.rejected.get(which.strip()):
                    raise rejected(which, reason)
                return None
        else:
            declared = declaration(which, self.family.keeper, self.plugin.owner)
            if not isinstance(declared, Extension):
                raise PluginError("keyed state is read with `await ctx.fetch(handle, key)`")
            extension = declared
        if (extension, "") in self.changes:
            return extension.value_of(self.changes[extension, ""])
        return extension.value_of(self.family.stored(extension))

    async def fetch(self, handle: object, key: str) -> Any:
        state = declaration(handle, self.family.keeper, self.plugin.owner)
        if not isinstance(state, Keyed):
            raise PluginError("a session extension is read with `ctx.get(handle)`")
        keys = self._keys(state, handle)
        stored = self.fetched[keys.store_key(key) or ""] = await keys.get(key)
        return state.value_of(self.changes.get((state, key), stored))

    async def propose(self, effects: Iterable[Effect]) -> dict[Target, Value | None]:
        """Validate effects now, so that a bad one is blamed on the policy that made it."""
        proposed: dict[Target, Value | None] = {}
        for effect in effects:
            state = declaration(effect.handle, self.family.keeper, self.plugin.owner)
            if isinstance(state, Keyed):
                key = effect.key or ""
                state.refuse_newer(await self._keys(state, effect.handle).get(key))
            else:
                key = ""
                state.refuse_newer(self.family.stored(state))
            proposed[state, key] = state.encode(effect.value)
        self.changes.update(proposed)
        return proposed

    async def commit(self) -> None:
        for (state, key), value in self.changes.items():
            if isinstance(state, Keyed):
                await Keys(self.family.draft, state, self.now, self.family).put(key, value)
            else:
                self.family.put(state, value, self.now)

    def _keys(self, state: Keyed, handle: object) -> Keys:
        if bound_session(handle) is not None:
            raise PluginError(f"a context uses its own session's {state.name}; leave out `of`")
        return Keys(self.family.draft, state, self.now, self.family)


class Context:
    __slots__ = ("_session_key", "_view")

    def __init__(self, view: PluginView, session_key: str) -> None:
        self._view, self._session_key = view, session_key

    @property
    def now(self) -> datetime:
        return self._view.now

    @property
    def session_key(self) -> str:
        return self._session_key

    def get(self, handle: object, /) -> Any:
        try:
            return self._view.read(handle)
        except PlugwardError as error:
            self._view.error = error
            raise

    async def fetch(self, handle: object, key: str) -> Any:
        try:
            return await self._view.fetch(handle, key)
        except PlugwardError as error:
            self._view.error = error
            raise


class _LiveContext(Context):
    """A tool or an action may run for long, so it reads keyed state as it is at the time."""

    __slots__ = ()

    async def fetch(self, handle: object, key: str) -> Any:
        plugin, family = self._view.plugin, self._view.family
        keeper, draft = family.keeper, family.keeper.engine.view()
        current = await Family.find(keeper, draft, family.key, ())
        family = current or Family(keeper, draft, family.key, family.session)
        return await PluginView(plugin, family, keeper.clock.now()).fetch(handle, key)


class ToolContext(_LiveContext):
    __slots__ = ("call",)

    def __init__(self, view: PluginView, call: ToolCall) -> None:
        super().__init__(view, view.family.key)
        self.call = call


class ActionContext(_LiveContext):
    __slots__ = ("by",)

    def __init__(self, view: PluginView, by: str | None) -> None:
        super().__init__(view, view.family.key)
        self.by = by
