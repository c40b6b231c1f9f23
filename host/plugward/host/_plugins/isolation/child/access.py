"""The plugin's state, from the child: values meet their types here, and the host stores them."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from msgspec import UNSET

from plugward._concurrency import in_context
from plugward.host._base.callback import Fault
from plugward.host._base.values import check_page
from plugward.host._jobs.handles import Handle, job_of
from plugward.host._model.layout import Value
from plugward.host._plugins.isolation import failures
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.child.link import Link, current_call
from plugward.host._state import slots
from plugward.host._state.declared import Declared, Extension, Keyed
from plugward.host._state.handles import (
    bound_session,
    declaration,
    tracked,
)
from plugward.host._state.keeper import Keeper
from plugward.sdk import Effect, PluginError, StoreError, Transaction

T = TypeVar("T")

_STORED: Any = m.Stored | None


def value_of(stored: m.Stored | None) -> Value | None:
    return None if stored is None else Value(stored.version, stored.json)


def written(state: Declared, value: Value | None) -> m.Written | None:
    if value is None:
        return None
    if not (isinstance(state, Extension) and state.slot_key):
        return m.Written(value.json)
    try:
        return m.Written(value.json, slots.project(state, value) or m.NOTHING)
    except Fault as fault:
        return m.Written(value.json, slot_failure=failures.failure_of(fault))


class Access:
    """The verbs of a transaction. Outside one, each commits by itself."""

    def __init__(self, link: Link, keeper: Keeper, owner: str, call: int | None = None) -> None:
        """`call` is the one in which the host runs an attempt at the transaction."""
        self.link, self.keeper, self.owner, self._call = link, keeper, owner, call

    async def get(self, handle: object, key: str) -> Any:
        state, which = self.find(handle)
        return state.value_of(value_of(await self._ask(m.Get(which, key), _STORED)))

    async def set(self, handle: object, key: str, value: Any) -> None:
        await self._ask(self.write(handle, key, value), type(None))

    async def unset(self, handle: object, key: str) -> None:
        await self.set(handle, key, UNSET)

    async def scan(
        self, handle: object, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[tuple[str, Any]]:
        (state, which), found = self.find(handle), list[tuple[str, Any]]()
        while wanted := min(check_page(limit) - len(found), m.MAX_ROWS):
            page = await self._ask(m.Scan(which, prefix, after, wanted), list[tuple[str, m.Stored]])
            found += [(key, state.value_of(value_of(stored))) for key, stored in page]
            if len(page) < wanted:
                break
            after = page[-1][0]
        return found

    def find(self, handle: object) -> tuple[Declared, m.Which]:
        state = declaration(handle, self.keeper, self.owner)
        return state, m.Which(isinstance(state, Keyed), state.namespace, bound_session(handle))

    def write(self, handle: object, key: str | None, value: Any) -> m.Write:
        state, which = self.find(handle)
        return m.Write(which, key, written(state, state.encode(value)))

    def effect(self, effect: object) -> m.Write | m.Enqueue:
        if not isinstance(effect, Effect):
            raise Fault.bad_verdict(effect, "an effect made with `becomes` or `later`")
        if not isinstance(effect.handle, Handle):
            return self.write(effect.handle, effect.key, effect.value)
        job = job_of(effect, self.keeper, self.owner, self.keeper.clock.now())
        at = None if effect.value[1] is None else job.run_at
        return m.Enqueue(job.name, job.payload, at, job.key)

    async def _ask(self, wish: m.Get | m.Write | m.Scan, type: type[T]) -> T:
        return await self.link.ask(m.InTransaction(wish) if self._call else wish, type, self._call)


@dataclass
class _Open:
    work: Callable[[Transaction], Awaitable[Any]]
    context: Context = field(default_factory=copy_context)
    value: Any = None
    error: Exception | None = None


class Transactions:
    """The host runs each, and calls back for every attempt at its work."""

    def __init__(self, access: Access) -> None:
        self._access, self._numbers = access, count()
        self._open: dict[int, _Open] = {}

    async def run(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        transaction = self._open[number := next(self._numbers)] = _Open(work)
        try:
            await self._access.link.ask(m.Transact(number), type(None))
        except Exception as error:
            if transaction.error is None or isinstance(error, StoreError):
                raise
            raise transaction.error from None  # the work's own, which its caller may be catching
        finally:
            del self._open[number]
        value: T = transaction.value
        return value

    async def attempt(self, number: int) -> None:
        async def work() -> Any:
            tracked.set(True)
            if not inspect.isawaitable(running := transaction.work(tx)):
                raise PluginError("the work of a transaction must be an async function")
            return await running

        access, transaction = self._access, self._open[number]
        tx = Access(access.link, access.keeper, access.owner, current_call.get())
        transaction.error = None
        try:
            transaction.value = await in_context(transaction.context, work())
        except Exception as error:
            transaction.error = error
            raise
        if number not in self._open:
            raise PluginError("the transaction was cancelled")

    def update(self, handle: Any, key: str, fn: Callable[[Any], Any]) -> Coroutine[Any, Any, Any]:
        state, _ = self._access.find(handle)

        async def work(tx: Transaction) -> Any:
            value, copy = state.round_trip(fn(await tx.get(handle, key)))
            await tx.set(handle, key, UNSET if value is None else copy)
            return copy

        return self.run(work)
