"""An isolated plugin's state, as the host carries it: JSON within the limits, under a version."""

from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import UNSET, Raw
from msgspec.json import Decoder

from plugward.host._base import values
from plugward.host._base.callback import Fault
from plugward.host._model import layout
from plugward.host._model.layout import Value
from plugward.host._plugins.isolation import failures
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.process import UNREADABLE
from plugward.host._plugins.isolation.supervisor import Supervisor
from plugward.host._state.declared import Checked, Declared, Extension, Keyed
from plugward.host._state.handles import ExtensionHandle, KeyedHandle, untracked
from plugward.host._state.keeper import Keeper
from plugward.host._state.transaction import run_transaction
from plugward.sdk import InvalidValueError, PluginError, Transaction


class State:
    """All the state of one isolated plugin. It is the `remote` of each declaration."""

    def __init__(self, keeper: Keeper, child: Supervisor) -> None:
        self.keeper, self._child = keeper, child
        self.extensions: dict[str, tuple[Any, Extension]] = {}
        self.keyed: dict[str, tuple[Any, Keyed]] = {}

    def find(self, which: m.Which) -> tuple[Any, Declared]:
        """The handle and declaration that a child means, out of its own."""
        table = self.keyed if which.keyed else self.extensions
        if which.namespace not in table:
            message = f"the host holds no state {which.namespace!r} for this plugin"
            raise PluginError(
                message, code="foreign_handle" if which.keyed else "rejected_extension"
            )
        handle, state = table[which.namespace]
        if which.keyed and which.session_key is not None:
            handle = handle.of(which.session_key)
        return handle, state

    def value(self, write: m.Write) -> Any:
        """What to hand to the handle's `set` or `becomes`."""
        return checked(self.find(write.which)[1], write.value) or UNSET

    async def accept(self, state: Declared, value: object) -> Checked | None:
        if value is UNSET:
            return None
        data, _ = values.round_trip(value, values.STATE, f"the state {state.name}", _ANY_TYPE)
        return await self._conform(state, m.Stored(state.version, Raw(data)), is_new=True)

    async def current(self, state: Declared, stored: Value | None) -> Checked | None:
        return await self._conform(state, to_send(stored), is_new=False)

    def handle(self, state: Declared) -> Any:
        if isinstance(state, Keyed):
            return _KeyedHandle(self, state)
        assert isinstance(state, Extension)
        return _ExtensionHandle(self, state)

    async def read(self, state: Declared, stored: Value | None) -> Any:
        current = await self.current(state, stored)
        return None if current is None else layout.plain(current.json)

    async def update(self, handle: Any, state: Declared, key: str, fn: Callable[[Any], Any]) -> Any:
        """As a transaction, since the writer cannot wait for another process."""

        async def work(tx: Transaction) -> Any:
            value = await self.accept(state, fn(await self.read(state, await tx.get(handle, key))))
            await tx.set(handle, key, value or UNSET)
            return await self.read(state, value)

        return await run_transaction(self.keeper, state.owner, work)

    async def _conform(
        self, state: Declared, value: m.Stored | None, *, is_new: bool
    ) -> Checked | None:
        order = m.Conform(m.Which(isinstance(state, Keyed), state.namespace), value, is_new)
        written: Any = m.Written | None
        return checked(state, await self._child.ask(order, written))


def to_send(stored: Any) -> m.Stored | None:
    """`stored` is what a read of remote state gives."""
    return None if stored is None else m.Stored(stored.version, stored.json)


def checked(state: Declared, written: m.Written | None) -> Checked | None:
    if written is None:
        return None
    value = Checked(
        state.version, Raw(within(written.json, values.STATE, f"the state {state.name}"))
    )
    if written.slot_failure is not None:
        return value.with_slot(Fault.of(failures.from_child(written.slot_failure)))
    if written.slot:
        return value.with_slot(Raw(within(written.slot, values.STATE, "the projection")))
    return value


def decoded(json: Raw, limits: values.Limits, what: str) -> Any:
    """The size is checked first, since to decode a huge value would hold up the host."""
    if len(json) > limits.size:
        problem = f"is {len(json):,} bytes as JSON, over the limit of {limits.size:,}"
        raise InvalidValueError(f"{what} {problem}", code="over_limit")
    try:
        return values.ANY.decode(json)
    except UNREADABLE as error:
        raise InvalidValueError(f"{what} is not valid: {error}") from None


def within(json: Raw, limits: values.Limits, what: str) -> bytes:
    return values.encode(decoded(json, limits, what), limits, what)


class _ExtensionHandle(ExtensionHandle):
    def __init__(self, all: State, state: Extension) -> None:
        super().__init__(all.keeper, state.namespace, state)
        self._all, self._state = all, state

    @untracked
    async def get(self, key: str) -> Any:
        return await self._all.read(self._state, await super().get(key))

    @untracked
    async def set(self, key: str, value: Any) -> None:
        await super().set(key, await self._all.accept(self._state, value) or UNSET)

    @untracked
    def update(self, key: str, fn: Callable[[Any], Any]) -> Coroutine[Any, Any, Any]:
        return self._all.update(self, self._state, key, fn)


class _KeyedHandle(KeyedHandle):
    def __init__(self, all: State, state: Keyed, session_key: str | None = None) -> None:
        super().__init__(all.keeper, state, session_key)
        self._all = all

    def of(self, session_key: str) -> KeyedHandle:
        return _KeyedHandle(self._all, self._declared, super().of(session_key)._session_key)

    @untracked
    async def get(self, key: str) -> Any:
        return await self._all.read(self._declared, await super().get(key))

    @untracked
    async def set(self, key: str, value: Any) -> None:
        await super().set(key, await self._all.accept(self._declared, value) or UNSET)

    @untracked
    def update(self, key: str, fn: Callable[[Any], Any]) -> Coroutine[Any, Any, Any]:
        return self._all.update(self, self._declared, key, fn)

    @untracked
    async def scan(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[tuple[str, Any]]:
        page = await super().scan(prefix, after=after, limit=limit)
        return [(key, await self._all.read(self._declared, value)) for key, value in page]


_ANY_TYPE: Any = Decoder(dict[str, Any] | list[Any] | str | int | float | bool | None)
"""Unlike `Any`, it lets the embedder hand over a `Struct` or a dataclass."""
