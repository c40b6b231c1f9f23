"""The handles that `session_extension` and `keyed_state` return."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from msgspec import UNSET

from plugward.host._base.paging import flatten
from plugward.host._base.values import check_name
from plugward.host._state import acts, sessions
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.family import Family
from plugward.host._state.keeper import Keeper
from plugward.host._state.keyed import Keys
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import PAGE
from plugward.sdk import Effect, KeyedValue, PluginError

P = ParamSpec("P")
R = TypeVar("R")

tracked: ContextVar[bool] = ContextVar("plugward_tracked", default=False)
"""True inside a policy, hook or transaction, whose reads and writes the host must see."""


def untracked(verb: Callable[P, R]) -> Callable[P, R]:
    """Refuse `verb` where `tracked` is set, at the call: a sync policy would never await it."""

    @wraps(verb)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if tracked.get():
            raise PluginError(
                f"`{verb.__name__}` cannot be used inside a policy, hook or transaction, which may"
                " run again; read through its context, and change state with effects or the"
                " transaction",
                code="untracked_access",
            )
        return verb(*args, **kwargs)

    return checked


class ExtensionHandle:
    def __init__(self, keeper: Keeper, namespace: str, declared: Extension | str) -> None:
        """`declared` is the reason, if the registration was rejected."""
        self._keeper, self._declared, self.namespace = keeper, declared, namespace

    def __repr__(self) -> str:
        return f"<session extension {self.namespace!r}>"

    @untracked
    async def get(self, key: str) -> Any:
        keys, extension = (sessions.store_key(key),), self._extension()
        family = await self._keeper.engine.run_quick(
            lambda draft: Family.find(self._keeper, draft, key, (extension.owner,)), keys
        )
        return extension.value_of(family.stored(extension) if family else None)

    @untracked
    async def set(self, key: str, value: Any) -> None:
        keeper, extension = self._keeper, self._extension()
        encoded = extension.encode(value)  # now, so that a later change to `value` cannot slip in
        act = acts.acting.get()

        async def work(draft: Draft) -> None:
            acts.put(
                act,
                await Family.load(keeper, draft, key, (extension.owner,) if act else ()),
                extension,
                encoded,
            )

        await keeper.engine.write(work, (sessions.store_key(key),))

    @untracked
    async def unset(self, key: str) -> None:
        await self.set(key, UNSET)

    @untracked
    def update(self, key: str, fn: Callable[[Any], Any]) -> Coroutine[Any, Any, Any]:
        keeper, extension, act = self._keeper, self._extension(), acts.acting.get()

        async def work(draft: Draft) -> Any:
            family = await Family.load(keeper, draft, key, (extension.owner,))
            value, copy = extension.round_trip(fn(extension.value_of(family.stored(extension))))
            acts.put(act, family, extension, value)
            return copy

        return keeper.engine.write(work, (sessions.store_key(key),))

    def becomes(self, value: Any) -> Effect:
        return Effect(self, None, value)

    def _extension(self) -> Extension:
        if isinstance(self._declared, str):
            raise rejected(self.namespace, self._declared)
        return self._declared


class KeyedHandle:
    def __init__(self, keeper: Keeper, declared: Keyed, session_key: str | None = None) -> None:
        self._keeper, self._declared, self.namespace = keeper, declared, declared.namespace
        self._session_key = session_key

    def __repr__(self) -> str:
        return f"<keyed state {self.namespace!r}>"

    def of(self, session_key: str) -> "KeyedHandle":
        if self._declared.scope != "session":
            raise PluginError(f'`of` is for scope="session", which {self._declared.name} has not')
        return KeyedHandle(self._keeper, self._declared, check_name(session_key, "the session key"))

    @untracked
    async def get(self, key: str) -> Any:
        async def work(draft: Draft) -> Any:
            return self._declared.value_of(await (await open_keys(self, draft)).get(key))

        return await self._keeper.engine.run_quick(work, self._first_read(key))

    @untracked
    async def set(self, key: str, value: Any) -> None:
        encoded, act = self._declared.encode(value), acts.acting.get()

        async def work(draft: Draft) -> None:
            await acts.put_key(act, await open_keys(self, draft, to_write=True), key, encoded)

        await self._keeper.engine.write(work, self._first_read(key))

    @untracked
    async def unset(self, key: str) -> None:
        await self.set(key, UNSET)

    @untracked
    def update(self, key: str, fn: Callable[[Any], Any]) -> Coroutine[Any, Any, Any]:
        state, act = self._declared, acts.acting.get()

        async def work(draft: Draft) -> Any:
            keys = await open_keys(self, draft, to_write=True)
            value, copy = state.round_trip(fn(state.value_of(await keys.get(key))))
            await acts.put_key(act, keys, key, value)
            return copy

        return self._keeper.engine.write(work, self._first_read(key))

    @untracked
    async def scan(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[tuple[str, Any]]:
        engine = self._keeper.engine
        return await (await open_keys(self, engine.view())).scan(
            engine.reader, prefix, after, limit
        )

    @untracked
    def items(self, prefix: str = "") -> AsyncIterator[tuple[str, Any]]:
        after: str | None = None

        async def fetch() -> list[tuple[str, Any]] | None:
            nonlocal after
            page = await self.scan(prefix, after=after, limit=PAGE)
            after = page[-1][0] if page else after
            return page or None

        return flatten(fetch)

    def at(self, key: str) -> KeyedValue[Any]:
        return KeyedValue(self, key)

    def _first_read(self, key: str) -> tuple[str]:
        own = self._declared.store_key(key)
        return (own if self._session_key is None else sessions.store_key(self._session_key),)


async def open_keys(handle: KeyedHandle, draft: Draft, *, to_write: bool = False) -> Keys:
    """The handle's keys in a draft, outside any guard. A write needs its session to exist."""
    keeper, state, key, family = handle._keeper, handle._declared, handle._session_key, None
    if state.scope == "session":
        if key is None:
            raise PluginError(f"say whose keys of {state.name} are meant, with `.of(session_key)`")
        family = await (Family.load if to_write else Family.find)(keeper, draft, key, ())
    return Keys(draft, state, keeper.clock.now(), family)


def bound_session(handle: object) -> str | None:
    return handle._session_key if isinstance(handle, KeyedHandle) else None


def declaration(handle: object, keeper: Keeper, owner: str) -> Extension | Keyed:
    """What a handle stands for, if it is `owner`'s own."""
    if not isinstance(handle, ExtensionHandle | KeyedHandle):
        raise PluginError(f"expected a state handle, not {type(handle).__name__}")
    declared = handle._declared
    if isinstance(declared, str):
        raise rejected(handle.namespace, declared)
    if declared.owner != owner or handle._keeper is not keeper:
        message = f"the handle of {declared.name} belongs to another plugin or host"
        raise PluginError(message, code="foreign_handle")
    return declared


def rejected(namespace: str, reason: str) -> PluginError:
    message = f"the session extension {namespace!r} was rejected at load: {reason}"
    return PluginError(message, code="rejected_extension")
