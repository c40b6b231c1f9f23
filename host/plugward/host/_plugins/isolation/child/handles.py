"""The handles that a plugin gets in the child. Their awaited verbs go to the host."""

from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any

from plugward.host._jobs.handles import Handle
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.child.access import Access, Transactions
from plugward.host._registry import JobKind
from plugward.host._state.handles import (
    ExtensionHandle,
    KeyedHandle,
    untracked,
)


class _Verbs:
    """What the two kinds of state handle share."""

    _access: Access
    _transactions: Transactions

    @untracked
    async def get(self, key: str) -> Any:
        return await self._access.get(self, key)

    @untracked
    async def set(self, key: str, value: Any) -> None:
        await self._access.set(self, key, value)

    @untracked
    def update(self, key: str, fn: Callable[[Any], Any]) -> Coroutine[Any, Any, Any]:
        return self._transactions.update(self, key, fn)


class FarExtension(_Verbs, ExtensionHandle):
    def __init__(self, near: ExtensionHandle, access: Access, transactions: Transactions) -> None:
        super().__init__(near._keeper, near.namespace, near._declared)
        self._access, self._transactions = access, transactions


class FarKeys(_Verbs, KeyedHandle):
    def __init__(self, near: KeyedHandle, access: Access, transactions: Transactions) -> None:
        super().__init__(near._keeper, near._declared, near._session_key)
        self._access, self._transactions = access, transactions

    def of(self, session_key: str) -> KeyedHandle:
        return FarKeys(super().of(session_key), self._access, self._transactions)

    @untracked
    async def scan(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[tuple[str, Any]]:
        return await self._access.scan(self, prefix, after=after, limit=limit)


class FarJob(Handle):
    def __init__(self, kind: JobKind, access: Access) -> None:
        super().__init__(access.keeper, kind)
        self._access = access

    @untracked
    async def enqueue(
        self,
        payload: Any,
        *,
        at: datetime | None = None,
        key: str | None = None,
        session_key: str | None = None,
    ) -> str:
        job = self._access.effect(self.later(payload, at=at, key=key))
        assert isinstance(job, m.Enqueue)
        job.session_key = session_key
        return await self._access.link.ask(job, str)

    @untracked
    async def cancel(self, key: str) -> bool:
        return await self._access.link.ask(m.CancelJob(self.name, key), bool)
