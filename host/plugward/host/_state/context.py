"""One plugin's view of one evaluation: its reads, and the effects that it proposes."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from plugward.host._base.config import Grant
from plugward.host._model.jobs import Job
from plugward.host._model.layout import Value
from plugward.host._state import owner_words
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.family import Family
from plugward.host._state.handles import bound_session, declaration, rejected
from plugward.host._state.keeper import Keeper
from plugward.host._state.keyed import Keys
from plugward.sdk import Effect, KeyedValue, PluginError, PlugwardError, ToolCall

T = TypeVar("T")

MAX_READS = 64

_GRANTS = {
    "transcripts": "read transcripts",
    "rewrite": "rewrite calls",
    "results": "read or replace results",
}

Target = tuple[Extension | Keyed, str]
"""A declaration, with the key if it is keyed state."""


class Owner(Protocol):
    """A loaded plugin, as far as its state goes."""

    id: str
    owner: str
    shadow: bool
    grants: frozenset[str]

    @property
    def extensions(self) -> Mapping[str, Extension]: ...
    @property
    def rejected(self) -> Mapping[str, str]: ...


def require_grant(plugin: Owner) -> None:
    if "transcripts" not in plugin.grants:
        raise not_granted(plugin.id, "transcripts")


def not_granted(plugin_id: str, grant: Grant) -> PluginError:
    advice = f'the operator can set grants = ["{grant}"]'
    return PluginError(f"{plugin_id} may not {_GRANTS[grant]}; {advice}", code="not_granted")


class Ids(Struct, frozen=True, array_like=True):
    session_key: str
    session_id: str
    root_session_key: str
    decision_id: str

    @classmethod
    def of(cls, family: Family, decision_id: str = "") -> "Ids":
        return cls(family.key, family.session.session_id, family.root_key, decision_id)


def declared_keys(named: object, keeper: Keeper, owner: str) -> list[tuple[Keyed, str]]:
    """What a guard's `reads` returned, checked."""
    wanted: list[Any] = (
        list(islice(named, MAX_READS + 1)) if isinstance(named, Iterable) else [None]
    )
    if len(wanted) > MAX_READS:
        raise PluginError(f"`reads` is limited to {MAX_READS} keys", code="over_limit")
    if not all(isinstance(value, KeyedValue) for value in wanted):
        raise PluginError("`reads` must return a list of `handle.at(key)`")
    return [(_keyed(value.handle, keeper, owner), value.key) for value in wanted]


def _keyed(handle: object, keeper: Keeper, owner: str) -> Keyed:
    if not isinstance(state := declaration(handle, keeper, owner), Keyed):
        raise PluginError("a session extension is read with `ctx.get(handle)`")
    if bound_session(handle) is not None:
        raise PluginError(f"a context uses its own session's {state.name}; leave out `of`")
    return state


class PluginView(Struct, eq=False):
    """The host's side. Plugin code gets a `Context`, which only reads."""

    plugin: Owner
    family: Family
    now: datetime
    changes: dict[Target, Value | None] = {}
    jobs: list[Job] = []
    error: PlugwardError | None = None
    """A read that failed. It is a fault even if the plugin caught it and carried on."""
    fetched: dict[str, Value | None] = {}
    """The keyed state that it read, by store key."""
    loaded: Mapping[Target, Value | None] = {}
    """The keys that the running guard named in its `reads`."""
    memo: Any = None
    heard: tuple[int, int] | None = None

    @property
    def has_effects(self) -> bool:
        return bool(self.changes or self.jobs)

    def read(self, which: object) -> Any:
        if isinstance(which, KeyedValue):
            return self._read_loaded(which)
        if isinstance(which, str):
            extension = self.plugin.extensions.get(which.strip())
            if extension is None:
                if reason := self.plugin.rejected.get(which.strip()):
                    raise rejected(which, reason)
                return None
        else:
            declared = declaration(which, self.family.keeper, self.plugin.owner)
            if not isinstance(declared, Extension):
                raise PluginError(
                    "keyed state is read by key, as in `await ctx.fetch(handle, key)`"
                )
            extension = declared
        if self.changes and (extension, "") in self.changes:
            return extension.value_of(self.changes[extension, ""])
        return extension.value_of(self.family.stored(extension))

    async def fetch(self, handle: object, key: str) -> Any:
        state = _keyed(handle, self.family.keeper, self.plugin.owner)
        return state.value_of(self.changes.get((state, key), await self._stored(state, key)))

    async def load(self, named: object) -> None:
        """Fetch what a guard's `reads` returned, in one trip at most."""
        wanted = declared_keys(named, self.family.keeper, self.plugin.owner)
        if len(wanted) > 1:
            store_keys = (self._keys(state).store_key(key) for state, key in wanted)
            await self.family.draft.load(filter(None, store_keys))
        self.loaded = {(state, key): await self._stored(state, key) for state, key in wanted}

    async def owner_said(self) -> list[str]:
        require_grant(self.plugin)
        family = self.family
        if family.keeper.past is not None:
            return await family.keeper.past.owner_said()
        texts, count = await owner_words.read(family.draft, family.session)
        roots, in_root = list[str](), 0
        if family.root is not None and family.root is not family.session:
            roots, in_root = await owner_words.read(family.draft, family.root)
        self.heard = count, in_root
        return roots + texts

    async def stored(self, state: Extension | Keyed, key: str | None) -> Value | None:
        """Without what this evaluation has proposed."""
        if isinstance(state, Extension):
            return self.family.stored(state)
        return await self._keys(state).get(key or "")

    async def propose(self, effects: Iterable[Effect]) -> dict[Target, Value | None]:
        """Validate effects now, so that a bad one is blamed on the policy that made it."""
        proposed: dict[Target, Value | None] = {}
        keeper = self.family.keeper
        for effect in effects:
            state = declaration(effect.handle, keeper, self.plugin.owner)
            if isinstance(state, Keyed):
                key, state = effect.key or "", _keyed(effect.handle, keeper, self.plugin.owner)
                state.refuse_newer(await self._keys(state).get(key))
            else:
                key = ""
                state.refuse_newer(self.family.stored(state))
            proposed[state, key] = state.encode(effect.value)
        self.changes.update(proposed)
        return proposed

    async def commit(self) -> None:
        for (state, key), value in self.changes.items():
            if isinstance(state, Keyed):
                await self._keys(state).put(key, value)
            else:
                self.family.put(state, value, self.now)

    def _read_loaded(self, which: KeyedValue[Any]) -> Any:
        state = _keyed(which.handle, self.family.keeper, self.plugin.owner)
        if (target := (state, which.key)) not in self.loaded:
            raise PluginError(
                f"this key of {state.name} is not among the guard's `reads`; name it there, or use"
                " `await ctx.fetch(handle, key)`",
                code="undeclared_read",
            )
        return state.value_of(self.changes.get(target, self.loaded[target]))

    async def _stored(self, state: Keyed, key: str) -> Value | None:
        keys = self._keys(state)
        stored = self.fetched[keys.store_key(key) or ""] = await keys.get(key)
        return stored

    def _keys(self, state: Keyed) -> Keys:
        return Keys(self.family.draft, state, self.now, self.family)


class Context:
    __slots__ = ("_ids", "_view")

    def __init__(self, view: PluginView, ids: Ids) -> None:
        self._view, self._ids = view, ids

    @property
    def now(self) -> datetime:
        return self._view.now

    @property
    def session_key(self) -> str:
        return self._ids.session_key

    @property
    def session_id(self) -> str:
        return self._ids.session_id

    @property
    def root_session_key(self) -> str:
        return self._ids.root_session_key

    @property
    def decision_id(self) -> str:
        return self._ids.decision_id

    def get(self, handle: Any, key: str | None = None, /) -> Any:
        try:
            return self._view.read(handle if key is None else KeyedValue(handle, key))
        except PlugwardError as error:
            self._view.error = error
            raise

    async def fetch(self, handle: object, key: str) -> Any:
        return await self._ask(lambda view: view.fetch(handle, key))

    async def owner_said(self) -> list[str]:
        return await self._ask(lambda view: view.owner_said())

    async def _ask(self, read: Callable[[PluginView], Awaitable[T]]) -> T:
        try:
            return await read(self._view)
        except PlugwardError as error:
            self._view.error = error
            raise


def loaded_in(context: Context) -> list[tuple[str, str, Value | None]]:
    """The namespace, key and value of each key that was loaded for the running guard."""
    view = context._view
    return [
        (state.namespace, key, view.changes.get((state, key), value))
        for (state, key), value in view.loaded.items()
    ]


class _LiveContext(Context):
    """A tool or an action may run for long, so what it awaits is read as it is at the time."""

    __slots__ = ()

    async def _ask(self, read: Callable[[PluginView], Awaitable[T]]) -> T:
        plugin, family = self._view.plugin, self._view.family
        keeper, draft = family.keeper, family.keeper.engine.view()
        current = await Family.find(keeper, draft, family.key, ())
        family = current or Family(keeper, draft, family.key, family.session)
        return await read(PluginView(plugin, family, keeper.clock.now()))


class ToolContext(_LiveContext):
    __slots__ = ("call",)

    def __init__(self, view: PluginView, call: ToolCall, decision_id: str) -> None:
        super().__init__(view, Ids.of(view.family, decision_id))
        self.call = call


class ActionContext(_LiveContext):
    __slots__ = ("by",)

    def __init__(self, view: PluginView, by: str | None) -> None:
        super().__init__(view, Ids.of(view.family))
        self.by = by
