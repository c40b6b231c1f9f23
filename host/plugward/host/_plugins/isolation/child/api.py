"""The `PluginApi` in the child. It declares as the host's does, and asks the host for the rest."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from plugward.host._base import values
from plugward.host._jobs.handles import Handle
from plugward.host._plugins.api import Api
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.child.access import Access, Transactions
from plugward.host._plugins.isolation.child.handles import FarExtension, FarJob, FarKeys
from plugward.host._plugins.isolation.child.link import Link
from plugward.host._plugins.registration import Decorator, Function, Registration
from plugward.host._state.handles import ExtensionHandle, KeyedHandle, untracked
from plugward.sdk import ApprovalInfo, Message, SessionInfo, Transaction
from plugward.sdk.events import Event

T = TypeVar("T")

_APPROVAL: Any = ApprovalInfo | None
_SESSION: Any = SessionInfo | None


class ChildApi(Api):
    def __init__(self, access: Access, registration: Registration, settings: object) -> None:
        super().__init__(access.keeper, registration, settings, math.inf)  # the host keeps the time
        self.access, self.transactions = access, Transactions(access)
        self.cannot_cross: list[str] = []
        self.schedules: dict[str, str | None] = {}
        self.durable: dict[str, str] = {}
        """The class of the events that each durable handler takes."""

    def session_extension(self, *args: Any, **options: Any) -> ExtensionHandle:
        near = super().session_extension(*args, **options)
        return FarExtension(near, self.access, self.transactions)

    def keyed_state(self, *args: Any, **options: Any) -> KeyedHandle:
        return FarKeys(super().keyed_state(*args, **options), self.access, self.transactions)

    def job(
        self, name: str, *, every: str | None = None, **options: Any
    ) -> Callable[[Function], Handle]:
        declare, self.schedules[name] = super().job(name, every=every, **options), every
        return lambda fn: FarJob(self._plugin.jobs[declare(fn).name], self.access)

    def on(
        self, event: type[Event], *, durable: bool = False, name: str | None = None
    ) -> Decorator:
        if durable and isinstance(event, type):
            self.durable[name or event.__name__] = event.__name__
        return super().on(event, durable=durable, name=name)

    def expose(self, facade: object) -> None:
        self._refuse("`api.expose`")

    def command(self, name: str, *, description: str) -> Decorator:
        return self._refuse(f"`api.command({name!r})`")

    def hook(self, name: str) -> Decorator:
        return self._refuse(f"`api.hook({name!r})`")

    @untracked
    async def transaction(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        return await self.transactions.run(work)

    @property
    def transcripts(self) -> Any:
        return _Transcripts(self.access.link)

    @untracked
    async def approval(self, id: str) -> ApprovalInfo | None:
        found: ApprovalInfo | None = await self.access.link.ask(m.GetApproval(id), _APPROVAL)
        return found

    @untracked
    async def inject(self, session_key: str, text: str, **options: Any) -> str:
        if (metadata := options.get("metadata")) is not None:
            values.encode(metadata, values.STATE, "the metadata")
        named: Any = options
        return await self.access.link.ask(m.Inject(session_key, text, named), str)

    def _refuse(self, what: str) -> Decorator:
        """Registration goes on, so that the load names all such parts, and inspection the rest."""
        self._registration.ensure_open()
        self.cannot_cross.append(what)
        return lambda fn: fn


class _Transcripts:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def session(self, key: str) -> SessionInfo | None:
        found: SessionInfo | None = await self._link.ask(m.GetSession(key), _SESSION)
        return found

    async def sessions(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> list[SessionInfo]:
        return await self._link.ask(m.ListSessions(prefix, after, limit), list[SessionInfo])

    async def messages(self, key: str, *, after: int = 0, limit: int = 100) -> list[Message]:
        return await self._link.ask(m.ListMessages(key, after, limit), list[Message])
