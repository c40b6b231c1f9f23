"""Handles to a plugin's state, and the effects that change it."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, Protocol, TypeVar, overload

from msgspec import Struct, UnsetType

T = TypeVar("T")


class Effect(Struct, frozen=True):
    """A change that commits together with a decision. Make one with `becomes` or `later`."""

    handle: object
    key: str | None
    value: Any


class SessionExtension(Protocol[T]):
    """Typed state for each session. `key` is a session key.

    The awaited verbs raise inside a policy, hook or transaction, where reads go through the
    context so that the host can track them.
    """

    @property
    def namespace(self) -> str: ...

    async def get(self, key: str) -> T:
        """A private copy of the value, or the default."""

    async def set(self, key: str, value: T) -> None:
        """Replace the value. The session must exist."""

    async def update(self, key: str, fn: Callable[[T], T]) -> T:
        """Atomically replace the value with `fn(value)` and return it. `fn` may run again."""

    async def unset(self, key: str) -> None:
        """Remove the value and its slot."""

    def becomes(self, value: T | UnsetType) -> Effect:
        """An effect that sets the value for the call's session. `UNSET` removes it."""


class KeyedValue(Struct, Generic[T], frozen=True):
    """One key of a `KeyedState`."""

    handle: "KeyedState[T]"
    key: str

    def becomes(self, value: T | UnsetType) -> Effect:
        """An effect that sets this key. `UNSET` removes it."""
        return Effect(self.handle, self.key, value)


class KeyedState(Protocol[T]):
    """Typed state under keys of the plugin's choosing. An unset key reads as `None`."""

    @property
    def namespace(self) -> str: ...

    async def get(self, key: str) -> T | None: ...

    async def set(self, key: str, value: T) -> None: ...

    async def update(self, key: str, fn: Callable[[T | None], T]) -> T:
        """Atomically replace the value with `fn(value)` and return it. `fn` may run again."""

    async def unset(self, key: str) -> None: ...

    async def scan(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[tuple[str, T]]:
        """One page, in key order. Pass its last key as `after` for the next."""

    def items(self, prefix: str = "") -> AsyncIterator[tuple[str, T]]:
        """Every key under `prefix`, a page at a time. This is not one snapshot."""

    def at(self, key: str) -> KeyedValue[T]: ...

    def of(self, session_key: str) -> "KeyedState[T]":
        """With `scope="session"`: the keys of that session's root, for use outside a guard."""


class Transaction(Protocol):
    """Reads and writes across one plugin's keys and sessions. Reads see earlier writes."""

    @overload
    async def get(self, handle: KeyedState[T], key: str) -> T | None: ...
    @overload
    async def get(self, handle: SessionExtension[T], key: str) -> T: ...

    async def set(
        self, handle: SessionExtension[T] | KeyedState[T], key: str, value: T
    ) -> None: ...

    async def unset(self, handle: SessionExtension[T] | KeyedState[T], key: str) -> None: ...

    async def scan(
        self, handle: KeyedState[T], prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[tuple[str, T]]:
        """One page. The transaction runs again if a key appears in the namespace meanwhile."""
