"""Doing what a child asks, through the same `api` and contexts that any plugin has."""

from typing import Any

from plugward.host._base import values
from plugward.host._plugins.api import Api
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.flight import Flight
from plugward.host._plugins.isolation.state import State, decoded, to_send
from plugward.host._plugins.isolation.supervisor import Supervisor
from plugward.sdk import Effect, JobHandle, PluginError, PolicyContext, Transaction


class Server:
    def __init__(self, api: Api, child: Supervisor, state: State, patience: float) -> None:
        """`patience` is the time for one attempt at a transaction."""
        self._api, self._child, self._state, self._patience = api, child, state, patience
        self.jobs: dict[str, JobHandle[Any]] = {}

    async def serve(self, wish: m.Wish, flight: Flight | None) -> object:
        api, state = self._api, self._state
        match wish:
            case m.Fetch(keys):
                ctx = _context(flight)
                return [to_send(await ctx.fetch(state.find(which)[0], key)) for which, key in keys]
            case m.OwnerSaid():
                return await _context(flight).owner_said()
            case m.Get() | m.Write() | m.Scan():
                return await self._use_state(wish, _AT_ONCE)
            case m.InTransaction(inner):
                if flight is None or flight.tx is None:
                    raise PluginError("this transaction has ended")
                return await self._use_state(inner, flight.tx)
            case m.Transact(number):
                await api.transaction(lambda tx: self._attempt(number, tx))
                return None
            case m.Enqueue(name, _, at, key, session_key):
                job, payload = self._job(name), _payload(wish)
                return await job.enqueue(payload, at=at, key=key, session_key=session_key)
            case m.CancelJob(name, key):
                return await self._job(name).cancel(key)
            case m.Inject(session_key, text, options):
                return await api.inject(
                    session_key, text, **{str(k): v for k, v in options.items()}
                )
            case m.GetApproval(id):
                return await api.approval(id)
            case m.GetSession(key):
                return await api.transcripts.session(key)
            case m.ListSessions(prefix, after, limit):
                return await api.transcripts.sessions(prefix, after=after, limit=limit)
            case m.ListMessages(key, seq, limit):
                return await api.transcripts.messages(key, after=seq, limit=limit)

    def effect(self, sent: m.Write | m.Enqueue) -> Effect:
        if isinstance(sent, m.Enqueue):
            return self._job(sent.name).later(_payload(sent), at=sent.at, key=sent.key)
        return Effect(self._state.find(sent.which)[0], sent.key, self._state.value(sent))

    async def _use_state(self, wish: m.Get | m.Write | m.Scan, tx: Transaction) -> object:
        handle, _ = self._state.find(wish.which)
        if isinstance(wish, m.Get):
            return to_send(await tx.get(handle, wish.key))
        if isinstance(wish, m.Write):
            await tx.set(handle, wish.key or "", self._state.value(wish))
            return None
        if not wish.which.keyed:
            raise PluginError("only keyed state can be scanned")
        page = await tx.scan(handle, wish.prefix, after=wish.after, limit=wish.limit)
        return [(key, to_send(value)) for key, value in page]

    async def _attempt(self, number: int, tx: Transaction) -> None:
        flight = Flight(self._patience, tx=tx, reads_a_draft=True)
        await self._child.call(m.Work(number), type(None), flight)

    def _job(self, name: str) -> JobHandle[Any]:
        if name not in self.jobs:
            raise PluginError(f"this plugin has no job {name!r}", code="foreign_handle")
        return self.jobs[name]


class _AtOnce:
    """The verbs of a transaction, each of which commits by itself."""

    async def get(self, handle: Any, key: str) -> Any:
        return await handle.get(key)

    async def set(self, handle: Any, key: str, value: Any) -> None:
        await handle.set(key, value)

    async def scan(self, handle: Any, prefix: str, *, after: str | None, limit: int) -> Any:
        return await handle.scan(prefix, after=after, limit=limit)


_AT_ONCE: Any = _AtOnce()


def _context(flight: Flight | None) -> PolicyContext:
    if flight is None or flight.ctx is None:
        raise PluginError("a context can be used only until its call ends")
    return flight.ctx


def _payload(job: m.Enqueue) -> Any:
    return decoded(job.payload, values.STATE, f"the payload of {job.name}")
