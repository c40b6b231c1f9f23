"""`api.transaction`: reads and writes across one plugin's keys and sessions."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import UNSET

from plugward.host._state import acts, sessions
from plugward.host._state.declared import Keyed
from plugward.host._state.family import Family
from plugward.host._state.handles import KeyedHandle, declaration, open_keys, tracked
from plugward.host._state.keeper import Keeper
from plugward.host._state.keyed import Keys
from plugward.host._storage.draft import Draft
from plugward.sdk import PluginError, Transaction, UsageError

T = TypeVar("T")

MAX_RECORDS = 20_000


async def run_transaction(
    keeper: Keeper, owner: str, work: Callable[[Transaction], Awaitable[T]]
) -> T:
    act = acts.acting.get()

    async def attempt(draft: Draft) -> T:
        transaction = _Transaction(keeper, owner, draft, act)
        token = tracked.set(True)
        try:
            if not inspect.isawaitable(running := work(transaction)):
                raise PluginError("the work of a transaction must be an async function")
            return await running
        finally:
            tracked.reset(token)
            transaction.ended = True

    return await keeper.engine.run_slow(attempt)


class _Transaction:
    def __init__(self, keeper: Keeper, owner: str, draft: Draft, act: acts.Acting | None) -> None:
        self._keeper, self._owner, self._draft = keeper, owner, draft
        self._act, self.ended = act, False

    async def get(self, handle: object, key: str) -> Any:
        state = declaration(handle, self._keeper, self._owner)
        if isinstance(state, Keyed):
            return state.value_of(await (await self._keys(handle)).get(key))
        sessions.store_key(key)
        family = await Family.find(self._keeper, self._open(), key, (self._owner,))
        return state.value_of(family.stored(state) if family else None)

    async def set(self, handle: object, key: str, value: Any) -> None:
        state = declaration(handle, self._keeper, self._owner)
        encoded = state.encode(value)
        # A session is loaded twice: the first may wait, while a concurrent `set` writes to it.
        if isinstance(state, Keyed):
            await self._keys(handle, to_write=True)
            await acts.put_key(self._act, await self._keys(handle, to_write=True), key, encoded)
            return
        sessions.store_key(key)
        owners = (self._owner,) if self._act else ()
        await Family.load(self._keeper, self._open(), key, owners)
        family = await Family.load(self._keeper, self._open(), key, owners)
        acts.put(self._act, family, state, encoded)

    async def unset(self, handle: object, key: str) -> None:
        await self.set(handle, key, UNSET)

    async def scan(
        self, handle: object, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[tuple[str, Any]]:
        state = declaration(handle, self._keeper, self._owner)
        if not isinstance(state, Keyed):
            raise PluginError("only keyed state can be scanned")
        await self._open().track(state.marker)  # before the scan, so no insert can fall between
        keys = await self._keys(handle)
        return await keys.scan(self._keeper.engine.reader, prefix, after, limit)

    async def _keys(self, handle: object, *, to_write: bool = False) -> Keys:
        assert isinstance(handle, KeyedHandle)
        return await open_keys(handle, self._open(), to_write=to_write)

    def _open(self) -> Draft:
        if self.ended:
            raise PluginError("this transaction has ended")
        if len(self._draft.reads) >= MAX_RECORDS:
            message = f"a transaction is limited to {MAX_RECORDS:,} records; split the work"
            raise UsageError(message, code="over_limit")
        return self._draft
